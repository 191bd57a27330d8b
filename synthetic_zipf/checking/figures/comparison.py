"""Compares two runs that ought to be the same.

Their rows and learning rates must agree throughout. Their other figures drift apart through rounding, and training
multiplies that drift. So a fault is not a distance, but a jump beyond the drift so far.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.figures.table import StepTable
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.parameters.numbers import check_whole

_MAX_START = 10**18

_Pairs = dict[str, tuple[Any, Any]]
"""For each figure that is known in both runs at one step, its two values."""


class _Figure(NamedTuple):
    name: str
    cause: str
    """What to suspect if it is the first to differ."""
    subject: str = ""
    """What is known to agree once this figure and those before it do."""
    drifts: bool = False


_BACKWARD = "So the backward pass differs, or the way that tokens are weighted, or the way that gradients are clipped."
_FIGURES = (
    _Figure("rows", "Give both the same number of rows in a step, over all processes and micro-batches."),
    _Figure("rows_digest", "Look at the sampler and its seed, and at where a resume takes up the data.", "rows"),
    _Figure(
        "weight_norm",
        "Look at the seed of the initial weights, at what a resume loads, at weight decay, and at what is frozen.",
        "weights",
        drifts=True,
    ),
    _Figure("learning_rate", "Look at the schedule: its length, how often it steps, and what a resume loads.", "rate"),
    _Figure(
        "loss_nats",
        "So the forward pass or the labels differ, or an earlier update had the same norm and another direction. "
        "Dropout makes the forward pass differ, unless the random state is the same.",
        "loss",
        drifts=True,
    ),
    _Figure("gradient_norm", _BACKWARD, drifts=True),
    _Figure("gradient_sum", _BACKWARD, "gradient", drifts=True),
    _Figure("update_norm", "So the optimizer's state or its settings differ.", drifts=True),
)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Whether two runs agree, and if not, where they part. Printing it gives the figures and the likely cause."""

    step: int | None
    """The first step at which they differ, as the first run numbers it, or None."""
    figure: str | None
    """The first column of `run.steps` that differs there, or None."""
    steps_judged: int
    """In how many steps the norms or the loss were judged. Rows and rates are judged in all that the runs share."""
    message: str

    @property
    def agree(self) -> bool:
        """Whether no figure differs."""
        return self.figure is None

    def assert_agree(self) -> None:
        """Raises an `AssertionError` that says where the runs part, if they do."""
        __tracebackhide__ = True
        if not self.agree:
            raise AssertionError(self.message)

    def __repr__(self) -> str:
        return self.message


def compare_tables(first: StepTable, second: StepTable, start: int) -> Comparison:
    """The first step of `second` is matched with step `start` of `first`."""
    start = check_whole("start", start, 0, _MAX_START)
    shared = range(start, min(len(first), start + len(second)))
    if not shared:
        raise ValueError(_no_step_in_common(first, second, start))

    drift = _Drift(max(first.rounding, second.rounding))
    # A loss that a model returns may hold further terms, and another weight.
    ignored = set() if first.loss_from == second.loss_from == "logits" else {"loss_nats"}
    for step in shared:
        one, other = first.figures_at(step), second.figures_at(step - start)
        pairs = {name: (one[name], other[name]) for name in (one.keys() & other.keys()) - ignored}
        drifting = {figure.name: pairs[figure.name] for figure in _FIGURES if figure.drifts and figure.name in pairs}
        differing = _exact_figures_that_differ(pairs) | drift.judge_step(drifting)
        if figure := next((figure for figure in _FIGURES if figure.name in differing), None):
            column = "gradient_norm" if figure.name == "gradient_sum" else figure.name
            return Comparison(step, column, drift.steps_judged, _parting(step, figure, pairs))
    return Comparison(None, None, drift.steps_judged, _agreement(shared, drift))


def _exact_figures_that_differ(pairs: _Pairs) -> set[str]:
    def differs(name: str) -> bool:
        return bool(pairs[name][0] != pairs[name][1])

    names = set()
    if differs("rows_digest"):  # The count alone is no fault, since the same documents may be packed into fewer rows.
        names.add("rows" if differs("rows") else "rows_digest")
    rates = pairs.get("learning_rate")
    if rates and not math.isclose(*rates, rel_tol=tolerances.MAX_RATE_ERROR, abs_tol=tolerances.ZERO_RATE):
        names.add("learning_rate")
    return names


