"""Compares two runs that ought to be the same.

Their rows and learning rates must agree throughout. Their other figures drift apart through rounding, and training
multiplies that drift. So a fault is not a distance, but a jump beyond the drift so far.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.figures.table import Columns, StepTable
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.parameters.numbers import check_whole

_FIGURES = tuple(Columns.model_fields)
_DRIFTING = ("weight_norm", "loss_nats", "gradient_norm", "update_norm")
_MAX_START = 2**62

_SUBJECTS = {
    "rows_digest": "rows",
    "weight_norm": "weights",
    "learning_rate": "rate",
    "loss_nats": "loss",
    "gradient_norm": "gradient",
}
_CAUSES = {
    "rows": "Give both the same number of rows in a step, over all processes and micro-batches.",
    "rows_digest": "Look at the sampler and its seed, and at where a resume takes up the data.",
    "weight_norm": "Look at the seed of the initial weights, at what a resume loads, and at which tensors are frozen.",
    "learning_rate": "Look at the schedule: its length, how often it steps, and whether a resume loads it.",
    "loss_nats": "So the forward pass or the labels differ. Dropout does that, unless the random state is the same.",
    "gradient_norm": "So the backward pass differs, or the way that tokens are weighted, or gradients are clipped.",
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

    rounding = max(first.rounding, second.rounding)
    # A loss that a model returns may hold further terms, and another weight.
    figures = [name for name in _FIGURES if name != "loss_nats" or first.loss_from == second.loss_from == "logits"]
    drift, judged = 0.0, 0
    for step in range(start, start + shared):
        if drift > tolerances.MAX_DRIFT:
            figures = [name for name in figures if name not in _DRIFTING]
        both = {name: (getattr(first.steps, name)[step], getattr(second.steps, name)[step - start]) for name in figures}
        pairs = {name: pair for name, pair in both.items() if None not in pair}
        differences = {name: _difference(*pairs[name]) for name in _DRIFTING if name in pairs}
        judged += bool(differences)
        parting = {*_inexact(pairs), *_jumps(differences, drift, rounding)}
        if parting:
            figure = min(parting, key=_FIGURES.index)
            return Comparison(step, figure, judged, _parting(step, figure, pairs))
        drift = max([drift, *differences.values()])
    return Comparison(None, None, judged, _agreement(start, shared, judged))


def _inexact(pairs: dict[str, tuple[Any, Any]]) -> Iterator[str]:
    """The figures that rounding cannot move, and that differ."""
    if len(set(pairs["rows_digest"])) > 1:
        # The count alone is no fault, since the same documents may be packed into fewer rows.
        yield "rows" if len(set(pairs["rows"])) > 1 else "rows_digest"
    rates = pairs.get("learning_rate", (0, 0))
    if not math.isclose(*rates, rel_tol=tolerances.MAX_RATE_ERROR, abs_tol=tolerances.ZERO_RATE):
        yield "learning_rate"


def _jumps(differences: dict[str, float], drift: float, rounding: float) -> Iterator[str]:
    """The figures whose difference is more than rounding explains. `drift` is the worst of the earlier steps."""
    has_same_forward_pass = differences.get("loss_nats", 1) < tolerances.MIN_JUMP
    roundings = tolerances.BACKWARD_ROUNDINGS if has_same_forward_pass else tolerances.FORWARD_ROUNDINGS
    least = tolerances.MIN_JUMP + roundings * rounding
    if drift:
        least = max(tolerances.MIN_LATER_JUMP + tolerances.LATER_ROUNDINGS * rounding, tolerances.JUMP_FACTOR * drift)
    for name, difference in differences.items():
        if difference > (max(least, tolerances.MIN_UPDATE_JUMP) if name == "update_norm" else least):
            yield name


def _difference(one: float, other: float) -> float:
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
        values = "{} is {} against {}".format(figure, *_distinct_texts(*pairs[figure]))
    before = _FIGURES[: _FIGURES.index(figure)]
    agreeing = [_SUBJECTS[name] for name in before if name in pairs and name in _SUBJECTS]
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
