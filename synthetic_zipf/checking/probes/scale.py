"""How much each token weighs in a step. In a mean loss, all tokens weigh the same, and their weights sum to 1."""

from collections import Counter
from itertools import compress

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.probes.miscount import cure_for_miscount, is_miscounted
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.losses import BatchLoss, LossView, StepLoss, weight_error
from synthetic_zipf.sampling.draws import Floats

ACCUMULATION_BIASED = Fault(
    "accumulation-biased",
    summary="A step averages the means of its micro-batches, which overweights the tokens of short ones.",
    cure="Sum each micro-batch's loss, and divide by the scored tokens of the whole step. Under a Trainer, pass on "
    "the num_items_in_batch that it gives you.",
    not_reported="A loss that weights tokens on purpose. An epoch's short last batch. Processes that each take a mean.",
)


@ACCUMULATION_BIASED.probe(LossView)
def micro_batches_weigh_the_same(losses: LossView) -> Evidence | None:
    """The gradient shows each token's weight, in steps whose micro-batches have unequal numbers of tokens."""
    steps = [batches for step in _full_steps(losses) for batches in step.by_process]
    with_equal_rows = [batches for batches in steps if len({len(loss.layout.ids) for loss in batches}) == 1]
    equal_count, unequal_count = len(with_equal_rows), len(steps) - len(with_equal_rows)
    # A micro-batch with fewer rows is taken for an epoch's last, unless such steps lead by two or more.
    if unequal_count <= equal_count + 1:
        steps = with_equal_rows
    biases = [bias for bias in map(_bias, steps) if bias is not None]
    if not biases:
        raise Skip("no step has several micro-batches of unequal size")
    if np.median(biases) <= 1:
        return None
    return Evidence(
        f"Each micro-batch of a step weighs the same, so one token weighs up to {max(biases):.2f} times another."
    )


def _bias(batches: list[BatchLoss]) -> float | None:
    """If the micro-batches weigh the same, the heaviest token's weight over the lightest's, and otherwise 1.

    None if their numbers of tokens are too close to tell.
    """
    readings = [loss.reading for loss in batches]
    tokens = np.array([reading.tokens for reading in readings])
    noise = tolerances.WEIGHT_NOISE + max(reading.weight_spread + reading.rounding for reading in readings)
    if tokens.max() / tokens.min() <= 1 + 2 * noise:  # Either of the two may be off by the noise.
        return None
    batch_weights = np.array([reading.weights.sum(where=reading.scored) for reading in readings])
    # Rightly weighted, the micro-batches' weights vary as much as their numbers of tokens do.
    if np.ptp(np.log(batch_weights)) >= tolerances.EQUAL_BATCH_SPREAD_SHARE * np.ptp(np.log(tokens)):
        return 1.0
    token_weights = batch_weights / tokens
    return float(token_weights.max() / token_weights.min())


GRADIENT_MISSCALED = Fault(
    "gradient-misscaled",
    summary="A step of N micro-batches has N or 1 / N times the gradient of the mean loss.",
    cure="Divide by the number of micro-batches, or by the step's tokens, exactly once: Trainer, Accelerate and "
    "Lightning do it for you. Clear the gradients only after the optimizer's step.",
    not_reported="A summed loss. A gradient scaler. A short last step. A loop that divides the gradients afterwards, "
    "unless it does so through .data and then clips them.",
    lies_in="loop",
)


@GRADIENT_MISSCALED.probe(LossView)
def total_weight_is_off_by_a_count(losses: LossView) -> Evidence | None:
    """The weights of a step's tokens are summed, and averaged over the processes, in steps of under 1,024
    micro-batches."""
    steps = _full_steps(losses)
    batch_count = steps[0].micro_batches
    if wasted := int(np.median([step.wasted_batches for step in steps])):
        return Evidence(
            f"The gradients are cleared within the step, which throws away {wasted} of its {batch_count} micro-batches."
        )
    total = float(np.median([step.total_weight for step in steps]))
    if 1 / tolerances.MAX_TEMPERATURE < total < tolerances.MAX_TEMPERATURE:
        # A temperature could give such a total too. This skips the probe, unless the loss is a plain cross-entropy.
        steps = _exact_steps(losses)

    # DDP always averages over the processes. FSDP may be set to sum, so there they are not counted.
    processes = 1 if losses.is_sharded else len(steps[0].by_process)
    counts = {batch_count, processes, batch_count * processes} - {1}
    leeway = tolerances.SUMMED_FACTOR_LEEWAY if _is_summed(steps[0]) else tolerances.FACTOR_LEEWAY
    factors = [factor for count in counts for factor in (count, 1 / count) if abs(total / factor - 1) < leeway]
    if not factors or np.mean([_is_divided_later(step, factors[0]) for step in steps]) >= tolerances.MOST:
        return None
    return Evidence(
        f"A step of {batch_count * processes} micro-batches has {total:.3g} times the gradient of their mean loss."
    )


