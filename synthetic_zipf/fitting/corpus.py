"""Reads files, datasets and streams as one run of short pieces."""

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
from synthetic_zipf.fitting.decoding import ENCODING_ADVICE, as_text, check_is_text, checked_encoding
from synthetic_zipf.fitting.formats import CorpusFile, find_files
from synthetic_zipf.fitting.readers import read_table
from synthetic_zipf.fitting.texts import holds_text, texts
from synthetic_zipf.sampling.draws import Indices

PIECE_LENGTH = 1 << 14
_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)
_COLUMNS_TO_TRY = 50
_READ_ERRORS = (ValueError, OSError, pa.ArrowException)


class Piece(NamedTuple):
    """Text or token ids from one document, and whether they carry on from the piece before."""

    content: str | Indices
    continues: bool


class Corpus:
    """What `fit` was given. It can be read once."""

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
            head = list(islice(items, 1))
            if all(isinstance(item, str | os.PathLike) for item in head):
                self._files = find_files(chain(head, items), format, encoding)
            elif items is data:
                self._data = chain(head, items)
        # A file of plain text passes for one column named `text`, and has no other.
        columns = wanted.extra if "text" in wanted.options else wanted.options
        if self._files and columns and all(file.format == "text" for file in self._files):
            raise ValueError(f"Plain text has no column {columns[0]!r}: for a table, give --format (or format=).")
        self.is_stream = self._files is None and not _has_length(data)
        """Whether the input may never end."""

    def __iter__(self) -> Iterator[Piece]:
        if self._files is not None:
            yield from self._file_pieces(self._files)
            return
        with _explained("The dataset", partial(_can_read, self._data)):
            yield from self._table_pieces(batches(self._data, self._wanted))

    def _file_pieces(self, files: list[CorpusFile]) -> Iterator[Piece]:
        sizes = [file.path.stat().st_size for file in files]
        with tqdm(total=sum(sizes), desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
            for file, size in zip(files, sizes, strict=True):
                with _explained(str(file.path), partial(_can_read, file)), pa.OSFile(str(file.path)) as raw:
                    stream, end = pa.input_stream(raw, compression=file.codec), bar.n + size
                    if file.format == "text":
                        pieces = self._document_pieces(_text_chunks(as_text(stream, file)))
                    else:
                        pieces = self._table_pieces(read_table(stream, file, self._wanted))
                    for number, piece in enumerate(pieces):
                        if number % 1024 == 1023 and not raw.closed:
                            bar.update(end - size + raw.tell() - bar.n)
                        yield piece
                bar.update(end - bar.n)

    def _document_pieces(self, chunks: Iterator[str]) -> Iterator[Piece]:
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
            # Copies, so that a piece which is kept does not keep its whole block.
            yield from map(Piece, map(np.copy, np.split(ids, cuts[1:])), continues[cuts].tolist())


def _can_read(data: Any, column: str) -> bool:
    """Whether the first rows of a file or a dataset have text or token ids in that column."""
    if isinstance(data, Iterator):  # Those rows are gone, so there is no telling.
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
            return FlatRows.of(batch).ids.size > len(batch.values)  # One number a row is no list of token ids.
    return False


def _has_length(data: Any) -> bool:
    """A `DataLoader` has the method even where its dataset is a stream."""
    try:
        len(data)
    except TypeError:
        return False
    return True


@contextmanager
def _explained(subject: str, can_read: Callable[[str], bool]) -> Iterator[None]:
    """Makes whatever stops the reading of `subject` one line that names it. `can_read` tries one of its columns."""
    try:
        yield
    except NoSuchColumnError as error:
        raise ValueError(f"{subject} has no column {error.missing[0]!r}: {_advice(error.names, can_read)}") from None
    except UnicodeError:
        cause = "is binary, or text in another encoding than it was read in"
        raise ValueError(f"{subject} {cause}: {ENCODING_ADVICE}") from None
    except _READ_ERRORS as error:
        raise ValueError(f"{subject} cannot be read: {str(error).partition(chr(10))[0][:300]}") from None


def _advice(names: list[str], can_read: Callable[[str], bool]) -> str:
    """Offers only the columns that work."""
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
    """One document's chunks, with each cut moved back to the end of a word, where tokenizers cut too."""
    rest, continues = "", False
    for chunk in chunks:
        text = rest + chunk
        word_end = _LAST_WORD_END.match(text, max(0, len(text) - 256))
        cut = word_end.end() if word_end and len(chunk) == PIECE_LENGTH else len(text)
        yield Piece(text[:cut], continues)
        rest, continues = text[cut:], True
    if rest:
        yield Piece(rest, True)
