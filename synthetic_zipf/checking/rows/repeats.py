"""How often and how regularly documents come again, beside what chance would give."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids, distances_to_same
from synthetic_zipf.checking.rows.hashing import Hashes
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

_SHORTEST_STRETCH = 4  # Repeats in a shorter one may be twins by chance.
_EDGE = 1e-12  # Keeps shares away from 0 and 1, where a logarithm is infinite.


@dataclass(frozen=True)
class Repeats:
    """The documents of a run, in the order of their steps."""

    steps: Ids
    gaps: Ids
    """How many documents ago each one last came. It is 0 for a new one."""
    times_seen: Ids
    """For each distinct document, how often it came."""

    @classmethod
    def of(cls, hashes: Hashes, steps: Ids) -> "Repeats":
        by_step = np.argsort(steps, kind="stable")
        hashes, steps = hashes[by_step], steps[by_step]
        return cls(steps, distances_to_same(hashes), np.unique(hashes, return_counts=True)[1])

    @property
    def documents(self) -> int:
        return len(self.steps)

    @property
    def distinct(self) -> int:
        return len(self.times_seen)

    @property
    def count(self) -> int:
        """How many documents had come before."""
        return self.documents - self.distinct

    @property
    def first_step(self) -> int:
        """The step of the first repeat."""
        return int(self.steps[self._is_repeat.argmax()])

    @property
    def step_size(self) -> int:
        """The most documents in one step."""
        return int(np.bincount(self.steps).max())

    def new_after(self, step: int) -> int:
        """How many documents came for the first time after that step."""
        return int(np.count_nonzero(~self._is_repeat & (self.steps > step)))

    def exceed_chance(self, pool: float) -> bool:
        """Whether some stretch of the run has more repeats than drawing with replacement from `pool` could give."""
        seen = np.append(0, np.cumsum(self._is_repeat))
        expected = np.append(0, np.cumsum(np.minimum(self._distinct_before / pool, 1)))
        powers_of_two = (1 << power for power in range(self.documents.bit_length()))
        lengths = {self.documents, *(length for length in powers_of_two if length >= _SHORTEST_STRETCH)}
        # A stretch may begin at any document, and each beginning is one more chance of a false alarm.
        enough_nats = tolerances.CHANCE_NATS + math.log(self.documents)
        for length in lengths:
            share = (seen[length:] - seen[:-length]) / length
            chance = (expected[length:] - expected[:-length]) / length
            if length * _excess_nats(share, chance).max() > enough_nats:
                return True
        return False

    def look_like_epochs(self) -> bool:
        """Whether the repeats look like a second epoch over a subset: once they begin, hardly any document is new."""
        step_size = self.step_size
        is_several_steps = self.first_step > self.steps[0] and self.distinct > tolerances.MIN_EPOCH_STEPS * step_size
        # A loader that drops its last batch leaves fewer than one step's documents for a later epoch.
        return bool(is_several_steps and self.new_after(self.first_step) < step_size)

    def look_like_replacement(self) -> bool:
        """Whether the repeats look like sampling with replacement from a subset, of the size that fits best."""
        pool = max(self.distinct, self._distinct_before.sum() / self.count)
        mean_times = self.documents / pool
        # Chance favours no gap over another.
        chance_of_commonest_gap = self.documents * _poisson_at_least(self._at_commonest_gap, mean_times)
        is_too_regular = chance_of_commonest_gap < math.exp(-tolerances.CHANCE_NATS)
        # Chance brings some documents more often than the rest. That it brings none has a probability of exp(-this).
        expected_above_most = pool * _poisson_at_least(int(self.times_seen.max()) + 1, mean_times)
        is_too_even = expected_above_most > tolerances.CHANCE_NATS
        return not (is_too_regular or is_too_even or self.exceed_chance(tolerances.POOL_SHARE * pool))

    def look_like_one_replay(self) -> bool:
        """Whether the repeats are one stretch of documents, which came a second time in the same order."""
        none_came_thrice = self.times_seen.max() == 2
        return bool(none_came_thrice and self.keep_their_order())

    def keep_their_order(self) -> bool:
        """Whether the documents that came again did so in the same order as before."""
        return self._at_commonest_gap > tolerances.NEARLY_ALL * self.count

    @property
    def _is_repeat(self) -> Mask:
        return self.gaps > 0

    @property
    def _distinct_before(self) -> Floats:
        """How many distinct documents came before each one."""
        return np.append(0.0, np.cumsum(~self._is_repeat)[:-1])

    @property
    def _at_commonest_gap(self) -> int:
        return int(np.bincount(self.gaps[self._is_repeat]).max())


def _excess_nats(share: Floats, chance: Floats) -> Floats:
    """By Chernoff's bound, n draws at `chance` reach `share` with a probability below exp(-n * this)."""
    share, chance = share.clip(_EDGE, 1 - _EDGE), chance.clip(_EDGE, 1 - _EDGE)
    divergence = share * np.log(share / chance) + (1 - share) * np.log((1 - share) / (1 - chance))
    return np.where(share > chance, divergence, 0)


def _poisson_at_least(count: int, mean: float) -> float:
    """The probability that a Poisson variable is `count` or more."""
    arguments = torch.tensor([count, mean], dtype=torch.float64, device="cpu")
    return float(torch.special.gammainc(*arguments))
