"""Reads a `datasets.Dataset` or an `IterableDataset` in batches of bounded size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.columns import ChosenColumns, ColumnBatch, WantedColumns

_MIN_STREAM_ROWS = 7  # An odd number, so that the median of their sizes is the size of a real row.


def dataset_batches(dataset: Any, wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """The `wanted` columns of a dataset whose column names are known. A `with_transform` is applied first."""
    if getattr(dataset, "format", {}).get("type") == "custom":
        yield from _transformed_batches(dataset, wanted)
        return
    dataset = dataset.with_format(None)
    chosen = wanted.choose(dataset.column_names)
    tables = dataset.select_columns(chosen.names).with_format("arrow")  # So no image or audio column is decoded.
    # A `Dataset` gives views of its stored rows, which take no memory. A stream must hold the rows that it gives.
    step = sizes.MAX_BATCH_ROWS if hasattr(dataset, "num_rows") else _stream_batch_size(tables, chosen)
    for table in tables.iter(step):
        yield from sizes.split_batch(chosen.batch(table))


def _stream_batch_size(stream: Any, chosen: ChosenColumns) -> int:
    """How many rows to fetch at a time. `stream.iter` takes one size for the whole pass, so the first rows decide."""
    head = next(iter(stream.iter(_MIN_STREAM_ROWS)), None)
    typical_size = np.median(sizes.row_sizes(chosen.batch(head))) if head else 0
    return max(_MIN_STREAM_ROWS, sizes.rows_to_fetch(float(typical_size)))


def _transformed_batches(dataset: Any, wanted: WantedColumns) -> Iterator[ColumnBatch]:
    """A row's size is known only after the transform has run. So start with one row, and double while rows fit."""
    start, step = 0, 1
    while start < len(dataset):
        table = dataset[start : start + step]
        batch = wanted.choose(table).batch(table)
        yield from sizes.split_batch(batch)
        start += step
        step = min(2 * step, sizes.rows_to_fetch(int(sizes.row_sizes(batch).max(initial=0))))
