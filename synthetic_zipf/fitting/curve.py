"""Finds the `curve` whose samples have a corpus's sorted frequencies."""

import numpy as np

from synthetic_zipf.sampling.draws import Floats

_POINTS = 28  # Evenly spaced in log rank. With two more for the tail, a curve has at most 30.
_GAIN = 0.7  # The share of each correction that is applied. All of it would overshoot, since neighbours move together.
_MAX_DROP_EXPONENT = 40  # The steepest power law from the corpus's last rank to twice that rank.
_MAX_TAIL_EXPONENT = 4  # The steepest power law beyond that.
_MAX_CORRECTION = 2  # One round counts a point as at most this many times too low.
_SINGLETON_COUNT = 1.5  # A count below this is 1. Counts are recovered from shares, so they are not exact.


class CurveEstimate:
    """A rank-frequency curve that is corrected round by round.

    It starts as the corpus's own curve. Samples drawn from that are too steep, because sampling noise and copied
    phrases make the counts more unequal.
    """

    def __init__(self, real: Floats, tokens: int) -> None:
        self._ranks = np.unique(np.geomspace(1, len(real), _POINTS).round().astype(np.int64))
        self._weights = real[self._ranks - 1]
        self._real_masses = self._masses(real)
        # The Good-Turing estimate: the ids that never occur have about the total share of those that occur once.
        unseen_share = (1 + np.count_nonzero(real * tokens < _SINGLETON_COUNT)) / tokens
        self._tail_steepness = len(real) * real[-1] / unseen_share

    def points(self) -> list[tuple[int, float]]:
        """The curve as (rank, weight) pairs.

        The last two points are beyond the corpus's last rank. The slope between them is kept gentle, because the source
        extends it over all the remaining ids.
        """
        exponent = 1 + self._tail_steepness
        drops = 2 ** np.cumsum([min(exponent, _MAX_DROP_EXPONENT), min(exponent, _MAX_TAIL_EXPONENT)])
        ranks = np.append(self._ranks, self._ranks[-1] * np.array([2, 4]))
        weights = np.append(self._weights, self._weights[-1] / drops)
        return [(int(rank), float(f"{weight / weights[0]:.3g}")) for rank, weight in zip(ranks, weights, strict=True)]

    def correct(self, drawn: list[Floats], gain: float = 1) -> None:
        """Moves the estimate towards the corpus. `drawn` holds the curves of samples drawn from the current estimate.

        Each point is scaled by the ratio of the corpus's mass to the samples' mass near its rank.
        """
        masses = np.mean([self._masses(shares) for shares in drawn], axis=0)
        ratios = self._real_masses / np.maximum(masses, self._real_masses / _MAX_CORRECTION)
        self._weights = np.minimum.accumulate(self._weights * ratios ** (_GAIN * gain))
        self._tail_steepness *= (np.mean([len(shares) for shares in drawn]) / self._ranks[-1]) ** gain

    def _masses(self, shares: Floats) -> Floats:
        """The probability mass near each point. Each rank's share is divided between the two points around it."""
        size = len(self._ranks)
        place = np.interp(np.log(np.arange(1, len(shares) + 1)), np.log(self._ranks), np.arange(size))
        below, upper_part = place.astype(np.int64), shares * (place % 1)
        masses = np.bincount(below, shares - upper_part, size) + np.bincount(below + 1, upper_part, size)[:size]
        return masses.astype(np.float64)
