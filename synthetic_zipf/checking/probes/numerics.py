"""Numbers that are not finite, or not the same twice."""

import math

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.model.comparer import change
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.checking.views.steps import StepsView

NON_FINITE = Fault(
    "non-finite",
    summary="The loss or the gradient is NaN or infinite.",
    cure="Look for too high a learning rate, fp16 overflow, or an attention row that is masked entirely.",
    not_reported="A step that a gradient scaler skips.",
    lies_in="loop",
)


@NON_FINITE.probe(ModelView)
def loss_is_not_finite(model: ModelView) -> Evidence | None:
    """The loss is computed on held-out rows."""
    if math.isfinite(model.score.model):
        return None
    return Evidence(f"The loss from the model's logits is {model.score.model}.")


@NON_FINITE.extra_probe(StepsView)
def gradient_is_not_finite(steps: StepsView) -> Evidence | None:
    """The gradients that the optimizer got are looked at too."""
    for step in steps.detailed:
        if step.update is None or step.update.loss_scale != 1:
            continue
        is_finite = np.isfinite(step.update.norms)
        if not is_finite.all():
            name = step.tensor_names[is_finite.argmin()]
            return Evidence(f"At step {step.number}, the gradient of {name} is not finite.")
    if steps.logged_loss_ratio is not None and not math.isfinite(steps.logged_loss_ratio):
        return Evidence("The Trainer's loss on training rows is not finite.")
    return None


EVAL_NOT_REPEATABLE = Fault(
    "eval-not-repeatable",
    summary="Two passes in evaluation mode differ.",
    cure="Let dropout and noise follow the mode: pass training=self.training to F.dropout, and dropout_p=0 to "
    "scaled_dot_product_attention in evaluation. Keep no state from one call to the next.",
    lies_in="model",
)


@EVAL_NOT_REPEATABLE.probe(ModelView)
def two_passes_differ(model: ModelView) -> Evidence | None:
    """The same call is made twice in a row after `model.eval()`."""
    comparer = model.comparer
    for batch in model.batches:
        moved = change(*model.logits_twice(batch.call))[batch.layout.real]
        # A kernel that adds in no fixed order moves a few positions a little. Noise moves most, or a few a lot.
        most_moved = np.median(moved) > max(tolerances.MIN_REPEAT_CHANGE, comparer.rounding)
        some_moved_far = np.mean(moved > comparer.same_shape_tolerance) > tolerances.MAX_UNREPEATABLE_SHARE
        if most_moved or (some_moved_far and comparer.is_float32):
            return Evidence(f"The same call twice gave logits that differ by up to {moved.max():.2g} of their spread.")
    return None