LOSS_MISREPORTED = Fault(
    "loss-misreported",
    summary="The loss is divided by another number than that of the scored tokens, so it cannot be compared with "
    "the floor.",
    cure="Divide the summed loss by the number of scored tokens, once. With gradient accumulation, that is the "
    "num_items_in_batch that Trainer passes, and every micro-batch needs its backward().",
    not_reported="A constant times the mean, as in 0.9 * ce + other, is a note. So is a factor that follows a "
    "schedule. Label smoothing, a z-loss or another term that is added to the whole mean. A summed loss. A loss that "
    "weights tokens on purpose.",
)


@LOSS_MISREPORTED.probe(LossView)
def total_weight_is_not_one(losses: LossView) -> Evidence | None:
    """The weights of a step's tokens are summed. `check(trainer)` also sums them in evaluation, and compares the
    loss that is logged with the one that is differentiated."""
    steps = _exact_steps(losses)
    if _is_summed(steps[0]):
        raise Skip("the loss is a sum over tokens, not a mean")
    sees_log = losses.logged_loss_ratio is not None
    if not sees_log and total_weight_is_off_by_a_count(losses):
        raise Skip("fix the gradient's scale first")
    if not sees_log and _is_summed_over_processes(losses, steps[0]):
        raise Skip("each process has a share of the mean, which FSDP may be set to sum")

    totals = np.array([step.total_weight for step in steps])
    if losses.logged_loss_ratio is not None:
        totals *= losses.logged_loss_ratio
    errors = np.array([step.total_error for step in steps])
    is_off = max(np.mean(totals > 1 + errors), np.mean(totals < 1 - errors)) > tolerances.MIN_MISREPORTED_SHARE
    # A loop that divides its gradients afterwards may well divide the loss that it logs, too.
    off_steps = compress(steps, abs(totals - 1) > tolerances.DIVISION_LEEWAY)
    is_excused = not sees_log and any(_is_divided_later(step, step.total_weight) for step in off_steps)
    note = None
    if is_off and not is_excused:
        logs_another_loss = abs((losses.logged_loss_ratio or 1) - 1) > tolerances.WEIGHT_NOISE
        is_meant = _is_steady(totals, errors) and not (logs_another_loss or is_miscounted(steps, totals))
        evidence = _misreported(losses, "training", float(np.median(totals)), is_note=is_meant)
        if not is_meant:
            return evidence
        note = evidence

    if losses.evaluation is not None:
        reading = losses.evaluation.reading
        # It may have the factor of training, which has been noted.
        expected = np.array([1, *(totals if note else ())])
        if reading.has_even_weights and abs(reading.total_weight - expected).min() > weight_error(reading):
            return _misreported(losses, "evaluation", reading.total_weight, is_note=False)
    return note


def _is_steady(totals: Floats, errors: Floats) -> bool:
    """Whether the totals are constant, or move one way as a schedule does. A wrong count moves with the batch."""
    moves, noise = np.diff(np.log(totals)), errors[1:] + errors[:-1]
    return bool((moves < noise).all() or (moves > -noise).all())


def _misreported(losses: LossView, mode: str, total: float, *, is_note: bool) -> Evidence:
    subject = "the loss is" if losses.logged_loss_ratio is None else "the Trainer reports"
    text = f"In {mode}, {subject} {total:.4f} times the mean loss per scored token."
    return Evidence(text, cure="" if is_note else cure_for_miscount(losses, total), is_note=is_note)


def _full_steps(losses: LossView) -> list[StepLoss]:
    """The steps that have the usual number of micro-batches. An epoch's last may have fewer."""
    if np.mean([loss.reading.has_even_weights for loss in losses.batches]) < tolerances.MIN_EVEN_BATCH_SHARE:
        raise Skip("the loss gives its tokens unequal weights")
    if not losses.steps:
        raise Skip("no whole step of an optimizer was seen")
    times_seen = Counter(step.micro_batches for step in losses.steps)
    usual = max(times_seen, key=lambda size: (times_seen[size], size))
    return [step for step in losses.steps if step.micro_batches == usual]


def _exact_steps(losses: LossView) -> list[StepLoss]:
    """The full steps whose total weight is known well. A temperature or another term in the loss blurs it."""
    steps = _full_steps(losses)
    exact = [step for step in steps if step.total_error < tolerances.MAX_TOTAL_ERROR]
    if len(exact) < tolerances.MOST * len(steps):
        raise Skip("the loss is more than a cross-entropy of the model's logits")
    return exact


def _is_summed(step: StepLoss) -> bool:
    """Whether the loss is a sum over tokens, divided by no more than the number of documents."""
    return step.total_weight / step.tokens > tolerances.SUMMED_WEIGHT_SHARE / step.documents


def _is_summed_over_processes(losses: LossView, step: StepLoss) -> bool:
    processes = len(step.by_process)
    return losses.is_sharded and processes > 1 and abs(step.total_weight * processes - 1) < tolerances.FACTOR_LEEWAY


def _is_divided_later(step: StepLoss, factor: float) -> bool:
    """Whether the loop divided the gradients by `factor` itself, after the backward passes."""
    if abs(step.gradient_factor * factor - 1) < tolerances.DIVISION_LEEWAY:
        return True
    # Clipping afterwards hides the factor. But then the gradients have been edited twice. Unscaling is not counted.
    return step.update.gradient_edits > 1 and step.gradient_factor < 1
