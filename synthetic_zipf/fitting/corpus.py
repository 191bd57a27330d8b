"""Reads files, datasets and streams as one sequence of short pieces of text or token ids."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

import datasets
import numpy as np
import pyarrow as pa
from datasets.utils import tqdm

from synthetic_zipf.entropy.blocks import FlatRows
from synthetic_zipf.entropy.columns import ColumnBatch, NoSuchColumnError, WantedColumns, listing
from synthetic_zipf.entropy.containers import batches
from synthetic_zipf.entropy.texts import holds_text, texts
from synthetic_zipf.fitting.decoding import ENCODING_ADVICE, as_text, check_is_text, checked_encoding
from synthetic_zipf.fitting.formats import CorpusFile, find_files
from synthetic_zipf.fitting.readers import read_table
from synthetic_zipf.sampling.draws import Indices

PIECE_LENGTH = 1 << 14
"""A longer document is cut into pieces of about this many characters or tokens."""

_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)
_WORD_END_SEARCH_CHARACTERS = 256  # How far back a cut may move to reach the end of a word.
_COLUMNS_TO_TRY = 50  # When the wanted column is missing, this many others are tested for the error message.
_PIECES_PER_PROGRESS_UPDATE = 1024
_MAX_ERROR_CHARACTERS = 300  # Of another library's message, when we quote it.
_READ_ERRORS = (ValueError, OSError, pa.ArrowException)


class Piece(NamedTuple):
    """Text or token ids from one document, and whether they continue the previous piece."""

    content: str | Indices
    continues: bool


class Corpus:
    """The input of `fit`, as an iterable of pieces. It can be read only once."""

    def __init__(self, data: Any, wanted: WantedColumns, format: str | None, encoding: str | None = None) -> None:
        encoding = checked_encoding(encoding)
        if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
            raise ValueError(f"This dataset has the splits {list(map(str, data))}: pass one of them.")
        self.empty_records = 0
        self._wanted = wanted
        self._data, self._files = data, None
        if isinstance(data, str | os.PathLike):
            self._files = find_files([data], format, encoding)
        elif isinstance(data, list | tuple | set | Iterator):
            items = iter(sorted(data) if isinstance(data, set) else data)
            head = list(islice(items, 1))  # The first item tells a list of paths from a list of rows.
            if all(isinstance(item, str | os.PathLike) for item in head):
                self._files = find_files(chain(head, items), format, encoding)
            elif items is data:
                self._data = chain(head, items)
        # A plain text file counts as a table with a single column, named `text`.
        columns = wanted.extra if "text" in wanted.options else wanted.options
        if self._files and columns and all(file.format == "text" for file in self._files):
            raise ValueError(f"Plain text has no column {columns[0]!r}: for a table, give --format (or format=).")
        self.is_stream = self._files is None and not _has_length(data)
        """Whether the input may never end."""

    def __iter__(self) -> Iterator[Piece]:
        if self._files is not None:
            yield from self._file_pieces(self._files)
            return
        with _read_errors_explained("The dataset", partial(_can_read, self._data)):
            yield from self._table_pieces(batches(self._data, self._wanted))

    def _file_pieces(self, files: list[CorpusFile]) -> Iterator[Piece]:
        sizes = [file.path.stat().st_size for file in files]
        with tqdm(total=sum(sizes), desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
            for file, size in zip(files, sizes, strict=True):
                with _read_errors_explained(str(file.path), partial(_can_read, file)), pa.OSFile(str(file.path)) as raw:
                    stream, end = pa.input_stream(raw, compression=file.codec), bar.n + size
                    if file.format == "text":
                        pieces = self._document_pieces(_text_chunks(as_text(stream, file)))
                    else:
                        pieces = self._table_pieces(read_table(stream, file, self._wanted))
                    for number, piece in enumerate(pieces):
                        if (number + 1) % _PIECES_PER_PROGRESS_UPDATE == 0 and not raw.closed:
                            bar.update(end - size + raw.tell() - bar.n)
                        yield piece
                bar.update(end - bar.n)

    def _document_pieces(self, chunks: Iterator[str]) -> Iterator[Piece]:
        """The pieces of one text file. A file of only white space counts as an empty record."""
        first = next(chunks, "")
        if first.strip() or len(first) == PIECE_LENGTH:
            yield from _between_words(chain([first], chunks))
        else:
            self.empty_records += 1

    def _table_pieces(self, parts: Iterable[ColumnBatch]) -> Iterator[Piece]:
        for batch in parts:
            yield from self._text_pieces(batch) if holds_text(batch) else self._id_pieces(FlatRows.of(batch))

    def _text_pieces(self, batch: ColumnBatch) -> Iterator[Piece]:
        for stored in texts(batch):
            if not stored or stored.isspace():
                self.empty_records += 1
            elif len(text := stored.replace("\r\n", "\n")) <= PIECE_LENGTH:
                yield Piece(text, False)
            else:
                yield from _between_words(text[i : i + PIECE_LENGTH] for i in range(0, len(text), PIECE_LENGTH))

    def _id_pieces(self, rows: FlatRows) -> Iterator[Piece]:
        self.empty_records += rows.empty_rows()
        for ids, continues in rows.blocks():
            cuts = np.union1d(np.flatnonzero(~continues), np.arange(0, len(ids), PIECE_LENGTH))
            # Copy each piece. A view would keep its whole block in memory for as long as the sample holds it.
            yield from map(Piece, map(np.copy, np.split(ids, cuts[1:])), continues[cuts].tolist())


def _can_read(data: Any, column: str) -> bool:
    """Whether the first rows of a file or a dataset have text or token ids in that column."""
    if isinstance(data, Iterator):  # Its first rows are already consumed, so we cannot check. Assume that it works.
        return True
    with suppress(*_READ_ERRORS), ExitStack() as files:
        if isinstance(data, CorpusFile):
            stream = files.enter_context(pa.input_stream(data.path, compression=data.codec))
            parts = read_table(stream, data, WantedColumns([column]))
        else:
            parts = batches(data, WantedColumns([column]))
        for batch in islice(parts, 1):
            if holds_text(batch):
                return any(texts(batch))
            return FlatRows.of(batch).ids.size > len(batch.values)  # One number in each row is a label or an index.
    return False


def _has_length(data: Any) -> bool:
    """Calls `len`, because a `DataLoader` has `__len__` even when its dataset is a stream."""
    try:
        len(data)
    except TypeError:
        return False
    return True


@contextmanager
def _read_errors_explained(subject: str, can_read: Callable[[str], bool]) -> Iterator[None]:
    """Turns any error in reading `subject` into a one-line ValueError that names it.

    `can_read` says whether a column is usable, so that the message for a missing column can suggest another.
    """
    try:
        yield
    except NoSuchColumnError as error:
        raise ValueError(
            f"{subject} has no column {error.missing[0]!r}: {_column_advice(error.names, can_read)}"
        ) from None
    except UnicodeError:
        cause = "is binary, or is text in another encoding"
        raise ValueError(f"{subject} {cause}: {ENCODING_ADVICE}") from None
    except _READ_ERRORS as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(f"{subject} cannot be read: {first_line[:_MAX_ERROR_CHARACTERS]}") from None


def _column_advice(names: list[str], can_read: Callable[[str], bool]) -> str:
    """What to do about a missing column. Suggests only those of `names` that can be read."""
    usable = list(filter(can_read, names[:_COLUMNS_TO_TRY]))
    if len(usable) == 1:
        return f"pass --column {shlex.quote(str(usable[0]))} (or column={usable[0]!r})."
    if usable:
        return f"choose from {listing(usable)} with --column (or column=). Name several to join them."
    if names:
        return f"none of {listing(names)} holds text, chat messages or token ids. Put the text in a column of its own."
    return "no line names its columns. Add a header, or give --format text (or format=) to read it as plain text."


def _text_chunks(text: TextIO) -> Iterator[str]:
    while chunk := text.read(PIECE_LENGTH):
        check_is_text(chunk)
        yield chunk


def _between_words(chunks: Iterator[str]) -> Iterator[Piece]:
    """One document's chunks as pieces, with each cut moved back to the end of a word.

    Tokenizers split there too, so the cuts rarely change the tokens.
    """
    rest, continues = "", False
    for chunk in chunks:
        text = rest + chunk
        word_end = _LAST_WORD_END.match(text, max(0, len(text) - _WORD_END_SEARCH_CHARACTERS))
        cut = word_end.end() if word_end and len(chunk) == PIECE_LENGTH else len(text)
        yield Piece(text[:cut], continues)
        rest, continues = text[cut:], True
    if rest:
        yield Piece(rest, True)
