"""Compares two runs that ought to be the same.

Their rows and learning rates must agree throughout. Their other figures drift apart through rounding, and training
multiplies that drift. So a fault is not a distance, but a jump beyond the drift so far.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.figures.table import StepTable
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.parameters.numbers import check_whole

_FIGURES = (
    "rows",
    "rows_digest",
    "weight_norm",
    "learning_rate",
    "loss_nats",
    "gradient_norm",
    "gradient_sum",
    "update_norm",
)
_DRIFTING = ("weight_norm", "loss_nats", "gradient_norm", "gradient_sum", "update_norm")
_MAX_START = 2**62

_SUBJECTS = {
    "rows_digest": "rows",
    "weight_norm": "weights",
    "learning_rate": "rate",
    "loss_nats": "loss",
    "gradient_sum": "gradient",
}
_CAUSES = {
    "rows": "Give both the same number of rows in a step, over all processes and micro-batches.",
    "rows_digest": "Look at the sampler and its seed, and at where a resume takes up the data.",
    "weight_norm": "Look at the seed of the initial weights, at what a resume loads, and at which tensors are frozen.",
    "learning_rate": "Look at the schedule: its length, how often it steps, and whether a resume loads it.",
    "loss_nats": "So the forward pass or the labels differ. Dropout does that, unless the random state is the same.",
    "gradient_norm": "So the backward pass differs, or the way that tokens are weighted, or gradients are clipped.",
    "gradient_sum": "So the backward pass differs, or the way that tokens are weighted. Clipping evens the norms.",
    "update_norm": "So the optimizer's state or its settings differ.",
}


@dataclass(frozen=True, repr=False)
class Comparison:
    """Whether two runs agree, and if not, where they part. Printing it gives the figures and the likely cause."""

    step: int | None
    """The step of the first run at which they part, or None."""
    figure: str | None
    """The first column of `run.steps` that differs there, or None."""
    steps_judged: int
    """The steps in which the norms and the loss were judged. Rows and rates are judged in all that the runs share."""
    message: str

    @property
    def agree(self) -> bool:
        """Whether no figure parts."""
        return self.figure is None

    def assert_agree(self) -> None:
        """Raises an `AssertionError` that says where the runs part, if they do."""
        __tracebackhide__ = True
        if not self.agree:
            raise AssertionError(self.message)

    def __repr__(self) -> str:
        return self.message


def compare_tables(first: StepTable, second: StepTable, start: int) -> Comparison:
    """The first step of `second` is laid on step `start` of `first`."""
    start = check_whole("start", start, 0, _MAX_START)
    shared = min(len(first) - start, len(second))
    if shared <= 0:
        raise ValueError(_no_step_in_common(first, second, start))

    drift = _Drift(max(first.rounding, second.rounding))
    # A loss that a model returns may hold further terms, and another weight.
    ignored = set() if first.loss_from == second.loss_from == "logits" else {"loss_nats"}
    judged = 0
    for step in range(start, start + shared):
        if drift.worst > tolerances.MAX_DRIFT:
            ignored.update(_DRIFTING)
        one, other = first.figures_at(step), second.figures_at(step - start)
        pairs = {name: (one[name], other[name]) for name in one.keys() & other.keys() - ignored}
        differences = {name: _difference(*pairs[name]) for name in _DRIFTING if name in pairs}
        judged += bool(differences)
        if parting := [*_inexact(pairs), *drift.jumps(differences)]:
            figure = min(parting, key=_FIGURES.index)
            column = "gradient_norm" if figure == "gradient_sum" else figure
            return Comparison(step, column, judged, _parting(step, figure, pairs))
        drift.add_step(differences)
    return Comparison(None, None, judged, _agreement(start, shared, judged))


def _inexact(pairs: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    """The figures that rounding cannot move, and that differ."""
    if len(set(pairs["rows_digest"])) > 1:
        # The count alone is no fault, since the same documents may be packed into fewer rows.
        yield "rows" if len(set(pairs["rows"])) > 1 else "rows_digest"
    rates = pairs.get("learning_rate", (0, 0))
    if not math.isclose(*rates, rel_tol=tolerances.MAX_RATE_ERROR, abs_tol=tolerances.ZERO_RATE):
        yield "learning_rate"


@dataclass
class _Drift:
    """How far rounding has moved two runs apart."""

    rounding: float
    worst: float = 0.0
    """The largest difference in any earlier step."""
    steps: int = 0
    """How many steps have passed since the first difference."""

    def jumps(self, differences: dict[str, float]) -> Iterator[str]:
        """The figures whose difference is more than rounding explains."""
        has_same_loss = differences.get("loss_nats", 1) < tolerances.MIN_JUMP
        roundings = tolerances.BACKWARD_ROUNDINGS if has_same_loss else tolerances.FORWARD_ROUNDINGS
        least = tolerances.MIN_JUMP + roundings * self.rounding
        if self.steps:
            grown = tolerances.MIN_JUMP * tolerances.JUMP_GROWTH ** min(self.steps, tolerances.JUMP_GROWTH_STEPS)
            least = max(grown + tolerances.LATER_ROUNDINGS * self.rounding, tolerances.JUMP_FACTOR * self.worst)
        for name, difference in differences.items():
            if difference > (max(least, tolerances.MIN_UPDATE_JUMP) if name == "update_norm" else least):
                yield name

    def add_step(self, differences: dict[str, float]) -> None:
        self.worst = max([self.worst, *differences.values()])
        self.steps += self.worst > 0


def _difference(one: float, other: float) -> float:
    """As a share of the larger."""
    if one == other:
        return 0.0
    larger = max(abs(one), abs(other))
    return abs(one - other) / larger if math.isfinite(larger) else 1.0


def _no_step_in_common(first: StepTable, second: StepTable, start: int) -> str:
    if not (len(first) and len(second)):
        return f"The {'second' if len(first) else 'first'} run has no steps, so there is nothing to compare."
    kept = f"keeps only its first {len(first):,}" if first.step_count > len(first) else f"has {len(first):,}"
    return f"With start={brief(start)}, the runs have no step in common: the first {kept} steps."


def _parting(step: int, figure: str, pairs: dict[str, tuple[Any, Any]]) -> str:
    if figure == "rows_digest":
        values = "rows_digest differs, so they train on other rows"
    else:
        subject = (
            "gradient_norm agrees, but the sum of the gradient's absolute values"
            if figure == "gradient_sum"
            else figure
        )
        one, other = _distinct_texts(*pairs[figure])
        values = f"{subject} is {one} against {other}"
    before = [name for name in _FIGURES[: _FIGURES.index(figure)] if name in _SUBJECTS]
    agreeing = [_SUBJECTS[name] for name in before if name in pairs]
    unknown = [_SUBJECTS[name] for name in before if name not in pairs]
    sentences = [f"They part at step {step}: {values}."]
    if agreeing:
        sentences.append(f"The {_joined(agreeing)} agree.")
    sentences.append(_CAUSES[figure])
    if unknown:
        sentences.append(f"The cause may also lie in the {_joined(unknown)}, which could not be compared there.")
    return " ".join(sentences)


def _agreement(start: int, shared: int, judged: int) -> str:
    text = f"They agree from step {start} to step {start + shared - 1}."
    if judged == 0:
        return f"{text} But only their rows and learning rates could be compared."
    if judged < shared:
        return (
            f"{text} After {judged} of those, rounding had moved them too far apart to judge more than rows and rates."
        )
    return text


def _distinct_texts(one: float, other: float) -> tuple[str, str]:
    """With enough digits to show that they differ."""
    if isinstance(one, int):
        return f"{one:,}", f"{other:,}"
    digits = next((digits for digits in range(2, 17) if f"{one:.{digits}g}" != f"{other:.{digits}g}"), 17) + 1
    return f"{one:.{digits}g}", f"{other:.{digits}g}"


def _joined(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
