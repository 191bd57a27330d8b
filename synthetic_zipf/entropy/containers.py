"""Takes the columns to measure out of whatever holds them, a few rows at a time."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, groupby, islice
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.columns import ChosenColumns, ColumnBatch, WantedColumns
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.base import Source

_TOKENS_OR_TEXT = WantedColumns(("input_ids", "text"))
_SMALL_ARRAY = 1 << 16
_LEAST_STREAM_ROWS = 7  # Odd, so that their median is the size of a row.
_RECORDS_TO_SEARCH = 100_000  # A column that none of so many has is misnamed, and the input may never end.
_MOST_COLUMNS = 4  # More sequences than this side by side are taken for the rows of a batch.
_TRANSPOSED = (
    "Each cell is a list of tensors, as when a DataLoader turns rows of lists on their side: "
    'pass the dataset itself, or load it with_format("torch").'
)
_UNNAMED = (
    "These look like columns without names, so tokens cannot be told from a mask or labels: "
    "pass the token ids alone, or a dict of input_ids and attention_mask with a row for each sequence."
)


def batches(data: Any, wanted: WantedColumns = _TOKENS_OR_TEXT) -> Iterator[ColumnBatch]:
    """`data` in order. Where it has columns, the `wanted` ones are read."""
    datasets = sys.modules.get("datasets")  # Whoever holds a dataset has imported it.
    if isinstance(data, Source):
        raise ValueError("A source has its figures in source.metrics(); for those of a sample, pass its dataset.")
    if is_numeric_array(data):
        yield from _sliced(ColumnBatch(None, data))
    elif isinstance(data, Mapping) or _is_named_pandas(data, wanted):
        yield from _table_batches(data, data.keys(), wanted)
    elif _is_arrow_table(data):
        for table in pa.RecordBatchReader.from_stream(data):
            yield from _table_batches(table, table.column_names, wanted)
    elif is_arrow(data):
        column = arrow_array(data)
        yield from _sliced(ColumnBatch(None, column.to_numpy(False) if pa.types.is_integer(column.type) else column))
    elif hasattr(data, "to_batches"):  # A table of `datasets`, or a dataset of pyarrow.
        for table in data.to_batches():
            yield from batches(table, wanted)
    elif datasets and isinstance(data, datasets.Dataset | datasets.IterableDataset):
        yield from _dataset_batches(data, wanted)
    elif hasattr(data, "source") and hasattr(data, "column_name") and not _begins_with_token(data):
        # A column of `datasets`: its mask is in its dataset, or in the column of dicts that it is part of.
        holder = iter(data.source) if hasattr(data.source, "source") else data.source
        yield from batches(holder, WantedColumns([data.column_name]))
    else:
        yield from _row_batches(_rows(data), wanted)


def is_numeric_array(values: Any) -> bool:
    """Whether `values` is an array or a tensor of numbers, from any library."""
    return hasattr(values, "dtype") and getattr(values.dtype, "kind", "i") not in "OSTU" and not is_arrow(values)


def is_arrow(values: Any) -> bool:
    """Whether `values` is held as Arrow, as in Polars. A pandas object can convert itself, but not every cell."""
    return (hasattr(values, "__arrow_c_stream__") or isinstance(values, pa.Array)) and not hasattr(values, "iloc")


def arrow_array(column: Any) -> pa.Array:
    """A column in one piece, with categories written out."""
    chunks = _chunked(column)
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    return pa.array(column.to_pylist()) if pa.types.is_dictionary(column.type) else column


def _chunked(column: Any) -> pa.ChunkedArray:
    return pa.chunked_array([column] if isinstance(column, pa.Array) else column)


def _is_named_pandas(data: Any, wanted: WantedColumns) -> bool:
    """A DataFrame, or one row of it."""
    return hasattr(data, "iloc") and (data.ndim == 2 or wanted.first_in(data.index) is not None)


def _is_arrow_table(data: Any) -> bool:
    return is_arrow(data) and (hasattr(data, "columns") or hasattr(data, "schema"))


def _table_batches(table: Any, names: Iterable[str], wanted: WantedColumns) -> Iterator[ColumnBatch]:
    batch = wanted.choose(names).batch(table)
    if isinstance(batch.values, Mapping) or not isinstance(batch.values, Sized):
        raise ValueError(f"{batch.name} must hold rows of text or token ids, not one {type(batch.values).__name__}.")
    return _sliced(batch)


def _sliced(batch: ColumnBatch) -> Iterator[ColumnBatch]:
    """Cuts a long batch between rows, so that no step copies all of it."""
    is_small = is_numeric_array(batch.values) and math.prod(batch.values.shape) <= _SMALL_ARRAY
    if is_small or _begins_with_token(batch.values):
        yield batch
        return
    for start in range(0, batch.row_count, sizes.MAX_BATCH_ROWS):
        window = batch.rows(slice(start, start + sizes.MAX_BATCH_ROWS))
        yield from map(window.rows, sizes.batch_slices(_row_sizes(window)))


def _row_sizes(batch: ColumnBatch) -> Indices:
    total = np.zeros(batch.row_count, np.int64)
    for column in (batch.values, *batch.extra):
        if is_numeric_array(column):
            total += math.prod(column.shape[1:])
        elif is_arrow(column):
            total[: len(column)] += sizes.arrow_sizes(_chunked(column))
        else:
            total[: len(column)] += np.fromiter(map(sizes.size_of, column), np.int64)
    return total


def _dataset_batches(dataset: Any, wanted: WantedColumns) -> Iterator[ColumnBatch]:
    if getattr(dataset, "format", {}).get("type") == "custom":
        yield from _transformed_batches(dataset, wanted)
        return
    dataset = dataset.with_format(None)
    if dataset.column_names is None:  # A stream whose records may each have other columns.
        yield from _row_batches(iter(dataset), wanted)
        return
    chosen = wanted.choose(dataset.column_names)
    tables = dataset.select_columns(chosen.names).with_format("arrow")  # So no image or sound is decoded.
    # A `Dataset` gives views of rows that it already stores. A stream has to hold the rows that it gives.
    step = sizes.MAX_BATCH_ROWS if hasattr(dataset, "num_rows") else _stream_step(tables, chosen)
    for table in tables.iter(step):
        yield from _sliced(chosen.batch(table))


def _stream_step(stream: Any, chosen: ChosenColumns) -> int:
    """How many rows to ask a stream for at a time. It takes one number for the whole pass, so we go by its start."""
    head = next(iter(stream.iter(_LEAST_STREAM_ROWS)), None)
    typical = np.median(_row_sizes(chosen.batch(head))) if head else 0
    return max(_LEAST_STREAM_ROWS, sizes.rows_to_fetch(float(typical)))


def _transformed_batches(dataset: Any, wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """A row's size is known only once the transform has made it, so each batch is sized by the one before."""
    start, step = 0, 1
    while start < len(dataset):
        table = dataset[start : start + step]
        batch = wanted.choose(table).batch(table)
        yield from _sliced(batch)
        start += step
        step = min(2 * step, sizes.rows_to_fetch(int(_row_sizes(batch).max(initial=0))))


