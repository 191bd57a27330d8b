"""Takes the columns to measure out of whatever holds them, a few rows at a time."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, groupby, islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sources.base import Source

_BATCH_TOKENS = 1 << 20
_MAX_BATCH_ROWS = 1 << 10
_RECORDS_TO_SEARCH = 100_000  # A column that none of so many has is misnamed, and the input may never end.
_LAYOUT = ("attention_mask", "position_ids", "seq_lengths")
_MOST_COLUMNS = 4  # More sequences than this side by side are taken for the rows of a batch.
_TRANSPOSED = (
    "Each cell is a list of tensors, as when a DataLoader turns rows of lists on their side: "
    'pass the dataset itself, or load it with_format("torch").'
)
_UNNAMED = (
    "These look like columns without names, so tokens cannot be told from a mask or labels: "
    "pass the token ids alone, or a dict of input_ids and attention_mask with a row for each sequence."
)


class NoSuchColumnError(ValueError):
    def __init__(self, wanted: Sequence[str], names: Iterable[str]) -> None:
        super().__init__(wanted, list(names))

    @property
    def names(self) -> str:
        """The columns that there are, cut to fit in a message."""
        listed = str(self.args[1])
        return listed if len(listed) <= 200 else f"{listed[:200]}...]"

    def __str__(self) -> str:
        return f"There is no {' or '.join(self.args[0])} column among {self.names}: rename the column to measure."


class Batch(NamedTuple):
    """Rows of text or token ids, from the column `name` if they had one, and the columns that lay them out."""

    name: str | None
    values: Any
    attention_mask: Any = None
    position_ids: Any = None
    seq_lengths: Any = None
    """The lengths of the documents in each row, as TRL packs them."""
    continues: bool = False
    """Whether the first row carries on from the batch before."""


def batches(data: Any, wanted: Sequence[str] = ("input_ids", "text")) -> Iterator[Batch]:
    """`data` in order. Where it has columns, the first of `wanted` among them is read."""
    datasets = sys.modules.get("datasets")  # Whoever holds a dataset has imported it.
    if isinstance(data, Source):
        raise ValueError("A source has its figures in source.metrics(); for those of a sample, pass its dataset.")
    if is_numeric_array(data):
        yield from _sliced(Batch(None, data))
    elif isinstance(data, Mapping) or _is_named_pandas(data, wanted):
        yield from _table_batches(data, data.keys(), wanted)
    elif _is_arrow_table(data):
        for table in pa.RecordBatchReader.from_stream(data):
            yield from _table_batches(table, table.column_names, wanted)
    elif is_arrow(data):
        column = arrow_array(data)
        yield from _sliced(Batch(None, column.to_numpy(False) if pa.types.is_integer(column.type) else column))
    elif hasattr(data, "to_batches"):  # A table of `datasets`, or a dataset of pyarrow.
        for table in data.to_batches():
            yield from batches(table, wanted)
    elif datasets and isinstance(data, datasets.Dataset | datasets.IterableDataset):
        yield from _dataset_batches(data, wanted)
    elif hasattr(data, "source") and hasattr(data, "column_name") and not _is_token(_first(data)):
        # A column of `datasets`: its mask is in its dataset, or in the column of dicts that it is part of.
        yield from batches(iter(data.source) if hasattr(data.source, "source") else data.source, [data.column_name])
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
    if not isinstance(column, pa.Array):
        chunks = pa.chunked_array(column)
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    return pa.array(column.to_pylist()) if pa.types.is_dictionary(column.type) else column


def choose_columns(names: Iterable[str], wanted: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The column to read, and which columns lay it out."""
    names = list(names)
    name = next((name for name in wanted if name in names), None)
    if name is None:
        raise NoSuchColumnError(wanted, names)
    if names.count(name) > 1:
        raise ValueError(f"Several columns are named {name}: keep one.")
    if not name.endswith("input_ids") and "input_ids" in names:
        return name, {}  # The mask is that of input_ids.
    prefix = name.removesuffix("input_ids") if name.endswith("input_ids") else ""
    return name, {role: prefix + role for role in _LAYOUT if prefix + role in names}


def _is_named_pandas(data: Any, wanted: Sequence[str]) -> bool:
    """A DataFrame, or one row of it."""
    return hasattr(data, "iloc") and (data.ndim == 2 or any(name in data.index for name in wanted))


def _is_arrow_table(data: Any) -> bool:
    return is_arrow(data) and (hasattr(data, "columns") or hasattr(data, "schema"))


def _table_batches(table: Any, names: Iterable[str], wanted: Sequence[str]) -> Iterator[Batch]:
    name, layout = choose_columns(names, wanted)
    values = [table[name]] if isinstance(table[name], str) else table[name]
    if isinstance(values, Mapping) or not isinstance(values, Sized):
        raise ValueError(f"{name} must hold rows of text or token ids, not one {type(values).__name__}.")
    return _sliced(Batch(name, values, **{role: table[column] for role, column in layout.items()}))


