"""Numbers that are not finite, or not the same twice."""

import math

import numpy as np

from synthetic_zipf.checking.case import Case
from synthetic_zipf.checking.influence import change, tolerance, watched
from synthetic_zipf.checking.probes.probe import Outcome, probe


@probe(
    "non-finite",
    fault="The loss or the gradient is NaN or infinite.",
    cure="Look for too high a learning rate, fp16 overflow, or an attention row that is masked entirely.",
    honest="A step that a gradient scaler skips.",
)
def non_finite(case: Case) -> Outcome:
    """The loss on held-out rows, and the gradients that the optimizer got."""
    if not math.isfinite(case.score.model):
        return f"The loss from the model's logits is {case.score.model}."
    for step in case.record.steps:
        if step.applied is not None and step.loss_scale == 1 and not np.isfinite(step.applied).all():
            name = step.names[np.isfinite(step.applied).argmin()]
            return f"At step {step.number}, the gradient of {name} is not finite."
    if case.record.logged_share is not None and not math.isfinite(case.record.logged_share):
        return "The Trainer's loss on training rows is not finite."
    return None


@probe(
    "eval-not-repeatable",
    fault="Two passes in evaluation mode differ.",
    cure="Let dropout and noise follow the mode: pass training=self.training to F.dropout, and dropout_p=0 to "
    "scaled_dot_product_attention in evaluation. Keep no state from one call to the next.",
)
def eval_not_repeatable(case: Case) -> Outcome:
    """The same call is made twice in a row after `model.eval()`."""
    replayer = case.replayer
    for call, layout in case.calls:
        with replayer.mode(call):
            outputs = [replayer.output(call, dropout=True) for _ in range(2)]
        moved = change(*(watched(case, replayer.logits_of(output, call)) for output in outputs))[layout.real]
        # Kernels that add in no fixed order move some positions a little; chance moves most of them.
        if np.median(moved) > max(1e-5, case.rounding) or (case.is_precise and np.mean(moved > tolerance(case)) > 0.02):
            return f"The same call twice gave logits that differ by up to {moved.max():.2g} of their spread."
    return None
