"""A `Recall` with a curve. Each round corrects the curve, and takes one Newton step in the other parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from datasets.utils import tqdm
from scipy.optimize import minimize

from synthetic_zipf.entropy.windows import GRAMS, WINDOW
from synthetic_zipf.fitting.curve import CurveEstimate
from synthetic_zipf.fitting.twin import Profile, draw_twin, flat_figures, row_length
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.configs.recall import Recall

TOLERANCES = {
    "unigram_entropy_bits": 0.1,
    "bigram_entropy_bits": 0.1,
    **{f"repeated_share_{n}": 0.03 for n in GRAMS},
    "distance": 0.05,
}

_GAINS = (*[1] * 16, *[1 / 2] * 4, *[1 / 4] * 4)  # The last rounds take part of their step, which averages out chance.
_STEADY_TOKENS = 1 << 20  # Enough that chance moves no figure by much of its tolerance.
_SLOPE_TOKENS = 1 << 18
_MOST_SAMPLES = 12
_NUDGE = 0.05
_LONGEST_STEP = 0.2
_DAMPING = 2.0
_NEAR_ENOUGH = 0.8  # Gaps well under this are not worth an extreme parameter.

# The search moves in a unit cube, in which a step has a like effect everywhere. Each axis gives one parameter.
_AXES: dict[str, Callable[[float], float]] = {
    "coupling": lambda x: 0.99 * x,
    "transition_temp": lambda x: 0.1 * 200**x,
    "repeat": lambda x: 0.95 * x,
    "copy_len": lambda x: 1024**x,
    "lag_exponent": lambda x: 4 * x,
}
_START = np.array([0.5, 0.4, 0.2, 0.2, 0.125])
_PULL = np.array(
    [0, 0.3, 0, 0, 0.65]
)  # The figures hardly fix these two, so they stay near the start unless that costs.


def search(vocabulary: dict[str, Any], real: Profile, lengths: Indices) -> Recall:
    """The source whose samples are nearest to `real`. Gaps are in units of their tolerance."""
    wanted = {name: value for name, value in flat_figures(real.figures).items() if name in TOLERANCES}
    del wanted["unigram_entropy_bits"]  # That gap is the curve's to close.
    tokens = real.figures["tokens"]
    curve, seq_len = CurveEstimate(real.curve, tokens), row_length(lengths)

    def source_at(point: Floats) -> Recall:
        params: dict[str, Any] = {
            name: round(float(axis(x)), 3) for (name, axis), x in zip(_AXES.items(), point, strict=True)
        }
        return Recall(**vocabulary, **params, curve=curve.points(), seq_len=seq_len, min_lag=1, max_lag=WINDOW)

    def twins(point: Floats, lengths: Indices, enough_tokens: int, turn: int) -> list[Profile]:
        """Each round has seeds of its own, so that the search does not follow one sample's luck."""
        source, samples = source_at(point), min(_MOST_SAMPLES, max(1, enough_tokens // tokens))
        seeds = range(turn * _MOST_SAMPLES, turn * _MOST_SAMPLES + samples)
        return [Profile.of(draw_twin(source.replace(seed=100 * seed), lengths)) for seed in seeds]

    def gaps(profiles: list[Profile]) -> Floats:
        figures = [flat_figures(profile.figures) for profile in profiles]
        return np.array([(np.mean([f[name] for f in figures]) - wanted[name]) / TOLERANCES[name] for name in wanted])

    def slopes_at(point: Floats, turn: int) -> Floats:
        nudges, some_lengths = np.where(point > 0.5, -_NUDGE, _NUDGE), lengths[:: max(1, tokens // _SLOPE_TOKENS)]
        points = [point, *(point + np.diag(nudges))]
        here, *nudged = (gaps(twins(nearby, some_lengths, _SLOPE_TOKENS // 2, turn)) for nearby in points)
        slopes: Floats = (np.array(nudged) - here).T / nudges
        return slopes

    point, slopes = _START, slopes_at(_START, 0)
    for turn, gain in enumerate(tqdm(_GAINS, desc="Fitting", unit=" rounds", leave=False), start=1):
        profiles = twins(point, lengths, _STEADY_TOKENS, turn)
        point = point + gain * (_stepped(point, gaps(profiles), slopes) - point)
        curve.correct([profile.curve for profile in profiles], gain)
        if gain == 1:
            slopes = (slopes + slopes_at(point, turn)) / 2
    return source_at(point)


def _stepped(point: Floats, gaps: Floats, slopes: Floats) -> Floats:
    """The nearby point with the smallest gaps, if they change by `slopes`. The norm heeds the worst most."""

    def cost(target: Floats) -> float:
        step = target - point
        worst = np.linalg.norm([*(gaps + slopes @ step), _NEAR_ENOUGH], 6)
        return float(worst**2 + np.sum((_DAMPING * step) ** 2 + (_PULL * (target - _START)) ** 2))

    bounds = [(max(0, x - _LONGEST_STEP), min(1, x + _LONGEST_STEP)) for x in point]
    return np.asarray(minimize(cost, point, bounds=bounds).x)