class _Drift:
    """How far rounding has moved two runs apart. A difference is a share of the larger of two figures."""

    def __init__(self, rounding: float) -> None:
        self._rounding = rounding
        self._worst = 0.0
        """Of all figures but the update, whose own noise moves nothing else."""
        self._worst_update = 0.0
        self._steps_apart = 0
        self.steps_judged = 0

    @property
    def is_too_large(self) -> bool:
        return max(self._worst, self._worst_update) > tolerances.MAX_DRIFT

    def judge_step(self, pairs: _Pairs) -> set[str]:
        """The figures that differ by more than rounding explains."""
        # No drift explains that only one of the runs has overflowed.
        jumps = {name for name, (one, other) in pairs.items() if math.isfinite(one) != math.isfinite(other)}
        if self.is_too_large or not pairs:
            return jumps
        differences = {name: _difference(*pair) for name, pair in pairs.items()}
        limit = self._later_limit() if self._steps_apart else self._first_limit(differences.get("loss_nats"))
        limits = dict.fromkeys(pairs, limit)
        limits["update_norm"] = max(limit, tolerances.MIN_UPDATE_JUMP, tolerances.JUMP_FACTOR * self._worst_update)
        limits["weight_norm"] = max(tolerances.WEIGHT_JUMP_SHARE * limit, self._worst_update)
        jumps |= {name for name in pairs if differences[name] > limits[name]}

        self.steps_judged += 1
        self._worst_update = max(self._worst_update, differences.pop("update_norm", 0.0))
        self._worst = max([self._worst, *differences.values()])
        if self._worst or self._worst_update:
            self._steps_apart += 1
        return jumps

    def _first_limit(self, loss_difference: float | None) -> float:
        """For as long as the runs have been the same to the bit."""
        has_same_loss = loss_difference is not None and loss_difference < tolerances.MIN_JUMP
        roundings = tolerances.BACKWARD_ROUNDINGS if has_same_loss else tolerances.FORWARD_ROUNDINGS
        return tolerances.MIN_JUMP + roundings * self._rounding

    def _later_limit(self) -> float:
        growth: int = tolerances.JUMP_GROWTH ** min(self._steps_apart, tolerances.JUMP_GROWTH_STEPS)
        least = growth * tolerances.MIN_JUMP + tolerances.LATER_ROUNDINGS * self._rounding
        return max(least, tolerances.JUMP_FACTOR * self._worst)


def _difference(one: float, other: float) -> float:
    larger = max(abs(one), abs(other))
    return abs(one - other) / larger if 0 < larger < math.inf else 0.0


def _no_step_in_common(first: StepTable, second: StepTable, start: int) -> str:
    if not (len(first) and len(second)):
        return f"The {'second' if len(first) else 'first'} run has no steps, so there is nothing to compare."
    kept = f"keeps only its first {len(first):,}" if first.step_count > len(first) else f"has {len(first):,}"
    return f"With start={brief(start)}, the runs have no step in common: the first {kept} steps."


def _parting(step: int, figure: _Figure, pairs: _Pairs) -> str:
    if figure.name == "rows_digest":
        values = "rows_digest differs, so they train on other rows"
    elif figure.name == "gradient_sum":
        values = f"gradient_norm agrees, but the sum of the gradient's absolute values is {_both(*pairs[figure.name])}"
    else:
        values = f"{figure.name} is {_both(*pairs[figure.name])}"
    earlier = [other for other in _FIGURES[: _FIGURES.index(figure)] if other.subject]
    agreeing = [other.subject for other in earlier if other.name in pairs and _is_close(other, *pairs[other.name])]
    unknown = [other.subject for other in earlier if other.subject not in agreeing]
    sentences = [f"They part at step {step}: {values}."]
    if agreeing:
        sentences.append(f"The {_in_words(agreeing)} agree.")
    sentences.append(figure.cause)
    if unknown:
        sentences.append(
            f"The cause may also lie in the {_in_words(unknown)}, which could not be compared closely there."
        )
    return " ".join(sentences)


def _is_close(figure: _Figure, one: Any, other: Any) -> bool:
    """A larger difference may pass for rounding, and still be the cause."""
    return not figure.drifts or _difference(one, other) < tolerances.MIN_JUMP


def _agreement(shared: range, drift: _Drift) -> str:
    text = f"They agree from step {shared[0]} to step {shared[-1]}."
    if drift.steps_judged == len(shared):
        return text
    reason = "rounding then moved them too far apart" if drift.is_too_large else "the other figures could not be read"
    return f"{text} More than their rows and rates was judged in {drift.steps_judged} of those steps: {reason}."


def _both(one: float, other: float) -> str:
    """With enough digits to show that they differ."""
    if isinstance(one, int):
        return f"{one:,} against {other:,}"
    digits = 2 + math.ceil(-math.log10(_difference(one, other) or 1))
    return f"{one:.{digits}g} against {other:.{digits}g}"


def _in_words(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
