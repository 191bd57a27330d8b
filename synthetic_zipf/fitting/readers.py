"""Reads each format of table as batches of rows."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from synthetic_zipf.entropy.columns import ColumnBatch, WantedColumns
from synthetic_zipf.entropy.containers import batches
from synthetic_zipf.entropy.sizes import rows_to_fetch
from synthetic_zipf.fitting.decoding import as_text
from synthetic_zipf.fitting.delimited import read_columns
from synthetic_zipf.fitting.formats import CorpusFile

_MAX_JSON_CHARACTERS = 1 << 28
_PARQUET_BUFFER_BYTES = 1 << 20
_ARROW_FILE_MAGIC = b"ARROW1"


def read_table(stream: pa.NativeFile, file: CorpusFile, wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """The `wanted` columns of `file`. `stream` gives its bytes, decompressed."""
    match file.format:
        case "json" | "jsonl":
            return batches(_json_records(as_text(stream, file), wanted), wanted)
        case "csv" | "tsv":
            return read_columns(as_text(stream, file), lambda: _reopened(file), file.format, wanted)
        case _:
            tables = _parquet(_seekable(stream), wanted) if file.format == "parquet" else _arrow(_seekable(stream))
            return chain.from_iterable(batches(table, wanted) for table in tables)


def _seekable(stream: pa.NativeFile) -> pa.NativeFile:
    return stream if stream.seekable() else pa.BufferReader(stream.read_buffer())


def _parquet(stream: pa.NativeFile, wanted: WantedColumns) -> Iterator[pa.RecordBatch]:
    reader = pq.ParquetFile(stream, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
    names = wanted.choose(reader.schema_arrow.names).names
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        step = rows_to_fetch(group.total_byte_size / max(1, group.num_rows))
        yield from reader.iter_batches(step, [number], names, use_threads=False)


def _arrow(stream: pa.NativeFile) -> Iterator[pa.RecordBatch]:
    """Reads both Arrow formats, which share a suffix: the stream that `datasets` writes, and the Feather file."""
    is_file = stream.read(len(_ARROW_FILE_MAGIC)) == _ARROW_FILE_MAGIC
    stream.seek(0)
    if is_file:
        reader = pa.ipc.open_file(stream)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(stream)


def _reopened(file: CorpusFile) -> TextIO:
    return as_text(pa.input_stream(file.path, compression=file.codec), file)


def _json_records(text: TextIO, wanted: WantedColumns) -> Iterator[dict[str, Any]]:
    """Each record of a JSON file, as a dict. A bare string, list of ids or list of messages is put in a dict.

    We do not use pyarrow's reader. It cannot read a top-level array, and one NaN or one unpaired surrogate makes it
    fail on a whole block.
    """
    values = _json_values(text)
    head = list(islice(values, 2))
    if len(head) == 1 and isinstance(head[0], list) and not any(isinstance(item, int) for item in head[0][:1]):
        head = head[0]  # The file is one array of records.
    for value in chain(head, values):
        yield value if isinstance(value, dict) else {_column_for(value, wanted): value}


def _column_for(cell: Any, wanted: WantedColumns) -> str:
    """The column name to give a record that is a bare value."""
    is_ids = isinstance(cell, list) and not any(isinstance(item, dict) for item in cell[:1])
    usual = "input_ids" if is_ids else "text"
    return usual if usual in wanted.options else wanted.options[0]


def _json_values(text: TextIO) -> Iterator[Any]:
    """The JSON value on each line. If the first value spans several lines, the whole file is one value."""
    lines = enumerate(iter(lambda: text.readline(_MAX_JSON_CHARACTERS), ""), start=1)
    filled = ((number, line) for number, line in lines if not line.isspace())
    for number, line in islice(filled, 1):
        yield _parsed(line, number, rest=text)
    for number, line in filled:
        yield _parsed(line, number)


def _parsed(text: str, first_line: int, rest: TextIO | None = None) -> Any:
    """Parses `text`. If it ends in the middle of a value, tries again with the `rest` of the file added."""
    if len(text) >= _MAX_JSON_CHARACTERS:
        raise ValueError(f"the JSON at line {first_line} is past the limit of 2^28 characters: split it into lines.")
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(f"the JSON at line {first_line} is nested too deeply.") from None
    except json.JSONDecodeError as error:
        if rest and error.pos == len(text):
            return _parsed(text + rest.read(_MAX_JSON_CHARACTERS - len(text)), first_line)
        line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
        raise ValueError(
            f"line {line} is not valid JSON ({error.msg}): use one whole record on each line, or one array of records."
        ) from None
