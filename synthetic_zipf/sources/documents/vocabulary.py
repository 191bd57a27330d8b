"""Which ids a source draws, and how often."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.parameters.curve import Points
from synthetic_zipf.sampling.draws import Categorical, Floats, Ranks, zipf_weights


class Vocabulary:
    """The usable ids in ascending order. Ranks count from 0 here."""

    def __init__(self, ids: NDArray[Any]) -> None:
        self.ids: Ranks = ids.astype(np.int32)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    def ranks_of(self, ids: NDArray[Any]) -> Ranks:
        """The rank of each id, and -1 for any that is not usable."""
        ranks: Ranks = self._rank_table.take(np.add(ids, 1, dtype=np.int64, casting="unsafe"), mode="clip")
        return ranks

    @cached_property
    def _rank_table(self) -> Ranks:
        table = np.full(self.ids[-1] + 3, -1, np.int32)  # One spare cell at each end takes the ids outside.
        table[self.ids + 1] = np.arange(len(self))
        return table


@lru_cache(maxsize=8)
def id_range(size: int, lowest: int, excluded: tuple[int, ...]) -> Vocabulary:
    usable = np.arange(size) >= lowest
    usable[list(excluded)] = False
    return Vocabulary(np.flatnonzero(usable))


@dataclass(frozen=True)
class Frequencies:
    """A law over `count` ranks: the curve if there is one, else the power law. It is the key to cached tables."""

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
    """Straight lines through the points on log axes. The first and the last go on beyond them."""
    x, y = np.log(curve).T
    at = np.log(ranks)
    line = x[1:-1].searchsorted(at)
    logs: Floats = y[line] + (np.diff(y) / np.diff(x))[line] * (at - x[line])
    return logs
