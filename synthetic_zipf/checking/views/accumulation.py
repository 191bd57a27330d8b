"""What became of each micro-batch's gradient within a step, as the gradient norms around its backward pass show."""

from collections import defaultdict

import numpy as np

from synthetic_zipf.checking.recording.record import BackwardPass, MicroBatch, Step
from synthetic_zipf.sampling.draws import Floats


def total_norm(norms: Floats) -> float:
    """The norm of a whole gradient, from those of its tensors. A tensor with no gradient counts as 0."""
    return float(np.linalg.norm(np.maximum(norms, 0)))


def norm_after_backward(step: Step, loss_scale: float) -> float:
    """The norm of a step's whole gradient as its last backward pass left it, without a gradient scaler's scale."""
    return total_norm(step.passes[-1].norms_after) / loss_scale


def counted_batches(step: Step, *, is_sharded: bool) -> list[MicroBatch]:
    """The micro-batches whose gradient was still there at the end of the step."""
    passes = step.passes[_first_pass_after_clearing(step) :]
    if not is_sharded:  # FSDP keeps a gradient out of sight until the last pass.
        passes = tuple(filter(_changed_gradients, passes))
    return [batch for backward in passes for batch in backward.batches]


def batches_added_again(step: Step) -> list[list[MicroBatch]]:
    """If several backward passes each added the gradient of the same batches, those grouped by their tokens."""
    groups = defaultdict(list)
    for backward in filter(_changed_gradients, step.passes[_first_pass_after_clearing(step) :]):
        for tokens, batch in {batch.call.ids.tobytes(): batch for batch in backward.batches}.items():
            groups[tokens].append(batch)
    return list(groups.values()) if all(len(group) > 1 for group in groups.values()) else []


def wasted_batches(step: Step) -> list[MicroBatch]:
    """The micro-batches whose gradient was cleared before the optimizer got it.

    One that overflowed does not count, since a gradient scaler drops it. Nor does one that came again, as under SAM.
    """
    first_kept = _first_pass_after_clearing(step)
    kept_ids = {batch.call.ids.tobytes() for backward in step.passes[first_kept:] for batch in backward.batches}
    wasted = []
    for backward in step.passes[:first_kept]:
        if _changed_gradients(backward) and np.isfinite(backward.norms_after).all():
            wasted += [batch for batch in backward.batches if batch.call.ids.tobytes() not in kept_ids]
    return wasted


def _changed_gradients(backward: BackwardPass) -> bool:
    """False for `torch.autograd.grad`, which writes to no `.grad`."""
    return not np.array_equal(backward.norms_before, backward.norms_after)


def _first_pass_after_clearing(step: Step) -> int:
    """The index of the pass that follows the last clearing of the gradients within the step, or 0."""
    for index in reversed(range(1, len(step.passes))):
        had_gradient = total_norm(step.passes[index - 1].norms_after) != 0
        if had_gradient and total_norm(step.passes[index].norms_before) == 0:
            return index
    return 0
