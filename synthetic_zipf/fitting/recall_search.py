"""Fits a `Recall` source with a frequency curve.

Each round draws samples, corrects the curve, and takes one damped Newton step in the other parameters. A *gap* is a
synthetic figure minus the real one, in units of that figure's tolerance.
"""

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

# The share of its step that each round takes. The last rounds take less, which averages out the sampling noise.
_GAINS = (*[1] * 16, *[1 / 2] * 4, *[1 / 4] * 4)
_ROUND_TOKENS = 1 << 20  # With this many in a round, the sampling noise is small beside the tolerances.
_SLOPE_TOKENS = 1 << 18  # Slopes need less precision, so they are estimated on fewer.
_MAX_SAMPLES = 12  # For a small corpus, a round averages up to this many samples of the corpus's size.
_SEED_SPACING = 100  # `draw_twin` uses several consecutive seeds, so each sample's seed is this far from the next.
_DIFFERENCE_STEP = 0.05  # The step of the finite differences that give the slopes.
_MAX_STEP = 0.2  # Along each axis, in one round.
_DAMPING = 2.0  # The penalty on the size of a step.
_ACCEPTABLE_GAP = 0.8  # Gaps well below this add almost no cost, so no parameter goes to an extreme to close them.
_NORM_ORDER = 6  # A high order makes the largest gap count most.

# The search moves in a unit cube. Each axis maps to one parameter, scaled so that equal steps have similar effects.
_AXES: dict[str, Callable[[float], float]] = {
    "coupling": lambda x: 0.99 * x,
    "transition_temp": lambda x: 0.1 * 200**x,
    "repeat": lambda x: 0.95 * x,
    "copy_len": lambda x: 1024**x,
    "lag_exponent": lambda x: 4 * x,
}
_START = np.array([0.5, 0.4, 0.2, 0.2, 0.125])
_MIDDLE = 0.5  # Of each axis.
# The figures say little about `transition_temp` and `lag_exponent`, so a penalty keeps those two near their start.
_PULL_TO_START = np.array([0, 0.3, 0, 0, 0.65])


def search(vocabulary: dict[str, Any], real: Profile, lengths: Indices) -> Recall:
    """The source whose samples, in documents of these `lengths`, are closest to `real`."""
    wanted = {name: value for name, value in flat_figures(real.figures).items() if name in TOLERANCES}
    del wanted["unigram_entropy_bits"]  # Correcting the curve closes this gap.
    tokens = real.figures["tokens"]
    curve, seq_len = CurveEstimate(real.curve, tokens), row_length(lengths)

    def source_at(point: Floats) -> Recall:
        params: dict[str, Any] = {
            name: round(float(axis(x)), 3) for (name, axis), x in zip(_AXES.items(), point, strict=True)
        }
        return Recall(**vocabulary, **params, curve=curve.points(), seq_len=seq_len, min_lag=1, max_lag=WINDOW)

    def draw_profiles(point: Floats, lengths: Indices, enough_tokens: int, round_number: int) -> list[Profile]:
        """Samples at `point`. Each round uses new seeds, so that the search does not overfit one sample's noise."""
        source, samples = source_at(point), min(_MAX_SAMPLES, max(1, enough_tokens // tokens))
        seeds = range(round_number * _MAX_SAMPLES, round_number * _MAX_SAMPLES + samples)
        return [Profile.of(draw_twin(source.replace(seed=_SEED_SPACING * seed), lengths)) for seed in seeds]

    def gaps(profiles: list[Profile]) -> Floats:
        figures = [flat_figures(profile.figures) for profile in profiles]
        return np.array([(np.mean([f[name] for f in figures]) - wanted[name]) / TOLERANCES[name] for name in wanted])

    def slopes_at(point: Floats, round_number: int) -> Floats:
        """The Jacobian of the gaps, by finite differences. Each step is towards the middle, to stay in the cube."""
        steps = np.where(point > _MIDDLE, -_DIFFERENCE_STEP, _DIFFERENCE_STEP)
        some_lengths = lengths[:: max(1, tokens // _SLOPE_TOKENS)]
        points = [point, *(point + np.diag(steps))]
        here, *stepped = (
            gaps(draw_profiles(nearby, some_lengths, _SLOPE_TOKENS // 2, round_number)) for nearby in points
        )
        slopes: Floats = (np.array(stepped) - here).T / steps
        return slopes

    point, slopes = _START, slopes_at(_START, 0)
    for round_number, gain in enumerate(tqdm(_GAINS, desc="Fitting", unit=" rounds", leave=False), start=1):
        profiles = draw_profiles(point, lengths, _ROUND_TOKENS, round_number)
        point = point + gain * (_newton_step(point, gaps(profiles), slopes) - point)
        curve.correct([profile.curve for profile in profiles], gain)
        if gain == 1:
            slopes = (slopes + slopes_at(point, round_number)) / 2
    return source_at(point)


def _newton_step(point: Floats, gaps: Floats, slopes: Floats) -> Floats:
    """The nearby point with the smallest gaps, assuming that they change linearly by `slopes`."""

    def cost(target: Floats) -> float:
        step = target - point
        worst = np.linalg.norm([*(gaps + slopes @ step), _ACCEPTABLE_GAP], _NORM_ORDER)
        return float(worst**2 + np.sum((_DAMPING * step) ** 2 + (_PULL_TO_START * (target - _START)) ** 2))

    bounds = [(max(0, x - _MAX_STEP), min(1, x + _MAX_STEP)) for x in point]
    return np.asarray(minimize(cost, point, bounds=bounds).x)
