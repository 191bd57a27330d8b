"""Groups rows into batches by total size, so that long rows fit in memory and short rows are read quickly.

A row's size is its number of tokens or characters.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from synthetic_zipf.entropy.columns import ColumnBatch
from synthetic_zipf.entropy.value_types import arrow_chunks, is_arrow, is_numeric_array, is_single_row
from synthetic_zipf.sampling.draws import Indices

T = TypeVar("T")

BATCH_TOKENS = 1 << 20
MAX_BATCH_ROWS = 1 << 10
_MAX_FETCHED_ROWS = 1 << 8  # Lower than MAX_BATCH_ROWS, since rows that we have not yet seen may all be long.
_SMALL_ARRAY_VALUES = 1 << 16  # Splitting a smaller array would cost time and save no memory.
_MAX_DEPTH = 4  # Enough for a chat: its list of messages, one message, that message's list of parts, and one part.
_NUMBERS, _TEXTS, _SEQUENCES = (int, float, np.number), (str, bytes), (list, tuple)


def rows_to_fetch(expected_size: float) -> int:
    """How many rows to fetch in one call, where their real sizes are known only after the call."""
    return int(min(_MAX_FETCHED_ROWS, max(1, BATCH_TOKENS // max(1, expected_size))))


def size_of(row: Any, depth: int = _MAX_DEPTH) -> int:
    """The size of a text, a list, an array or a dict of those. Looks at most `depth` levels into it."""
    if isinstance(row, _TEXTS):
        return len(row)
    if isinstance(row, _SEQUENCES):
        is_nested = depth and row and not isinstance(row[0], _NUMBERS)
        return sum(size_of(item, depth - 1) for item in row) if is_nested else len(row)
    if row is None or isinstance(row, _NUMBERS):
        return 1
    if (shape := getattr(row, "shape", None)) is not None:
        return math.prod(shape)
    if isinstance(row, Mapping) and depth:
        return sum(size_of(cell, depth - 1) for cell in row.values())
    return 1


def take_batch(first: T, rows: Iterator[T], size: Callable[[T], int] = size_of) -> list[T]:
    """`first`, and as many of the next `rows` as fill a batch."""
    batch, total = [first], size(first)
    if total < BATCH_TOKENS:
        for row in rows:
            batch.append(row)
            total += size(row)
            if total >= BATCH_TOKENS or len(batch) >= MAX_BATCH_ROWS:
                break
    return batch


def split_batch(batch: ColumnBatch) -> Iterator[ColumnBatch]:
    """Splits a large batch between rows, so that no later step copies all of it."""
    is_small = is_numeric_array(batch.values) and math.prod(batch.values.shape) <= _SMALL_ARRAY_VALUES
    if is_small or is_single_row(batch.values):
        yield batch
        return
    for start in range(0, batch.row_count, MAX_BATCH_ROWS):
        part = batch.rows(slice(start, start + MAX_BATCH_ROWS))
        yield from map(part.rows, _batch_slices(row_sizes(part)))


def row_sizes(batch: ColumnBatch) -> Indices:
    """The size of each row, added up over the main column and the extra ones."""
    total = np.zeros(batch.row_count, np.int64)
    for column in (batch.values, *batch.extra):
        if is_numeric_array(column):
            total += math.prod(column.shape[1:])
        elif is_arrow(column):
            total[: len(column)] += arrow_sizes(arrow_chunks(column))
        else:
            total[: len(column)] += np.fromiter(map(size_of, column), np.int64)
    return total


def _batch_slices(sizes: Indices) -> list[slice]:
    """Groups rows of these sizes into batches. Without its last row, each batch is smaller than `BATCH_TOKENS`."""
    batch_of_row = (sizes.cumsum() - sizes) // BATCH_TOKENS
    cuts = np.flatnonzero(np.diff(batch_of_row)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), None])]


def arrow_sizes(column: pa.ChunkedArray) -> Indices:
    """The size of each row, found without copying the rows."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return arrow_sizes(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
    if pa.types.is_struct(kind):
        return sum(map(arrow_sizes, column.flatten()), np.zeros(len(column), np.int64))
    if hasattr(kind, "value_field"):  # Any kind of list.
        lengths = _numbers(pc.list_value_length(column))
        if pa.types.is_primitive(kind.value_type):
            return lengths
        return row_sums(arrow_sizes(pc.list_flatten(column)), lengths)
    if kind in (pa.string_view(), pa.binary_view()):
        return np.concatenate([np.zeros(0, np.int64), *map(_view_lengths, column.chunks)])
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return _numbers(pc.binary_length(column))
    return np.ones(len(column), np.int64)


def row_sums(values: NDArray[Any], lengths: NDArray[Any]) -> Indices:
    """The sum of each row, where `values` holds rows of those `lengths` end to end."""
    so_far = np.append(0, values.cumsum())
    sums: Indices = np.diff(so_far[lengths.cumsum()], prepend=0)
    return sums


def _numbers(column: pa.ChunkedArray) -> Indices:
    return np.asarray(column.fill_null(0).to_numpy(), np.int64)


def _view_lengths(texts: pa.Array) -> Indices:
    """The lengths of a `string_view` array, the type in which Polars keeps text.

    pyarrow has no function for this. Each view is four int32 values, and the first is the length.
    """
    views = np.frombuffer(texts.buffers()[1] or b"", np.int32).reshape(-1, 4)
    return views[texts.offset : texts.offset + len(texts), 0].astype(np.int64)
