"""How much each token weighs in a step. In a mean, all weigh alike, and their weights sum to 1."""

import math
import sys
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from synthetic_zipf.checking.case import Case, Loss, Skip
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.record import Step, magnitude
from synthetic_zipf.checking.report import Finding

_EXACT, _ROUGH = 3e-4, 0.12
_MOST_TEMPERATURE = 2.6
_MISCOUNT_LEEWAY = 0.3  # Rows differ in length, so the share of first tokens differs from step to step.
_MISCOUNT_FIXED_IN = (5, 10)  # From this version of transformers on, Trainer counts labels after their shift.


@dataclass(frozen=True)
class _Weighing:
    """One step, with the batches of each process that reached the optimizer."""

    step: Step
    processes: list[list[Loss]]

    @property
    def batches(self) -> int:
        return len(self.step.batches)

    @property
    def total(self) -> float:
        totals = [sum(loss.reading.total for loss in losses) for losses in self.processes]
        return float(np.mean(totals)) / self.step.loss_scale

    @property
    def error(self) -> float:
        return _EXACT + max(loss.reading.error + loss.reading.spread for losses in self.processes for loss in losses)

    @property
    def is_summed(self) -> bool:
        """Whether the loss divides by no more than the number of documents."""
        losses = [loss for losses in self.processes for loss in losses]
        weight = self.total / sum(loss.reading.tokens for loss in losses)
        return bool(weight * sum(loss.layout.starts.sum() for loss in losses) > 0.7)

    def is_made_up_for(self, factor: float) -> bool:
        """Whether the loop divided the gradients by `factor` itself, before clipping them or without."""
        assert self.step.applied is not None
        kept = self.step.loss_scale * magnitude(self.step.applied) / (magnitude(self.step.passes[-1].after) or np.inf)
        return abs(kept * factor - 1) < 2e-3 or (self.step.rescalings > 1 + (self.step.loss_scale != 1) and kept < 1)


def _weighings(case: Case) -> list[_Weighing]:
    """The full steps: an epoch's last may have fewer batches."""
    losses = case.losses()
    if sum(loss.reading.is_even for loss in losses) < len(losses) / 3:
        raise Skip("the loss weights tokens in a way of its own")
    found = []
    for number, group in groupby(case.record.steps, lambda step: step.number):
        steps = list(group)
        if number in case.step_numbers and all(step.applied is not None for step in steps):
            processes = [[case.loss_of(batch) for batch in step.counted(case.is_sharded)] for step in steps]
            readable = [[loss for loss in losses if loss and loss.reading.is_even] for losses in processes]
            if all(readable) and list(map(len, readable)) == list(map(len, processes)):
                found.append(_Weighing(steps[0], readable))
    if not found:
        raise Skip("no step of an optimizer was seen whole")
    usual = np.bincount([weighing.batches for weighing in found])
    return [weighing for weighing in found if weighing.batches == len(usual) - 1 - usual[::-1].argmax()]


def _exact_weighings(case: Case) -> list[_Weighing]:
    """A temperature or another term in the loss changes the weights that are read, and is no fault."""
    weighings = _weighings(case)
    exact = [weighing for weighing in weighings if weighing.error < _ROUGH]
    if len(exact) < len(weighings) / 2:
        raise Skip("the loss is more than a cross-entropy of the model's logits")
    return exact


@probe(
    "accumulation-biased",
    fault="The unequal batches of one step weigh alike, so their tokens do not.",
    cure="Sum each batch's loss, and divide by the scored tokens of the whole step. Under a Trainer, pass on the "
    "num_items_in_batch that it gives you.",
    honest="A loss that weights tokens on purpose. An epoch's short last batch. Processes that each take a mean.",
)
def accumulation_biased(case: Case) -> Outcome:
    """The gradient shows each token's weight, in steps whose batches have unequal numbers of tokens."""
    steps = [losses for weighing in _weighings(case) for losses in weighing.processes]
    # A batch with fewer rows is taken for an epoch's last, unless most steps have one.
    alike = [losses for losses in steps if len({len(loss.layout.ids) for loss in losses}) == 1]
    ratios = []
    for losses in steps if len(steps) > 2 * len(alike) + 1 else alike:
        tokens = np.array([loss.reading.tokens for loss in losses])
        weights = np.array([loss.reading.weights.sum(where=loss.reading.scored) for loss in losses]) / tokens
        noise = max(loss.reading.spread + loss.reading.rounding for loss in losses) + _EXACT
        if tokens.max() / tokens.min() > 1 + 2 * noise:
            is_alike = np.ptp(np.log(weights * tokens)) < np.ptp(np.log(tokens)) / 3
            ratios.append(weights.max() / weights.min() if is_alike else 1)
    if not ratios:
        raise Skip("no step has several batches of unequal size")
    if np.median(ratios) > 1:
        return f"Each batch of a step weighs the same, so one token weighs up to {max(ratios):.2f} times another."
    return None


