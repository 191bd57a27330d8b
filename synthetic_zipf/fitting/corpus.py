"""Reads files, datasets and streams as one run of short pieces."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

import datasets
import numpy as np
import pyarrow as pa
from datasets.utils import tqdm

from synthetic_zipf.entropy.blocks import FlatRows, is_missing, is_text
from synthetic_zipf.entropy.containers import Batch, NoSuchColumnError, arrow_array, batches, is_arrow
from synthetic_zipf.fitting.formats import CODECS, CorpusFile, find_files
from synthetic_zipf.fitting.readers import as_text, read_table
from synthetic_zipf.sampling.draws import Indices

PIECE_LENGTH = 1 << 14
_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)


class Piece(NamedTuple):
    """Text or token ids from one document, and whether they carry on from the piece before."""

    content: str | Indices
    continues: bool


class Corpus:
    """What `fit` was given. It can be read once."""

    def __init__(self, data: Any, wanted: Sequence[str], format: str | None) -> None:
        if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
            raise ValueError(f"This dataset has the splits {list(map(str, data))}: pass one of them.")
        self.empty_records = 0
        self._wanted = wanted
        self._data, self._files = data, None
        if isinstance(data, str | os.PathLike):
            self._files = find_files([data], format)
        elif isinstance(data, list | tuple | set | Iterator):
            items = iter(sorted(data) if isinstance(data, set) else data)
            head = list(islice(items, 1))
            if all(isinstance(item, str | os.PathLike) for item in head):
                self._files = find_files(chain(head, items), format)
            elif items is data:
                self._data = chain(head, items)
        if self._files and "text" not in wanted and all(file.format == "text" for file in self._files):
            raise ValueError(f"Plain text has no column {wanted[0]!r}: for a table, give --format (or format=).")
        self.is_stream = self._files is None and not _has_length(data)
        """Whether the input may never end."""

    def __iter__(self) -> Iterator[Piece]:
        if self._files is not None:
            yield from self._file_pieces(self._files)
            return
        with _explained("The dataset"):
            yield from self._table_pieces(batches(self._data, self._wanted))

    def _file_pieces(self, files: list[CorpusFile]) -> Iterator[Piece]:
        sizes = [file.path.stat().st_size for file in files]
        with tqdm(total=sum(sizes), desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
            for file, size in zip(files, sizes, strict=True):
                with _explained(str(file.path)), pa.OSFile(str(file.path)) as raw:
                    stream, end = pa.input_stream(raw, compression=file.codec), bar.n + size
                    if file.format == "text":
                        pieces = self._document_pieces(_text_chunks(as_text(stream)))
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

    def _table_pieces(self, parts: Iterable[Batch]) -> Iterator[Piece]:
        for batch in parts:
            yield from self._text_pieces(batch) if is_text(batch) else self._id_pieces(FlatRows.of(batch))

    def _text_pieces(self, batch: Batch) -> Iterator[Piece]:
        for stored in arrow_array(batch.values).to_pylist() if is_arrow(batch.values) else batch.values:
            cell = stored.decode() if isinstance(stored, bytes) else stored
            if not (isinstance(cell, str) or is_missing(cell)):
                found = f"{batch.name or 'it'} has a cell of type {type(cell).__name__}"
                raise ValueError(f"{found}: choose a column of text with --column (or column=).")
            if not isinstance(cell, str) or not cell or cell.isspace():
                self.empty_records += 1
            elif len(text := cell.replace("\r\n", "\n")) <= PIECE_LENGTH:
                yield Piece(text, False)
            else:
                yield from _between_words(text[i : i + PIECE_LENGTH] for i in range(0, len(text), PIECE_LENGTH))

    def _id_pieces(self, rows: FlatRows) -> Iterator[Piece]:
        self.empty_records += rows.empty_rows()
        for ids, continues in rows.blocks():
            cuts = np.union1d(np.flatnonzero(~continues), np.arange(0, len(ids), PIECE_LENGTH))
            # Copies, so that a piece which is kept does not keep its whole block.
            yield from map(Piece, map(np.copy, np.split(ids, cuts[1:])), continues[cuts].tolist())


def _has_length(data: Any) -> bool:
    """A `DataLoader` has the method even where its dataset is a stream."""
    try:
        len(data)
    except TypeError:
        return False
    return True


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    """Makes whatever stops the reading of `subject` one line that names it."""
    try:
        yield
    except NoSuchColumnError as error:
        remedy = f"choose one of {error.names} with --column (or column=)"
        raise ValueError(f"{subject} has no column {error.args[0][0]!r}: {remedy}.") from None
    except UnicodeDecodeError:
        raise ValueError(
            f"{subject} is binary, or text in another encoding than UTF-8: save it as UTF-8. "
            f"If it is compressed, its name must end in one of {', '.join(CODECS)}."
        ) from None
    except (ValueError, OSError, pa.ArrowException) as error:
        raise ValueError(f"{subject} cannot be read: {str(error).partition(chr(10))[0][:300]}") from None


def _text_chunks(text: TextIO) -> Iterator[str]:
    while chunk := text.read(PIECE_LENGTH):
        if "\0" in chunk:
            raise ValueError("it has zero bytes, so it is binary or UTF-16. Save it as UTF-8.")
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
