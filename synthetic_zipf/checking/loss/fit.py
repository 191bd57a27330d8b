"""Explains a gradient as that of a cross-entropy.

At one position's logits, the gradient of a cross-entropy with weight w is w * (softmax - one-hot target). A z-loss
adds a multiple of the softmax, and label smoothing a multiple of the uniform law. So

    gradient = a * softmax - b * target - c * uniform

and least squares finds a, b and c. The same holds at any layer below the logits, once the three parts have been
passed back to that layer.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

_TINY = 1e-300  # Avoids 0 / 0.
_RIDGE = 1e-10  # Makes c zero where the uniform law cannot be told from the softmax.


@dataclass(frozen=True)
class LossReading:
    """What one batch's loss did at each position. The arrays are (rows, positions)."""

    scored: Mask
    """Where there is a target. A z-loss alone has a gradient, but no target."""
    fits_well: Mask
    """Where a cross-entropy on that target explains the gradient."""
    targets: Ids
    weights: Floats
    """The weight of the target. Under label smoothing, that is less than the position's whole weight."""
    total_weight: float
    """The sum of the whole weights, which is 1 for a mean."""
    total_error: float
    """The relative error of `total_weight`. It is infinite if the loss is more than a cross-entropy of the logits."""
    rounding: float
    """The epsilon of the numbers that were read."""
    is_cross_entropy: bool
    loss_nats: float | None = None
    """The mean loss on the targets, if the logits were seen."""

    @property
    def tokens(self) -> int:
        return int(self.scored.sum())

    @property
    def weight_spread(self) -> float:
        """The range of the scored tokens' weights, as a share of their mean."""
        weights = self.weights[self.scored]
        return float(np.ptp(weights) / abs(weights.mean())) if self.tokens else 0.0

    @property
    def has_even_weights(self) -> bool:
        return self.is_cross_entropy and self.weight_spread < tolerances.MAX_WEIGHT_SPREAD


class Candidate(NamedTuple):
    """A possible target for each position."""

    ids: Ids
    one_hot: Floats


class _Solution(NamedTuple):
    """The best a, b and c at each position, for given targets."""

    targets: Ids
    a: Floats
    b: Floats
    c: Floats
    residual: Floats
    """The length of what is left unexplained."""
    misfit: Floats
    """The residual, as a share of what the target alone leaves unexplained."""
    unevenness: Floats
    """How far the softmax is from uniform, between 0 and 1."""


def fit_gradient(
    gradient: Floats,
    softmax: Floats,
    uniform: Floats,
    candidates: list[Candidate],
    *,
    has_gradient: Mask,
    rounding: float,
    is_complete: bool,
) -> LossReading:
    """The first three arrays, and each candidate's `one_hot`, are (rows, positions, components).

    `is_complete` is false if the loss may also score positions that these arrays leave out.
    """
    with np.errstate(all="ignore"):  # A gradient may hold NaN.
        best = _solve(gradient, softmax, uniform, candidates[0])
        if not (best.misfit[has_gradient] < _exact_misfit(rounding)).all():
            others = [_solve(gradient, softmax, uniform, candidate) for candidate in candidates[1:]]
            best = _best_at_each_position([best, *others])
        has_no_target = abs(best.b) < tolerances.MIN_TARGET_SHARE * abs(best.a)
        scored = has_gradient & ~(has_no_target & (best.misfit < tolerances.MAX_MISFIT_WITHOUT_TARGET))
        total_weight = float((best.b + best.c)[scored].sum())
        is_sound = bool(np.isfinite(total_weight) and total_weight > 0)
        is_exact = is_sound and is_complete and _is_exact(best, has_gradient, scored, rounding)
        return LossReading(
            scored=scored,
            fits_well=scored & (best.misfit < tolerances.MAX_MISFIT),
            targets=best.targets,
            weights=np.nan_to_num(best.b),
            total_weight=total_weight if is_sound else 0.0,
            total_error=rounding + _noise_in_sum(best.c[scored]) / total_weight if is_exact else np.inf,
            rounding=rounding,
            is_cross_entropy=is_sound and bool(np.median(best.misfit[scored]) < tolerances.MAX_MISFIT),
        )


def _best_at_each_position(solutions: list[_Solution]) -> _Solution:
    """The first solution that is about as good as any, so that rounding does not choose among equal ones."""
    residuals = np.nan_to_num([solution.residual for solution in solutions], nan=np.inf)
    is_good = residuals <= tolerances.EQUAL_FIT_FACTOR * residuals.min(axis=0)
    choice = is_good.argmax(axis=0)
    return _Solution(*(np.choose(choice, options) for options in zip(*solutions, strict=True)))


def _is_exact(best: _Solution, has_gradient: Mask, scored: Mask, rounding: float) -> bool:
    """Whether the fit leaves only rounding, and label smoothing can be told from a smaller weight."""
    leaves_only_rounding = np.median(best.misfit[has_gradient]) < _exact_misfit(rounding)
    return bool(leaves_only_rounding and np.median(best.unevenness[scored]) > tolerances.MIN_SOFTMAX_UNEVENNESS)


def _exact_misfit(rounding: float) -> float:
    return tolerances.EXACT_MISFIT + tolerances.EXACT_MISFIT_ROUNDINGS * rounding


def _noise_in_sum(values: Floats) -> float:
    return float(tolerances.STANDARD_ERRORS * values.std() * np.sqrt(len(values)))


def _solve(gradient: Floats, softmax: Floats, uniform: Floats, candidate: Candidate) -> _Solution:
    """Least squares by Gram-Schmidt: takes out the target's direction, then the softmax's, and solves backwards."""
    target = candidate.one_hot
    gradient_rest, softmax_rest, uniform_rest = (_without(part, target) for part in (gradient, softmax, uniform))
    only_uniform = _without(uniform_rest, softmax_rest)

    uniform_size = _dot(uniform_rest, uniform_rest)
    c = -_dot(gradient_rest, only_uniform) / (_dot(only_uniform, only_uniform) + _RIDGE * uniform_size + _TINY)
    without_uniform = _minus(gradient_rest, -c, uniform_rest)
    a = _coefficient(without_uniform, softmax_rest)
    b = a * _coefficient(softmax, target) - c * _coefficient(uniform, target) - _coefficient(gradient, target)

    residual = _length(_minus(without_uniform, a, softmax_rest))
    misfit = residual / (_length(gradient_rest) + _TINY)
    unevenness = _length(only_uniform) / (_length(uniform_rest) + _TINY)
    figures = (figure[..., 0] for figure in (a, b, c, residual, misfit, unevenness))
    return _Solution(candidate.ids, *figures)


# These work on the last axis, and keep it so that their results broadcast.


def _dot(x: Floats, y: Floats) -> Floats:
    product: Floats = np.einsum("...k,...k->...", x, y)[..., None]
    return product


def _length(x: Floats) -> Floats:
    return np.sqrt(_dot(x, x))


def _coefficient(x: Floats, direction: Floats) -> Floats:
    """The multiple of `direction` that is nearest to `x`."""
    return _dot(x, direction) / (_dot(direction, direction) + _TINY)


def _without(x: Floats, direction: Floats) -> Floats:
    return _minus(x, _coefficient(x, direction), direction)


def _minus(x: Floats, multiple: Floats, direction: Floats) -> Floats:
    """x - multiple * direction, with one new array and not two. Fresh memory is most of the cost of a fit."""
    result = multiple * direction
    return np.subtract(x, result, out=result)
