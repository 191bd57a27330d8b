"""Every trainable tensor must get a gradient, which an optimizer applies and the loop then clears."""

from contextlib import suppress

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault, listed
from synthetic_zipf.checking.recording.record import NO_GRADIENT
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.accumulation import batches_added_again, total_norm, wasted_batches
from synthetic_zipf.checking.views.steps import StepsView

_NO_SECOND_STEP = "no second step of an optimizer was seen"
_CLEAR_FIRST = "Call zero_grad() before the loop."

GRADIENT_NOT_CLEARED = Fault(
    "gradient-not-cleared",
    summary="A step begins with the last one's gradient.",
    cure="Call zero_grad() on every optimizer after its step.",
    lies_in="loop",
)


@GRADIENT_NOT_CLEARED.probe(StepsView)
def old_gradient_is_added_to(steps: StepsView) -> Evidence | None:
    """In a tensor that was just updated, a step's first backward pass must find no gradient to add to. The probe
    sees the steps that are kept in detail. If the loop usually clears by setting `.grad` to None, as `zero_grad()`
    does by default, a single step that misses it is kept too. Nor may the very first step begin with the gradient of
    a trial pass."""
    for step in steps.detailed:
        if not (stale := steps.stale_tensors(step)):
            continue
        if step.number > 0:
            return Evidence(f"Step {step.number} began with the last step's gradient in {listed(stale)}.")
        if not wasted_batches(step):  # Otherwise the loop cleared the old gradient along with those.
            # It is no proof, since the watch may have begun in the middle of a step.
            text = f"The first step began with a gradient from before the watch, in {listed(stale)}."
            return Evidence(text, is_proof=False, cure=_CLEAR_FIRST)
    if all(step.number == 0 for step in steps.detailed):
        raise Skip(_NO_SECOND_STEP)
    steps_that_repeat = {step.number for step in steps.detailed if batches_added_again(step)}
    if steps_that_repeat == {0}:
        return Evidence("The first step began with the gradient of an earlier pass over its batch.", cure=_CLEAR_FIRST)
    return None


WEIGHTS_NOT_TRAINED = Fault(
    "weights-not-trained",
    summary="A trainable tensor never gets a gradient, or no optimizer holds it.",
    cure="Freeze what is not meant to learn. Otherwise look for a missing backward(), and for detach() or no_grad() on "
    "the way to the loss. With activation checkpointing, pass use_reentrant=False.",
    not_reported="Frozen tensors. LoRA's first steps. An idle expert. An optimizer that steps copies of the weights.",
    lies_in="loop",
)


@WEIGHTS_NOT_TRAINED.probe(StepsView)
def tensor_is_not_updated(steps: StepsView) -> Evidence | None:
    """Each trainable tensor's gradient is looked at after the backward passes, and again as the optimizer gets it.
    The tensor is also looked for in the optimizers."""
    if not steps.detailed:
        return Evidence("An optimizer took steps, but no gradient ever reached the model.")
    # A zero-initialised tensor that is never updated keeps the gradient from others. It is the cause, so it is first.
    with suppress(Skip):
        norms = steps.largest_gradient_norms()
        left_out = _in_no_optimizer(steps)
        if any(norms[name] > 0 for name in left_out):
            return _left_out(left_out)
    if names := _without_gradient(steps):
        return Evidence(f"No gradient ever reached {listed(names)}.")
    if _is_cleared_before_optimizer(steps):
        cure = "Call zero_grad() after the optimizer's step, not between backward() and step()."
        return Evidence("The gradients are cleared before the optimizer gets them.", cure=cure)
    if names := _in_no_optimizer(steps):
        return _left_out(names)
    return None


def _left_out(names: list[str]) -> Evidence:
    return Evidence(
        f"No optimizer that took a step holds {listed(names)}.",
        cure="Build the optimizer from model.parameters() once the model is complete, with any adapter, and call its "
        "step(). Keep layers in an nn.ModuleList, not a list.",
    )


def _without_gradient(steps: StepsView) -> list[str]:
    """The tensors that never had a gradient, or for too long only one of zeros."""
    norms = steps.largest_gradient_norms()
    if all(norm == NO_GRADIENT for norm in norms.values()) and not steps.held_tensors:
        raise Skip("no tensor's .grad was ever set, so the gradients must be kept elsewhere")
    idle = {name for name, norm in norms.items() if norm == NO_GRADIENT} - steps.changed_tensors
    if steps.detailed[-1].number >= tolerances.ZERO_GRADIENT_STEPS or steps.is_long_run:
        idle |= {name for name, norm in norms.items() if norm == 0}
    if not idle:
        return []
    # An expert may be idle, as long as another one in its list learns.
    learning = norms.keys() - idle
    excused = tuple(prefix for prefix in steps.expert_prefixes() if any(name.startswith(prefix) for name in learning))
    return [name for name in norms if name in idle and not name.startswith(excused)]


def _is_cleared_before_optimizer(steps: StepsView) -> bool:
    """Whether every step that had a gradient gave the optimizer none."""
    with_gradient = [step for step in steps.detailed if total_norm(step.passes[-1].norms_after) > 0]
    applied = [total_norm(step.update.norms) for step in with_gradient if step.update is not None]
    return bool(steps.held_tensors and applied) and all(norm == 0 for norm in applied)


def _in_no_optimizer(steps: StepsView) -> list[str]:
    """The tensors that no optimizer updated, and that did not change in another way."""
    updated = steps.held_tensors | steps.changed_tensors
    names = [name for name in steps.detailed[-1].tensor_names if name not in updated]
    if not names:
        return []
    if steps.changed_tensors and not steps.held_tensors:
        raise Skip("the weights are updated, but not by an optimizer that holds them")
    # After only one step, the optimizer that holds them may just not have had its turn.
    has_stepped_twice = steps.count > 1
    has_many_passes = len(steps.detailed[0].passes) >= tolerances.PASSES_WITHOUT_STEP
    will_never_step = steps.count == 0 and (steps.foreign_steps > 1 or has_many_passes)
    if not (has_stepped_twice or will_never_step):
        raise Skip(_NO_SECOND_STEP)
    return names
