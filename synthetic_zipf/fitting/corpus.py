"""Reads text, JSON Lines and Parquet, and samples evenly across all of it in bounded memory."""

import heapq
import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from datasets.utils import tqdm

from synthetic_zipf.foundations.refusals import brief

SAMPLE_CHARACTERS = 1 << 24
_PIECE_CHARACTERS = 1 << 14
_MAX_LINE_CHARACTERS = 1 << 28
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_OTHER_TABLES = (".csv", ".tsv")
_LAST_WORD_END = re.compile(r".*\S(?=\s)", re.DOTALL)

Progress = Callable[[int], None]
"""Is told how many bytes of the file have been read."""


@dataclass(frozen=True)
class Sample:
    """Pieces of text, each from one document, in the corpus's order."""

    pieces: list[str]
    corpus_characters: int


def sample_corpus(paths: list[Path], column: str) -> Sample:
    """Everything, or where that is too much, passages chosen at random from the whole input."""
    for path in paths:
        if not path.is_file():
            raise ValueError(
                f"{path} is a folder: name the files in it." if path.is_dir() else f"{path} does not exist."
            )
        if path.suffix.lower() in _OTHER_TABLES:
            raise ValueError(f"{path} is a table in a format that fit does not read: save it as Parquet or JSON Lines.")

    lottery = random.Random(0)
    kept: list[tuple[float, int, int, list[str]]] = []
    total = held = 0
    for passage, size in _passages(_all_pieces(paths, column)):
        heapq.heappush(kept, (lottery.random(), total, size, passage))
        total += size
        held += size
        while held > SAMPLE_CHARACTERS:
            held -= heapq.heappop(kept)[2]
    return Sample([piece for *_, passage in sorted(kept, key=lambda item: item[1]) for piece in passage], total)


def _passages(pieces: Iterator[str]) -> Iterator[tuple[list[str], int]]:
    """Bundles short documents, so that the sample is drawn in units of one size."""
    passage: list[str] = []
    size = 0
    for piece in pieces:
        passage.append(piece)
        size += len(piece)
        if size >= _PIECE_CHARACTERS // 2:
            yield passage, size
            passage, size = [], 0
    yield passage, size


def _all_pieces(paths: list[Path], column: str) -> Iterator[str]:
    sizes = [path.stat().st_size for path in paths]
    with tqdm(total=sum(sizes), desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
        for number, path in enumerate(paths):

            def progress(position: int, start: int = sum(sizes[:number])) -> None:
                bar.update(start + position - bar.n)

            try:
                yield from _pieces(path, column, progress)
            except UnicodeDecodeError:
                raise ValueError(
                    f"{path} is binary, or text in another encoding than UTF-8: save it as UTF-8."
                ) from None
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None


def _pieces(path: Path, column: str, progress: Progress) -> Iterator[str]:
    if path.suffix.lower() == ".parquet":
        yield from _cell_pieces(_parquet_cells(path, column, progress), path, column)
        return
    with path.open(encoding="utf-8-sig") as file:
        if path.suffix.lower() in _JSON_LINES:
            yield from _cell_pieces(_json_cells(file, path, column, progress), path, column)
        else:
            yield from _between_words(_text_chunks(file, path, progress))


def _text_chunks(file: TextIO, path: Path, progress: Progress) -> Iterator[str]:
    while chunk := file.read(_PIECE_CHARACTERS):
        if "\0" in chunk:
            raise ValueError(f"{path} is binary, or UTF-16: it has zero bytes. Pass UTF-8 text.")
        progress(file.buffer.tell())
        yield chunk


def _json_cells(file: TextIO, path: Path, column: str, progress: Progress) -> Iterator[Any]:
    seen: dict[str, Any] = {}
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""), start=1):
        if line.isspace():
            continue
        if len(line) == _MAX_LINE_CHARACTERS:
            raise ValueError(
                f"{path}, line {number}, is past the limit of 2^28 characters: split it, or use a text file."
            )
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"{path}, line {number}, is not a JSON object: JSON Lines has one whole object a line.")
        if column not in seen:
            seen = record
        if number % 256 == 0:
            progress(file.buffer.tell())
        yield record.get(column)
    if seen and column not in seen:
        raise _no_column(path, column, list(seen))


def _parquet_cells(path: Path, column: str, progress: Progress) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        if column not in file.schema_arrow.names:
            raise _no_column(path, column, file.schema_arrow.names)
        rows, size = 0, path.stat().st_size
        for batch in file.iter_batches(batch_size=128, columns=[column], use_threads=False):
            rows += len(batch)
            progress(size * rows // file.metadata.num_rows)
            yield from batch[0].to_pylist()


def _no_column(path: Path, column: str, names: list[str]) -> ValueError:
    return ValueError(f"{path} has no column {column!r}: choose one of {brief(names)} with --column (or column=).")


def _cell_pieces(cells: Iterator[Any], path: Path, column: str) -> Iterator[str]:
    for cell in cells:
        if cell is None or cell != cell:  # pandas writes an empty cell as NaN.
            continue
        if not isinstance(cell, str):
            raise ValueError(f"{path} has {brief(cell)} in column {column!r}: choose a column of text with --column.")
        text = cell.replace("\r\n", "\n")
        if len(text) > _PIECE_CHARACTERS:
            yield from _between_words(text[i : i + _PIECE_CHARACTERS] for i in range(0, len(text), _PIECE_CHARACTERS))
        elif text.strip():
            yield text


def _between_words(chunks: Iterator[str]) -> Iterator[str]:
    """Moves each cut back to the end of a word, where tokenizers cut too."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        word_end = _LAST_WORD_END.match(text, max(0, len(text) - 256))
        cut = word_end.end() if word_end and len(chunk) == _PIECE_CHARACTERS else len(text)
        yield text[:cut]
        rest = text[cut:]
    if rest:
        yield rest
