"""Reads any input of `measure` or `fit` as batches of bounded size.

There are three kinds of input, with one rule each:

- An **array**, a tensor or an Arrow column is read as it is, with its rows along the last axis.
- A **table** is anything with named columns: a dict, a DataFrame, an Arrow table or a `datasets` object. The wanted
  column is read, with its mask and positions.
- Any other **iterable**, such as a list or a `DataLoader`, is read item by item. `items.py` says what an item can be.

The number of items plays no part in choosing a rule.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pyarrow as pa

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.columns import ColumnBatch, WantedColumns
from synthetic_zipf.entropy.hf_datasets import dataset_batches
from synthetic_zipf.entropy.items import item_kind
from synthetic_zipf.entropy.records import RecordReader
from synthetic_zipf.entropy.unnamed_columns import check_arrays_are_alike, check_nested_lists_are_alike
from synthetic_zipf.entropy.value_types import (
    arrow_array,
    is_arrow,
    is_arrow_table,
    is_numeric_array,
    is_pandas_table,
    is_single_row,
    is_token,
)
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sources.base import Source

_TOKENS_OR_TEXT = WantedColumns(("input_ids", "text", "messages", "prompt"), partners={"prompt": "completion"})
_ROWS_PER_FETCH = 64  # For a torch dataset that can fetch several rows in one call.
_ROWS_AND_SINGLE_IDS = "The input mixes rows and single ids: pass one or the other."


def batches(data: Any, wanted: WantedColumns = _TOKENS_OR_TEXT) -> Iterator[ColumnBatch]:
    """The rows of `data` in order, in batches. Where it has columns, the `wanted` ones are read."""
    if isinstance(data, Source):
        raise ValueError("A source cannot be measured: call source.metrics(), or pass a dataset drawn from it.")
    datasets = sys.modules.get("datasets")  # If it is not imported, `data` cannot be one of its objects.

    # Arrays.
    if is_numeric_array(data):
        yield from sizes.split_batch(ColumnBatch(None, data))
    elif is_arrow(data) and not is_arrow_table(data):
        column = arrow_array(data)
        values = column.to_numpy(zero_copy_only=False) if pa.types.is_integer(column.type) else column
        yield from sizes.split_batch(ColumnBatch(None, values))

    # Tables.
    elif isinstance(data, Mapping) or is_pandas_table(data, wanted):
        yield from _table_batches(data, data.keys(), wanted)
    elif is_arrow_table(data):
        for table in pa.RecordBatchReader.from_stream(data):
            yield from _table_batches(table, table.column_names, wanted)
    elif hasattr(data, "to_batches"):  # A `datasets.table.Table`, or a `pyarrow.dataset.Dataset`.
        for table in data.to_batches():
            yield from batches(table, wanted)
    elif datasets and isinstance(data, datasets.Dataset | datasets.IterableDataset):
        if data.column_names is None:  # A stream with no schema, whose records may each have different columns.
            yield from _iterable_batches(iter(data.with_format(None)), wanted)
        else:
            yield from dataset_batches(data, wanted)
    elif hasattr(data, "source") and hasattr(data, "column_name") and not is_single_row(data):
        # `dataset["input_ids"]`: read it through its parent, which has the mask.
        # The parent of `dataset["inner"]["input_ids"]` is itself a column, whose cells are dicts.
        parent = iter(data.source) if hasattr(data.source, "source") else data.source
        yield from batches(parent, WantedColumns([data.column_name]))

    # Iterables.
    else:
        check_arrays_are_alike(data)
        yield from _iterable_batches(_iterate(data), wanted)


def _table_batches(table: Any, names: Iterable[str], wanted: WantedColumns) -> Iterator[ColumnBatch]:
    batch = wanted.choose(names).batch(table)
    if isinstance(batch.values, Mapping) or not isinstance(batch.values, Sized):
        raise ValueError(f"{batch.name} must hold rows of text or token ids, not one {type(batch.values).__name__}.")
    return sizes.split_batch(batch)


def _iterate(data: Any) -> Iterator[Any]:
    """The items of an iterable, or of a torch dataset that has only `__len__` and `__getitem__`."""
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, str | bytes) or not (isinstance(data, Iterable) or is_indexed):
        raise ValueError(f"{brief(data)} cannot be measured: pass token ids, a dataset, or a list of texts.")
    if isinstance(data, Iterable):
        return iter(data)
    indices = range(len(data))  # A torch dataset need not raise IndexError at its end.
    if not hasattr(data, "__getitems__"):
        return map(data.__getitem__, indices)
    groups = (list(indices[start : start + _ROWS_PER_FETCH]) for start in indices[::_ROWS_PER_FETCH])
    return chain.from_iterable(map(data.__getitems__, groups))


def _iterable_batches(items: Iterator[Any], wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """Reads each item by its own kind. Neighbours of one kind are joined into a batch, which is much faster."""
    head = list(islice(items, 1))
    if head and is_token(head[0]):
        yield from _single_row_batches(chain(head, items))
        return
    if head and isinstance(head[0], list):
        head = sizes.take_batch(head[0], items)
        check_nested_lists_are_alike(head)
    items = chain(iter(head), items)
    del head  # The first batch is then freed once it has been read.

    records = RecordReader(wanted)
    for kind, run in groupby(items, partial(item_kind, wanted)):
        # Each turn of this loop may take more items from `run`, to fill a batch.
        for first in run:
            match kind:
                case "rows":
                    yield ColumnBatch(None, sizes.take_batch(first, run))  # noqa: B031
                case "record":
                    yield from records.batches(sizes.take_batch(first, run, records.size_of))  # noqa: B031
                case "container":
                    yield from batches(first, wanted)
                case "token":
                    raise ValueError(_ROWS_AND_SINGLE_IDS)
    records.check_columns_were_found()


def _single_row_batches(tokens: Iterator[Any]) -> Iterator[ColumnBatch]:
    """Single ids make one row. It may be endless, so it is read in parts."""
    continues = False
    while part := list(islice(tokens, sizes.BATCH_TOKENS)):
        try:
            ids = np.array(part)
        except ValueError:
            raise ValueError(_ROWS_AND_SINGLE_IDS) from None
        if ids.ndim > 1:
            raise ValueError(_ROWS_AND_SINGLE_IDS)
        yield ColumnBatch(None, ids, continues=continues)
        continues = bool(part[-1] != IGNORE_INDEX)
