"""A `Recall` with a curve. Each round corrects the curve, and takes one Newton step in the other parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from datasets.utils import tqdm
from scipy.optimize import minimize

from synthetic_zipf.entropy.windows import GRAMS, WINDOW
from synthetic_zipf.fitting.curve import CurveEstimate
from synthetic_zipf.fitting.twin import Profile, curve_distance, draw_twin, flat_figures
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.recall import Recall

TOLERANCES = {
    "unigram_entropy_bits": 0.1,
    "bigram_entropy_bits": 0.1,
    **{f"repeated_share_{n}": 0.03 for n in GRAMS},
    "distance": 0.05,
}

_ROUNDS = 16
_STEADY_TOKENS = 1 << 20  # Enough that chance moves no figure by much of its tolerance.
_SLOPE_TOKENS = 1 << 18
_MOST_SAMPLES = 12
_NUDGE = 0.05
_LONGEST_STEP = 0.2
_DAMPING = 2.0

# The search moves in a unit cube, in which a step has a like effect everywhere. Each axis gives one parameter.
_AXES: dict[str, Callable[[float], float]] = {
    "coupling": lambda x: 0.99 * x,
    "transition_temp": lambda x: 0.1 * 40**x,
    "repeat": lambda x: 0.95 * x,
    "copy_len": lambda x: 256**x,
    "lag_exponent": lambda x: 2.5 * x,
}
_START = np.array([0.5, 0.55, 0.2, 0.25, 0.2])
_PULL = np.array(
    [0, 0.4, 0, 0, 0.8]
)  # The figures hardly fix these two, so they stay near the start unless that costs.


def search(vocabulary: dict[str, Any], real: Profile, lengths: Indices) -> Recall:
    """The source, of those tried, whose worst figure is best. Gaps are in units of their tolerance."""
    wanted = {name: value for name, value in flat_figures(real.figures).items() if name in TOLERANCES}
    tokens = real.figures["tokens"]
    curve = CurveEstimate(real.curve, tokens)

    def source_at(point: Floats) -> Recall:
        params: dict[str, Any] = {
            name: round(float(axis(x)), 3) for (name, axis), x in zip(_AXES.items(), point, strict=True)
        }
        return Recall(**vocabulary, **params, curve=curve.points(), seq_len=WINDOW, min_lag=1, max_lag=WINDOW)

    def twins(point: Floats, lengths: Indices, enough_tokens: int) -> list[Profile]:
        samples = range(min(_MOST_SAMPLES, max(1, enough_tokens // tokens)))
        return [Profile.of(draw_twin(source_at(point).replace(seed=100 * n), lengths)) for n in samples]

    def gaps(profiles: list[Profile]) -> Floats:
        figures = [flat_figures(profile.figures) for profile in profiles]
        return np.array([(np.mean([f[name] for f in figures]) - wanted[name]) / TOLERANCES[name] for name in wanted])

    some_lengths = lengths[:: max(1, tokens // _SLOPE_TOKENS)]
    point, tried = _START, []
    for _ in tqdm(range(_ROUNDS), desc="Fitting", unit=" rounds", leave=False):
        profiles = twins(point, lengths, _STEADY_TOKENS)
        distance = np.mean([curve_distance(profile.curve, real.curve) for profile in profiles])
        tried.append((max(*abs(gaps(profiles)), distance / TOLERANCES["distance"]), source_at(point)))

        nudges = np.where(point > 0.5, -_NUDGE, _NUDGE)
        here, *nudged = (
            gaps(twins(nearby, some_lengths, _SLOPE_TOKENS // 4)) for nearby in [point, *(point + np.diag(nudges))]
        )
        slopes = (np.array(nudged) - here).T / nudges
        point = _stepped(point, gaps(profiles)[1:], slopes[1:])  # The first gap is the curve's to close.
        curve.correct([profile.curve for profile in profiles])
    return min(tried, key=lambda trial: trial[0])[1]


def _stepped(point: Floats, gaps: Floats, slopes: Floats) -> Floats:
    """The nearby point with the smallest gaps, if they change by `slopes`. The norm heeds the worst most."""

    def cost(target: Floats) -> float:
        step = target - point
        return float(
            np.linalg.norm(gaps + slopes @ step, 6) ** 2
            + np.sum((_DAMPING * step) ** 2 + (_PULL * (target - _START)) ** 2)
        )

    bounds = [(max(0, x - _LONGEST_STEP), min(1, x + _LONGEST_STEP)) for x in point]
    return np.asarray(minimize(cost, point, bounds=bounds).x)
