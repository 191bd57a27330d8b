"""Finds the `curve` whose samples have a corpus's sorted frequencies."""

import numpy as np

from synthetic_zipf.sampling.draws import Floats

_POINTS = 28
_GAIN = 0.7  # A full correction overshoots, since each point moves its neighbours too.
_STEEPEST_DROP = 40
_STEEPEST_TAIL = 4


class CurveEstimate:
    """Starts as the corpus's own curve. That is too steep, since chance and copies spread a sample's counts further."""

    def __init__(self, real: Floats, tokens: int) -> None:
        self._ranks = np.unique(np.geomspace(1, len(real), _POINTS).round().astype(np.int64))
        self._weights = real[self._ranks - 1]
        self._real_masses = self._masses(real)
        # The ids that the corpus lacks begin with the share of those that it has once, as Good and Turing estimate it.
        unseen_share = (1 + np.count_nonzero(real * tokens < 1.5)) / tokens
        self._tail_steepness = len(real) * real[-1] / unseen_share

    def points(self) -> list[tuple[int, float]]:
        """Two points lie past the corpus's last rank. The slope between them is gentle, since it goes on for ever."""
        exponent = 1 + self._tail_steepness
        drops = 2 ** np.cumsum([min(exponent, _STEEPEST_DROP), min(exponent, _STEEPEST_TAIL)])
        ranks = np.append(self._ranks, self._ranks[-1] * np.array([2, 4]))
        weights = np.append(self._weights, self._weights[-1] / drops)
        return [(int(rank), float(f"{weight / weights[0]:.3g}")) for rank, weight in zip(ranks, weights, strict=True)]

    def correct(self, drawn: list[Floats], gain: float = 1) -> None:
        """Scales each point by how far the curves `drawn` from this estimate are from the corpus's, around its rank."""
        masses = np.mean([self._masses(shares) for shares in drawn], axis=0)
        ratios = self._real_masses / np.maximum(masses, self._real_masses / 2)
        self._weights = np.minimum.accumulate(self._weights * ratios ** (_GAIN * gain))
        self._tail_steepness *= (np.mean([len(shares) for shares in drawn]) / self._ranks[-1]) ** gain

    def _masses(self, shares: Floats) -> Floats:
        """Divides each rank's share between the points on either side of it."""
        size = len(self._ranks)
        place = np.interp(np.log(np.arange(1, len(shares) + 1)), np.log(self._ranks), np.arange(size))
        below, upper_part = place.astype(np.int64), shares * (place % 1)
        masses = np.bincount(below, shares - upper_part, size) + np.bincount(below + 1, upper_part, size)[:size]
        return masses.astype(np.float64)