def _rows(data: Any) -> Iterator[Any]:
    if isinstance(data, tuple | list) and 2 <= len(data) <= _MOST_COLUMNS and all(map(is_numeric_array, data)):
        is_one_batch = data[0].ndim >= 2 and len({tuple(array.shape[:1]) for array in data}) == 1
        if is_one_batch or (isinstance(data, tuple) and data[0].ndim == 1):
            raise ValueError(_UNNAMED)
    if isinstance(data, Iterable) and not isinstance(data, str | bytes):
        return iter(data)
    if isinstance(data, str | bytes) or not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
        raise ValueError(f"{brief(data)} cannot be measured: pass token ids, a dataset, or a list of texts.")
    indices = range(len(data))  # A torch dataset need not raise IndexError at its end.
    if not hasattr(data, "__getitems__"):
        return map(data.__getitem__, indices)
    return chain.from_iterable(data.__getitems__(list(indices[start : start + 64])) for start in indices[::64])


def _row_batches(rows: Iterator[Any], wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """Each of `rows` is a token, a text, a sequence, a dict of columns, or a whole batch or table."""
    records = _Records(wanted)
    for first in rows:
        if _is_token(first):
            yield from _token_batches(chain([first], rows))
        elif _is_table(first, wanted):
            yield from batches(first, wanted)
        elif isinstance(first, Mapping):
            yield from records.batches(sizes.take_batch(first, rows, records.size_of))
        elif _is_unnamed_columns(first):
            raise ValueError(_UNNAMED)
        else:
            yield ColumnBatch(None, sizes.take_batch(first, rows))
    records.check_columns()


class _Records:
    """Reads dicts that need not all have the same keys. A cell that a record lacks is None."""

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self._read = {*wanted.options, *wanted.extra}
        self._count = 0
        self._unseen = {*wanted.extra}
        self._names: dict[str, None] = {}
        """The keys of the records so far, until all the wanted ones have turned up."""
        self._name: str | None = None

    def size_of(self, record: Any) -> int:
        """The cells that are not read take memory too, but are not worth looking into."""
        total = 0
        for key, cell in record.items():
            if type(cell) is str:  # The usual case, and worth sparing a call.
                total += len(cell)
            else:
                total += sizes.size_of(cell) if key in self._read else sizes.size_of(cell, depth=0)
        return total

    def batches(self, records: list[Any]) -> Iterator[ColumnBatch]:
        keys = dict.fromkeys(chain.from_iterable(records))
        self._count += len(records)
        self._name = self._name or self._wanted.first_in(keys)
        self._unseen -= keys.keys()
        if self._name is None or self._unseen:
            self._names |= keys
        if self._count >= _RECORDS_TO_SEARCH:
            self.check_columns()

        name, extra = self._name or self._wanted.options[0], self._wanted.extra
        layout = WantedColumns([name]).choose({name, *keys}).layout if self._name else {}
        return _record_batches(records, ChosenColumns(name, layout, extra))

    def check_columns(self) -> None:
        """Refuses a column that none of the records has had."""
        if self._count and (self._name is None or self._unseen):
            self._wanted.choose(self._names)


def _token_batches(tokens: Iterator[Any]) -> Iterator[ColumnBatch]:
    """One row, which may never end."""
    continues = False
    while part := list(islice(tokens, sizes.BATCH_TOKENS)):
        yield ColumnBatch(None, np.array(part), continues=continues)
        continues = bool(part[-1] != IGNORE_INDEX)


def _record_batches(records: list[Any], chosen: ChosenColumns) -> Iterator[ColumnBatch]:
    """A batch for each run of records that have the same columns of the layout."""
    if _is_token(records[0].get(chosen.name)):
        raise ValueError(f"{chosen.name} must hold text or a list of token ids in each row, but has a single number.")

    def layout_of(record: Any) -> dict[str, str]:
        return {role: name for role, name in chosen.layout.items() if record.get(name) is not None}

    for layout, group in groupby(records, layout_of) if chosen.layout else [({}, iter(records))]:
        run, present = list(group), chosen._replace(layout=layout)
        yield present.batch({name: [record.get(name) for record in run] for name in present.names})


def _is_table(item: Any, wanted: WantedColumns) -> bool:
    """Whether an item of an iterable has columns that list several rows."""
    if not isinstance(item, Mapping):
        return _is_named_pandas(item, wanted) or _is_arrow_table(item) or hasattr(item, "column_names")
    cell = item.get(wanted.first_in(item))
    if not isinstance(cell, list | np.ndarray) or is_numeric_array(cell) or not len(cell):
        return False
    if _is_token(cell[0]) or isinstance(cell[0], Mapping):  # One row of tokens, or of messages.
        return False
    if len(cell) > 1 and all(hasattr(row, "detach") and row.shape == cell[0].shape for row in cell):
        raise ValueError(_TRANSPOSED)
    return True


def _is_unnamed_columns(row: Any) -> bool:
    """Whether a row is several things, as a `TensorDataset`'s is, or one that a `DataLoader` has transposed."""
    if not isinstance(row, tuple | list) or len(row) < 2:
        return False
    if isinstance(row[0], Mapping):  # The messages of a chat.
        return False
    if all(map(_is_token, row[:2])):
        return isinstance(row, tuple) and hasattr(row[0], "detach")
    return isinstance(row, tuple) or len(row) <= _MOST_COLUMNS or any(map(is_numeric_array, row[:2]))


def _begins_with_token(values: Any) -> bool:
    if is_arrow(values):  # Only a number need be read: any other first cell may be long.
        head = arrow_array(values[:1])
        values = head.to_pylist() if pa.types.is_integer(head.type) else []
    head = values[:1] if is_numeric_array(values) else values  # A tensor's iterator makes every row.
    return _is_token(next(iter(head), None))


def _is_token(value: Any) -> bool:
    return isinstance(value, Integral) or (is_numeric_array(value) and value.ndim == 0)