def _sliced(batch: Batch) -> Iterator[Batch]:
    """Cuts a long batch between rows, so that no step copies all of it."""
    name, *columns, _ = batch
    is_small = is_numeric_array(batch.values) and math.prod(batch.values.shape) <= _MAX_BATCH_ROWS * 64
    if is_small or _is_token(first := _first(batch.values)):
        yield batch
        return
    step = _batch_rows(first)
    for start in range(0, max(len(column) for column in columns if column is not None), step):
        parts: list[Any] = [None if column is None else column[start : start + step] for column in columns]
        yield Batch(name, *parts)


def _dataset_batches(dataset: Any, wanted: Sequence[str]) -> Iterator[Batch]:
    if getattr(dataset, "format", {}).get("type") != "custom":  # Only a transform changes what the rows hold.
        dataset = dataset.with_format(None)
        if dataset.column_names is None:  # A stream whose records may each have other columns.
            yield from _row_batches(iter(dataset), wanted)
            return
        name, layout = choose_columns(dataset.column_names, wanted)
        dataset = dataset.select_columns([name, *layout.values()])  # So no image or sound is decoded.
        tables = dataset.with_format("arrow")
    else:
        tables = dataset
    for first in islice(dataset, 1):
        name, layout = choose_columns(first, wanted)
        for table in tables.iter(_batch_rows(first[name])):
            yield Batch(name, table[name], **{role: table[column] for role, column in layout.items()})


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


def _row_batches(rows: Iterator[Any], wanted: Sequence[str]) -> Iterator[Batch]:
    """Each of `rows` is a token, a text, a sequence, a dict of columns, or a whole batch or table."""
    name, lacking = None, 0
    names: dict[str, None] = {}  # The columns that any record has had so far.
    for first in rows:
        if _is_token(first):
            yield from _token_batches(chain([first], rows))
        elif _is_table(first, wanted):
            yield from batches(first, wanted)
        elif isinstance(first, Mapping):
            records = [first, *islice(rows, min(map(_batch_rows, first.values()), default=1))]
            names = dict.fromkeys(chain([name] if name else names, *records))
            if not name and not any(column in names for column in wanted):
                if (lacking := lacking + len(records)) >= _RECORDS_TO_SEARCH:
                    break
                yield Batch(None, [None] * len(records))
                continue
            name, layout = choose_columns(names, [name] if name else wanted)
            yield from _record_batches(records, name, layout)
        elif _is_unnamed_columns(first):
            raise ValueError(_UNNAMED)
        else:
            yield Batch(None, [first, *islice(rows, _batch_rows(first))])
    if lacking and not name:
        raise NoSuchColumnError(wanted, names)


def _token_batches(tokens: Iterator[Any]) -> Iterator[Batch]:
    """One row, which may never end."""
    continues = False
    while part := list(islice(tokens, _BATCH_TOKENS)):
        yield Batch(None, np.array(part), continues=continues)
        continues = bool(part[-1] != IGNORE_INDEX)


def _record_batches(records: list[Any], name: str, layout: dict[str, str]) -> Iterator[Batch]:
    """A batch for each run of records that have the same columns of `layout`."""
    if _is_token(records[0].get(name)):
        raise ValueError(f"{name} must hold text or a list of token ids in each row, but has a single number.")

    def roles_of(record: Any) -> list[str]:
        return [role for role, column in layout.items() if record.get(column) is not None]

    for roles, group in groupby(records, roles_of) if layout else [([], iter(records))]:
        run = list(group)
        columns: dict[str, Any] = {role: [record[layout[role]] for record in run] for role in roles}
        yield Batch(name, [record.get(name) for record in run], **columns)


def _is_table(item: Any, wanted: Sequence[str]) -> bool:
    """Whether an item of an iterable has columns that list several rows."""
    if not isinstance(item, Mapping):
        return _is_named_pandas(item, wanted) or _is_arrow_table(item) or hasattr(item, "column_names")
    cell = next((item[name] for name in wanted if name in item), None)
    if not isinstance(cell, list | np.ndarray) or is_numeric_array(cell) or not len(cell) or _is_token(cell[0]):
        return False
    if len(cell) > 1 and all(hasattr(row, "detach") and row.shape == cell[0].shape for row in cell):
        raise ValueError(_TRANSPOSED)
    return True


def _is_unnamed_columns(row: Any) -> bool:
    """Whether a row is several things, as a `TensorDataset`'s is, or one that a `DataLoader` has transposed."""
    if not isinstance(row, tuple | list) or len(row) < 2:
        return False
    if all(map(_is_token, row[:2])):
        return isinstance(row, tuple) and hasattr(row[0], "detach")
    return isinstance(row, tuple) or len(row) <= _MOST_COLUMNS or any(map(is_numeric_array, row[:2]))


def _first(values: Any) -> Any:
    if is_arrow(values):
        values = arrow_array(values[:1]).to_pylist()
    return next(iter(values[:1] if is_numeric_array(values) else values), None)  # A tensor's iterator makes every row.


def _is_token(value: Any) -> bool:
    return isinstance(value, Integral) or (is_numeric_array(value) and value.ndim == 0)


def _batch_rows(row: Any) -> int:
    length = math.prod(row.shape) if hasattr(row, "shape") else len(row) if isinstance(row, Sized) else 1
    return min(_MAX_BATCH_ROWS, max(1, _BATCH_TOKENS // max(1, length)))
