"""Draws any rows of a source, one block at a time, directly into the arrays that are returned."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.threads import run_each, thread_count
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Indices, Streams

BLOCK_TOKENS = 1 << 16
THREADS_FROM_TOKENS = 1 << 19
"""A request for fewer tokens than this runs on one thread."""

_OBJECT_TYPES = ("string", "messages", "contents")
"""The column types that NumPy holds as Python objects."""

Rows = dict[str, NDArray[Any]]
RowNumbers = range | Sequence[int] | NDArray[Any]
Sampler = Callable[[Streams, Indices, Rows], None]
"""Draws one block of rows into the given arrays. It computes only the columns that it is given."""


class Reader:
    """Reads chosen columns of a source, for any seed and split. Reuse one to avoid the set-up cost of each read."""

    def __init__(self, sampler: Sampler, row_tokens: int, shapes: Mapping[str, tuple[tuple[int, ...], str]]) -> None:
        """`shapes` holds each column's shape in one row, and its type."""
        self._sampler = sampler
        self._row_tokens = row_tokens
        self._block_rows = max(1, BLOCK_TOKENS // row_tokens)
        self._columns = [(n, shape, np.dtype(object if t in _OBJECT_TYPES else t)) for n, (shape, t) in shapes.items()]

    def read(self, streams: Streams, indices: range | Indices) -> Rows:
        count, step = len(indices), self._block_rows
        result = {name: np.empty((count, *shape), dtype) for name, shape, dtype in self._columns}
        if count <= step:
            self._sampler(streams, _as_array(indices), result)
            return result

        def fill(start: int) -> None:
            block = slice(start, start + step)
            self._sampler(streams, _as_array(indices[block]), {name: array[block] for name, array in result.items()})

        run_each(fill, range(0, count, step), threads_for(count * self._row_tokens))
        return result


def threads_for(tokens: int) -> int:
    return thread_count() if tokens >= THREADS_FROM_TOKENS else 1


def checked_rows(indices: RowNumbers, split: str, size: int) -> range | Indices:
    """Converts `indices` for `Reader.read`. Raises `IndexError` for a row outside the split."""
    if isinstance(indices, range):
        checked: range | Indices = indices
        ends = [indices[0], indices[-1]] if indices else []
    else:
        array = integer_array(indices, "indices")
        if array.ndim != 1 or array.dtype == np.bool_:
            raise ValueError("indices must be a range or a flat sequence of row numbers, such as [7] or range(8).")
        checked = array.astype(np.int64)
        ends = [array[array.argmin()], array[array.argmax()]] if array.size else []
    for index in ends:
        if not 0 <= index < size:
            raise IndexError(f"Row {index} is out of range: {split} has rows 0 to {size - 1}.")
    return checked


def _as_array(indices: range | Indices) -> Indices:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices
