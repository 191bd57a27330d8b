"""A source as a map-style torch dataset."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Indices, Streams
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.reader import Reader, Rows, checked_rows

_TORCH_TYPES = {"int8": "int64", "int32": "int64", "float64": "float32"}


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """One split, drawn on demand: it holds no rows, so any size starts at once and workers copy nothing.

    Integer columns are int64 tensors and text stays `str`. Each read is fresh: editing an item changes nothing else.

    >>> dataset = sz.training.TorchDataset(sz.Markov(seq_len=64), "validation")
    >>> len(dataset), dataset[0]["input_ids"].shape
    (1000, torch.Size([64]))
    """

    def __init__(self, source: Source, split: str = "train") -> None:
        self.source = as_source(source)
        self.split = split
        self._size = self.source.split_size(split)
        self._streams = Streams(self.source.seed, split)
        self._dtypes = {name: _TORCH_TYPES.get(c.dtype, c.dtype) for name, c in self.source.columns().items()}
        self._reader.read(self._streams, range(0))  # Loads the kernels once, for every worker that is forked later.

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """One row; or, for a slice or a sequence of row numbers, a batch with one tensor per column."""
        is_batch = type(index) is not int and (isinstance(index, slice | Sequence) or np.ndim(index) > 0)
        if not is_batch:
            row = self._row_number(index)
            arrays = self._read(checked_rows(range(row, row + 1), self.split, self._size))
            return {name: a[0] if a.dtype == object else torch.from_numpy(a[0, ...]) for name, a in arrays.items()}
        return _tensors(self._read(range(self._size)[index] if isinstance(index, slice) else self._row_numbers(index)))

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The batched read that `DataLoader` uses."""
        batch = _tensors(self._read(self._row_numbers(indices)))
        return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]

    def column(self, name: str) -> Any:
        """One column of the whole split."""
        return _tensors(self.source.arrays(self.split, range(self._size), {name: self._dtypes[name]}))[name]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    @cached_property
    def _reader(self) -> Reader:
        return self.source.reader(self._dtypes)

    def _row_number(self, index: Any) -> int:
        row = operator.index(index)
        return row + self._size if -self._size <= row < 0 else row

    def _row_numbers(self, indices: Any) -> range | Indices:
        rows = integer_array(indices, "indices")
        if rows.dtype.kind == "i" and rows.min(initial=0) < 0:
            rows = np.where((rows < 0) & (rows >= -self._size), rows.astype(np.int64) + self._size, rows)
        return checked_rows(rows, self.split, self._size)

    def _read(self, rows: range | Indices) -> Rows:
        return self._reader.read(self._streams, rows)


def _tensors(arrays: Rows) -> dict[str, Any]:
    return {name: a.tolist() if a.dtype == object else torch.from_numpy(a) for name, a in arrays.items()}
