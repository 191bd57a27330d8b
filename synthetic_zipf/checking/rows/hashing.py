"""A polynomial hash of runs of tokens: the sum of (id + 1) * BASE ** (index + 1), modulo 2 ** 64."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.sources.documents.boundaries import Mask

Hashes = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15  # Odd, so that it has an inverse.
_INVERSE = pow(_BASE, -1, 1 << 64)
_KEPT_POWERS = 1 << 16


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

    def __len__(self) -> int:
        return len(self._corrections)

    def of_length(self, length: int) -> Hashes:
        """For each start, what `row_hashes` gives for the `length` tokens from there."""
        differences = self._sums[length:] - self._sums[:-length]
        return differences * self._corrections[: len(differences)]

    def at(self, starts: Ids, length: int) -> Hashes:
        """The same for some starts only. Their windows must fit."""
        return (self._sums[starts + length] - self._sums[starts]) * self._corrections[starts]


def _powers(base: int, count: int) -> Hashes:
    """base ** 1 to base ** count."""
    return _first_powers(base)[:count] if count <= _KEPT_POWERS else _computed_powers(base, count)


@cache
def _first_powers(base: int) -> Hashes:
    return _computed_powers(base, _KEPT_POWERS)


def _computed_powers(base: int, count: int) -> Hashes:
    return np.multiply.accumulate(np.full(count, base, np.uint64))
