"""A polynomial hash of runs of tokens: the sum of (id + 1) * BASE ** (index + 1), modulo 2 ** 64."""

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.sources.documents.boundaries import Mask

Hashes = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15  # Odd, so that it has an inverse.
_INVERSE = pow(_BASE, -1, 1 << 64)


def row_hashes(ids: Ids, where: Mask | bool = True) -> Hashes:
    """The hash of each row's tokens at `where`."""
    terms = (ids.astype(np.uint64) + 1) * where * _powers(_BASE, ids.shape[1])
    hashes: Hashes = terms.sum(axis=1)
    return hashes


def scrambled(hashes: Hashes) -> Hashes:
    """Hashes that may be summed. A sum of plain ones would not change if two rows swapped a token. 0 stays 0."""
    mixed: Hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(_BASE)
    return mixed ^ (mixed >> np.uint64(32))


class WindowHashes:
    """The hashes of all the windows of a sequence, from its running sums."""

    def __init__(self, tokens: Ids) -> None:
        terms = (tokens.astype(np.uint64) + 1) * _powers(_BASE, len(tokens))
        self._sums = np.zeros(len(tokens) + 1, np.uint64)
        np.cumsum(terms, out=self._sums[1:])
        # The terms of a window that starts at s are BASE ** s times too large.
        self._corrections = _powers(_INVERSE, len(tokens)) * np.uint64(_BASE)

    def of_length(self, length: int) -> Hashes:
        """For each start, what `row_hashes` gives for the `length` tokens from there."""
        differences = self._sums[length:] - self._sums[:-length]
        return differences * self._corrections[: len(differences)]


def _powers(base: int, count: int) -> Hashes:
    """base ** 1 to base ** count."""
    return np.multiply.accumulate(np.full(count, base, np.uint64))
