"""Reads each format of table as batches of rows."""

import csv
import io
import json
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, product
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from synthetic_zipf.entropy.containers import Batch, batches, choose_columns
from synthetic_zipf.fitting.formats import CorpusFile

_MAX_JSON_CHARACTERS = 1 << 28
_MAX_CSV_ROW_BYTES = 1 << 23
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_ROWS_TO_TRY = 10_000
_NUMBERS = r"^[\d\s\[\],.-]+$"


def as_text(stream: pa.NativeFile) -> TextIO:
    return io.TextIOWrapper(io.BufferedReader(stream, 1 << 16), encoding="utf-8-sig")


def read_table(stream: pa.NativeFile, file: CorpusFile, wanted: Sequence[str]) -> Iterator[Batch]:
    """The first of the `wanted` columns that `file` has. `stream` gives its bytes, decompressed."""
    match file.format:
        case "json" | "jsonl":
            return batches(_json_records(as_text(stream), wanted), wanted)
        case "csv" | "tsv":
            return (Batch("text", cells) for cells in _csv(stream, file, wanted))
        case _:
            tables = _parquet(_seekable(stream), wanted) if file.format == "parquet" else _arrow(_seekable(stream))
            return chain.from_iterable(batches(table, wanted) for table in tables)


def _seekable(stream: pa.NativeFile) -> pa.NativeFile:
    return stream if stream.seekable() else pa.BufferReader(stream.read_buffer())


def _parquet(stream: pa.NativeFile, wanted: Sequence[str]) -> Iterator[pa.RecordBatch]:
    reader = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    name, layout = choose_columns(reader.schema_arrow.names, wanted)
    yield from reader.iter_batches(batch_size=512, columns=[name, *layout.values()], use_threads=False)


def _arrow(stream: pa.NativeFile) -> Iterator[pa.RecordBatch]:
    """Arrow has two layouts under one suffix: `datasets` writes the stream, and Feather is the file."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(stream)


def _csv(stream: pa.NativeFile, file: CorpusFile, wanted: Sequence[str]) -> Iterator[pa.Array]:
    delimiter, heading = _csv_layout(file, wanted)
    options = (
        pyarrow.csv.ReadOptions(block_size=_MAX_CSV_ROW_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if delimiter != "\t" or _is_quoted(file) else False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        pyarrow.csv.ConvertOptions(include_columns=[heading], column_types={heading: pa.string()}),
    )
    try:
        for number, (cells,) in enumerate(table.columns for table in pyarrow.csv.open_csv(stream, *options)):
            if (
                number == 0
                and pc.all(pc.match_substring_regex(cells.filter(pc.not_equal(cells, "")), _NUMBERS)).as_py()
            ):
                raise ValueError(f"{heading} holds numbers, not text: save token ids as Parquet, Arrow or JSON Lines.")
            yield pc.utf8_ltrim(cells, " ") if heading.startswith(" ") else cells  # Typed as `id, text`.
    except pa.ArrowInvalid as error:
        if "straddl" not in str(error):
            raise
        raise ValueError("a row is past the limit of 8 MiB, or a quote is never closed: use JSON Lines.") from None


def _csv_layout(file: CorpusFile, wanted: Sequence[str]) -> tuple[str, str]:
    """The delimiter under which the header has a wanted column, and that column's heading as it was typed."""
    with _reopened(file) as text:
        header = next(filter(str.strip, iter(lambda: text.readline(csv.field_size_limit()), "")), "")
    headings = {delimiter: next(csv.reader([header], delimiter=delimiter)) for delimiter in _DELIMITERS[file.format]}
    for name, (delimiter, row) in product(wanted, headings.items()):
        if matches := [heading for heading in row if heading.strip().lower() == name.strip().lower()]:
            return delimiter, name if name in matches else matches[0]
    raise ValueError(
        f"its first line, the header, has no column {wanted[0]!r}. Choose one of {max(headings.values(), key=len)} "
        "with --column (or column=), or delete any lines above the header."
    )


def _is_quoted(file: CorpusFile) -> bool:
    """Whether tab-separated cells are quoted as in CSV. In many files they are not, and a quote is mere text."""
    with _reopened(file) as text:
        try:
            deque(islice(csv.reader(text, delimiter="\t", strict=True), _ROWS_TO_TRY), maxlen=0)
        except csv.Error as error:
            return "field limit" in str(error)
    return True


def _reopened(file: CorpusFile) -> TextIO:
    return as_text(pa.input_stream(file.path, compression=file.codec))


def _json_records(text: TextIO, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The objects of JSON Lines or of one array, in which a bare string or list of ids is a cell.

    pyarrow's reader has no arrays, and fails on a whole block for one NaN or half of a surrogate pair.
    """
    lines = enumerate(iter(lambda: text.readline(_MAX_JSON_CHARACTERS), ""), start=1)
    for number, line in lines:
        if line.lstrip().startswith("["):
            values = _parsed(line + text.read(_MAX_JSON_CHARACTERS - len(line)), number)
            yield from (value if isinstance(value, dict) else _record(value, wanted) for value in values)
        elif not line.isspace():
            yield from (_object(*numbered) for numbered in chain([(number, line)], lines) if not numbered[1].isspace())


def _record(cell: Any, wanted: Sequence[str]) -> dict[str, Any]:
    usual = "input_ids" if isinstance(cell, list) else "text"
    return {usual if usual in wanted else wanted[0]: cell}


def _object(number: int, line: str) -> dict[str, Any]:
    if not isinstance(record := _parsed(line, number), dict):
        raise ValueError(f"line {number} is not a JSON object: use one whole object a line, or one array of objects.")
    return record


def _parsed(text: str, first_line: int) -> Any:
    if len(text) >= _MAX_JSON_CHARACTERS:
        raise ValueError(f"the JSON at line {first_line} is past the limit of 2^28 characters: split it into lines.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
        raise ValueError(
            f"line {line} is not a JSON object ({error.msg}): use one whole object a line, or one array of objects."
        ) from None
