"""Groups rows into batches by what they hold, so that long rows take bounded memory and short ones little time.

A row's size is its number of tokens or characters.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthetic_zipf.sampling.draws import Indices

T = TypeVar("T")

BATCH_TOKENS = 1 << 20
MAX_BATCH_ROWS = 1 << 10
_MOST_UNSEEN_ROWS = 1 << 8  # They may all turn out to be long.
_DEEPEST = 4  # A list of messages, one message, its list of parts, and one part.
_NUMBERS, _TEXTS = (int, float, np.number), (str, bytes)


def rows_to_fetch(expected_size: float) -> int:
    """How many rows to take at once where their sizes are known only afterwards."""
    return int(min(_MOST_UNSEEN_ROWS, max(1, BATCH_TOKENS // max(1, expected_size))))


def size_of(row: Any, depth: int = _DEEPEST) -> int:
    """The size of a text, a list, an array or a record of those."""
    if row is None or isinstance(row, _NUMBERS):
        return 1
    if isinstance(row, _TEXTS):
        return len(row)
    if isinstance(row, list | tuple):
        is_nested = depth and row and not isinstance(row[0], _NUMBERS)
        return sum(size_of(item, depth - 1) for item in row) if is_nested else len(row)
    if isinstance(row, Mapping) and depth:
        return sum(size_of(cell, depth - 1) for cell in row.values())
    return math.prod(getattr(row, "shape", ()))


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


def batch_slices(sizes: Indices) -> list[slice]:
    """Cuts rows of these sizes into batches. Each is under `BATCH_TOKENS` without its last row."""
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
        size_so_far = np.append(0, arrow_sizes(pc.list_flatten(column)).cumsum())
        sizes: Indices = np.diff(size_so_far[lengths.cumsum()], prepend=0)
        return sizes
    if kind in (pa.string_view(), pa.binary_view()):
        return np.concatenate([np.zeros(0, np.int64), *map(_view_lengths, column.chunks)])
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return _numbers(pc.binary_length(column))
    return np.ones(len(column), np.int64)


def _numbers(column: pa.ChunkedArray) -> Indices:
    return np.asarray(column.fill_null(0).to_numpy(), np.int64)


def _view_lengths(texts: pa.Array) -> Indices:
    """pyarrow has no function for this type, in which Polars keeps text. Each view is four int32s, the length first."""
    views = np.frombuffer(texts.buffers()[1] or b"", np.int32).reshape(-1, 4)
    return views[texts.offset : texts.offset + len(texts), 0].astype(np.int64)
