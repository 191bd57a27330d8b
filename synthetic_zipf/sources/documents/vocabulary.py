"""Which ids a source draws, and how often."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.parameters.curve import Points
from synthetic_zipf.sampling.draws import Categorical, Floats, Ranks, zipf_weights


class Vocabulary:
    """The ids that a source may draw, in ascending order. An id's rank is its index here, counted from 0."""

    def __init__(self, ids: NDArray[Any]) -> None:
        self.ids: Ranks = ids.astype(np.int32)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    def ranks_of(self, ids: NDArray[Any]) -> Ranks:
        """The rank of each id, and -1 for any that is not usable."""
        ranks: Ranks = self._rank_table.take(np.add(ids, 1, dtype=np.int64, casting="unsafe"), mode="clip")
        return ranks

    def first(self, count: int | None) -> "Vocabulary":
        """The first `count` ids, or all of them."""
        return self if count is None else _first(self, count)

    @cached_property
    def _rank_table(self) -> Ranks:
        # Indexed by id + 1. Ids that are out of range are clipped to the extra cell at either end.
        table = np.full(self.ids[-1] + 3, -1, np.int32)
        table[self.ids + 1] = np.arange(len(self))
        return table


@lru_cache(maxsize=8)
def _first(vocabulary: Vocabulary, count: int) -> Vocabulary:
    return Vocabulary(vocabulary.ids[:count])


@lru_cache(maxsize=8)
def id_range(size: int, lowest: int, excluded: tuple[int, ...]) -> Vocabulary:
    usable = np.arange(size) >= lowest
    usable[list(excluded)] = False
    return Vocabulary(np.flatnonzero(usable))


@dataclass(frozen=True)
class Frequencies:
    """The weights of `count` ranks: the curve if there is one, else the power law. Tables are cached by this key."""

    count: int
    exponent: float
    offset: float
    curve: Points | None

    def weights(self) -> Floats:
        if self.curve is None:
            return zipf_weights(self.count, self.exponent, self.offset)
        logs = curve_log_weights(self.curve, np.arange(1, self.count + 1))
        weights: Floats = np.exp(logs - logs[0])
        return weights


@lru_cache(maxsize=4)
def zipf_law(frequencies: Frequencies) -> Categorical:
    return Categorical(frequencies.weights())


def curve_log_weights(curve: Points, ranks: NDArray[Any]) -> Floats:
    """Interpolates the curve linearly on log-log axes, and extends its first and last segments beyond the points."""
    x, y = np.log(curve).T
    at = np.log(ranks)
    line = x[1:-1].searchsorted(at)
    logs: Floats = y[line] + (np.diff(y) / np.diff(x))[line] * (at - x[line])
    return logs
