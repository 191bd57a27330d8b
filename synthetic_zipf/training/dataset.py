"""A source as a map-style torch dataset."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import RowNumbers, Source

_TORCH_TYPES = {"int8": "int64", "int32": "int64", "float64": "float32"}


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """One split, drawn on demand: it holds no rows, so any size starts at once and workers copy nothing.

    Integer columns are int64 tensors and text stays `str`. Each read is fresh: editing an item changes nothing else.
    """

    def __init__(self, source: Source, split: str = "train") -> None:
        self.source = as_source(source)
        self.split = split
        self._size = self.source.split_size(split)
        self._dtypes = {name: _TORCH_TYPES.get(c.dtype, c.dtype) for name, c in self.source.columns().items()}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """One row; or, for a slice or a sequence of row numbers, a batch with one tensor per column."""
        if isinstance(index, slice):
            return self._read(range(self._size)[index], self._dtypes)
        if isinstance(index, Sequence) or np.ndim(index):
            return self._read(self._from_start(index), self._dtypes)
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The batched read that `DataLoader` uses."""
        batch = self._read(self._from_start(indices), self._dtypes)
        return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]

    def column(self, name: str) -> Any:
        """One column of the whole split."""
        return self._read(range(self._size), {name: self._dtypes[name]})[name]

    def _from_start(self, indices: Any) -> list[int]:
        return [i + self._size if -self._size <= i < 0 else i for i in map(operator.index, indices)]

    def _read(self, indices: RowNumbers, dtypes: dict[str, str]) -> dict[str, Any]:
        arrays = self.source.arrays(self.split, indices, dtypes)
        return {name: a.tolist() if a.dtype == object else torch.from_numpy(a) for name, a in arrays.items()}