@probe(
    "gradient-misscaled",
    fault="A step of N batches has N or 1 / N times the gradient of the mean loss.",
    cure="Divide by the number of batches, or by the step's tokens, exactly once: Trainer, Accelerate and Lightning "
    "do it for you. Clear the gradients only after the optimizer's step.",
    honest="A summed loss. A gradient scaler. A loop that divides the gradients afterwards, unless it does so through "
    ".data and then clips them. A short last step.",
)
def gradient_misscaled(case: Case) -> Outcome:
    """The weights of a step's tokens are summed, and averaged over the processes, in steps of under 1,024 batches."""
    weighings = _weighings(case)
    total, batches = float(np.median([weighing.total for weighing in weighings])), weighings[0].batches
    if wasted := int(np.median([len(weighing.step.wasted) for weighing in weighings])):
        return f"The gradients are cleared within the step, which throws away {wasted} of its {batches} batches."
    if _MOST_TEMPERATURE > total > 1 / _MOST_TEMPERATURE:
        weighings = _exact_weighings(case)
    # FSDP may be set to sum over the processes, where DDP always averages.
    processes = 1 if case.is_sharded else len(weighings[0].processes)
    counts = {batches, processes, batches * processes} - {1}
    leeway = 0.005 if weighings[0].is_summed else _ROUGH  # A row's summed loss may be near N times its mean.
    factor = next((f for n in counts for f in (n, 1 / n) if abs(total / f - 1) < leeway), None)
    if factor is None or np.mean([weighing.is_made_up_for(factor) for weighing in weighings]) >= 0.5:
        return None
    return f"A step of {batches * processes} batches has {total:.3g} times the gradient of their mean loss."


@probe(
    "loss-misreported",
    fault="The loss is a multiple of the mean loss per scored token, so it cannot be held against the floor.",
    cure="Divide the summed loss by the number of scored tokens, once. With gradient accumulation, that is the "
    "num_items_in_batch that Trainer passes, and every batch needs its backward().",
    honest="Label smoothing, a z-loss or another term that is added to the whole mean. "
    "A summed loss. A loss that weights tokens on purpose.",
    unless=("labels-not-shifted", "labels-shifted-twice", "padding-scored", "labels-dropped"),
)
def loss_misreported(case: Case) -> Outcome:
    """The weights of a step's tokens are summed. `check(trainer)` also sums them in evaluation, and compares the
    loss that is logged with the one that is differentiated."""
    weighings = _exact_weighings(case)
    if weighings[0].is_summed:
        raise Skip("the loss is a sum over tokens, not a mean")
    share = case.record.logged_share
    if share is None and (gradient_misscaled(case) or _is_summed_over_processes(case, weighings[0])):
        raise Skip("the step's scale hides that of the loss")
    totals, errors = np.array([(weighing.total * (share or 1), weighing.error) for weighing in weighings]).T
    is_off = max(np.mean(totals > 1 + errors), np.mean(totals < 1 - errors)) > 0.7
    if is_off and (share or not any(weighing.is_made_up_for(weighing.total) for weighing in weighings)):
        return _misreported(case, "training", float(np.median(totals)))
    if case.record.evaluation and (loss := case.loss_of(case.record.evaluation, training=False)):
        reading = loss.reading
        if reading.is_even and abs(reading.total - 1) > _EXACT + reading.error + reading.spread:
            return _misreported(case, "evaluation", reading.total)
    return None


def _is_summed_over_processes(case: Case, weighing: _Weighing) -> bool:
    processes = len(weighing.processes)
    return case.is_sharded and processes > 1 and abs(weighing.total * processes - 1) < _ROUGH


def _misreported(case: Case, mode: str, total: float) -> Finding:
    subject = "the loss is" if case.record.logged_share is None else "the Trainer reports"
    evidence = f"In {mode}, {subject} {total:.4f} times the mean loss per scored token."
    return Finding(
        "loss-misreported", evidence, cure=_cure_for_miscount(case) if _counts_first_tokens(case, total) else ""
    )


def _counts_first_tokens(case: Case, total: float) -> bool:
    """Whether the loss is short by just what counting each row's first token, which is never scored, would explain."""
    readings = [loss.reading for loss in case.losses()]
    tokens, rows = sum(reading.tokens for reading in readings), sum(len(reading.scored) for reading in readings)
    return math.isclose(1 - total, rows / (tokens + rows), rel_tol=_MISCOUNT_LEEWAY)


def _cure_for_miscount(case: Case) -> str:
    """Where transformers is the cause, its cure; otherwise nothing, which leaves the usual one."""
    if not hasattr(case.replayer.model, "loss_type"):
        return ""
    version = sys.modules["transformers"].__version__ if "transformers" in sys.modules else None
    if version and tuple(map(int, version.split(".")[:2])) < _MISCOUNT_FIXED_IN:
        return (
            "Do not count each row's first token, which is never scored. "
            f"The Trainer of transformers {version} does: if you use it, upgrade to transformers 5.10 or newer, "
            "or set each row's first label to -100 in your collator."
        )
    if case.replayer.model.loss_type is None:
        return (
            'Set model.loss_type = "ForCausalLM" before building the Trainer. '
            "Without it, the Trainer counts each row's first token, which is never scored."
        )
    return ""
