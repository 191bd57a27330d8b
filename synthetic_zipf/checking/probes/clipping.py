"""Gradients must be clipped once they are complete and unscaled, and before the optimizer gets them."""

from itertools import pairwise

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.recording.record import Step
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.accumulation import norm_after_backward, total_norm
from synthetic_zipf.checking.views.steps import StepsView

CLIPPING_MISPLACED = Fault(
    "clipping-misplaced",
    summary="Gradients are clipped before they are unscaled, between the micro-batches of a step, or after the step.",
    cure="After a step's last backward(), call scaler.unscale_(optimizer) if you have a scaler, then clip, and then "
    "call step().",
    not_reported="A clip after the step that never changed a gradient is a note, since it may only measure the norm.",
    lies_in="loop",
)


@CLIPPING_MISPLACED.probe(StepsView)
def gradients_shrink_out_of_turn(steps: StepsView) -> Evidence | None:
    """The gradients' norms are followed from each backward pass to the optimizer, and on to the next call. Clipping
    before unscaling leaves the optimizer a norm far below any that a loop would clip to."""
    for step in steps.detailed:
        if evidence := _before_unscaling(step):
            return evidence
        if not steps.is_sharded and (evidence := _between_micro_batches(step)):
            return evidence
    if evidence := _after_the_step(steps):
        return evidence
    if not any(map(_may_be_clipped, steps.detailed)):
        raise Skip("no clipping was seen between a backward pass and the optimizer's step")
    return None


def _may_be_clipped(step: Step) -> bool:
    """Clipping by norm writes to the gradients even when it leaves them as they are."""
    if step.update is None:
        return False
    unscaled = norm_after_backward(step, step.update.loss_scale)
    has_shrunk = total_norm(step.update.norms) < tolerances.MAX_CLIPPED_FACTOR * unscaled
    return has_shrunk or step.update.gradient_edits > 0


def _before_unscaling(step: Step) -> Evidence | None:
    if step.update is None or step.update.loss_scale <= 1:
        return None
    scale, given = step.update.loss_scale, total_norm(step.update.norms)
    unscaled = norm_after_backward(step, scale)
    is_clipped = np.isfinite(unscaled) and 0 < given < tolerances.MAX_CLIPPED_FACTOR * unscaled
    is_usual_only_if_scaled = given < tolerances.MIN_CLIPPING_NORM <= given * scale
    if not (is_clipped and is_usual_only_if_scaled):
        return None
    return Evidence(
        f"At step {step.number}, a gradient of norm {unscaled:.3g} reached the optimizer with norm {given:.3g}, which "
        f"is {given * scale:.3g} divided by the scaler's {scale:g}.",
        is_proof=False,
    )


def _between_micro_batches(step: Step) -> Evidence | None:
    for earlier, later in pairwise(step.passes):
        has_gradient = (earlier.norms_after > 0) & np.isfinite(earlier.norms_after)
        factors = later.norms_before[has_gradient] / earlier.norms_after[has_gradient]
        all_shrank = len(factors) and factors.min() > 0 and factors.max() < tolerances.MAX_CLIPPED_FACTOR
        if all_shrank and np.ptp(factors) < tolerances.MAX_FACTOR_SPREAD * factors.max():
            return Evidence(
                f"Between two micro-batches of step {step.number}, the gradient so far was multiplied by "
                f"{factors.mean():.3g}.",
                is_proof=False,
            )
    return None


def _after_the_step(steps: StepsView) -> Evidence | None:
    for edit in steps.late_edits:
        if 0 < edit.factor < tolerances.MAX_CLIPPED_FACTOR:
            return Evidence(
                f"After the optimizer took step {edit.step}, its gradient was multiplied by {edit.factor:.3g}."
            )
    if any(edit.edits for edit in steps.late_edits if edit.factor != 0):
        text = "After the optimizer's step, the gradients are written to but keep their norm, as under a high clip."
        return Evidence(text, is_note=True)
    if not steps.late_edits:
        raise Skip("no gradient was seen after an optimizer's step")
    if any(edit.factor == 0 and edit.edits > 1 for edit in steps.late_edits):  # Clearing in place is one edit.
        raise Skip("after the step, the gradients are changed and then cleared in place, which hides the change")
    return None
