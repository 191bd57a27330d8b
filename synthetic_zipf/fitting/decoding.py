"""Opens a corpus file as text."""

import codecs
import io
from typing import TextIO

import pyarrow as pa
import webencodings

from synthetic_zipf.fitting.formats import CODECS, CorpusFile
from synthetic_zipf.foundations.refusals import not_allowed

_BUFFER_BYTES = 1 << 16
_HEAD_BYTES = 64  # Checked for a byte-order mark, and for zero bytes.

ENCODING_ADVICE = (
    "name its encoding with --encoding (or encoding=), as in cp1252 or utf-16-le, or save it as UTF-8. "
    f"If it is compressed, its name must end in one of {', '.join(CODECS)}."
)


def checked_encoding(name: str | None) -> str:
    """Python's own name for the encoding, which by default is UTF-8."""
    if name is None:
        return "utf-8"
    try:
        "".encode(name)
    except (LookupError, TypeError, ValueError):
        raise not_allowed("encoding", name, "the name of a text encoding, such as utf-8, cp1252 or shift_jis") from None
    return codecs.lookup(name).name


def as_text(stream: pa.NativeFile, file: CorpusFile) -> TextIO:
    """`stream` as text. A byte-order mark decides the encoding, and is skipped. Otherwise `file.encoding` is used."""
    raw = io.BufferedReader(stream, _BUFFER_BYTES)
    if file.encoding.startswith("utf-32"):  # Its byte-order mark would be mistaken for that of UTF-16.
        return io.TextIOWrapper(raw, file.encoding)
    named = webencodings.Encoding(file.encoding, codecs.lookup(file.encoding))
    head, found = webencodings.decode(raw.peek()[:_HEAD_BYTES], named)
    check_is_text(head)
    if found is not named:
        raw.read(len("\ufeff".encode(found.name)))
    return io.TextIOWrapper(raw, found.name)


def check_is_text(text: str) -> None:
    if "\0" in text:
        raise ValueError(f"it has zero bytes, so it is binary, or UTF-16 with no byte-order mark: {ENCODING_ADVICE}")
