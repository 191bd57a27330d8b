"""What happens to the gradients between the backward pass and the next."""

import re
from typing import Any

from torch import Tensor, nn

from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.record import magnitude
from synthetic_zipf.checking.report import Finding

_WAKING_STEPS = 16
"""Each zero-initialised layer, and a warm-up from 0, keeps the gradient from those below it for one more step."""


@probe(
    "gradient-not-cleared",
    fault="A step begins with the last one's gradient.",
    cure="Call zero_grad() on every optimizer after its step.",
)
def gradient_not_cleared(case: Case) -> Outcome:
    """In a tensor that was just updated, a step's first backward pass must have nothing to add to. The
    steps that are kept in detail are looked at, and any that first finds a gradient where the last found None."""
    case.need_steps()
    if case.record.steps[-1].number == 0:
        raise Skip("no second step of an optimizer was seen")
    for step in case.record.steps:
        if step.stale:
            return f"Step {step.number} began with the last step's gradient in {_listed(step.stale)}."
    return None


@probe(
    "weights-not-trained",
    fault="A trainable tensor never gets a gradient, or no optimizer holds it.",
    cure="Freeze what is not meant to learn. Else look for a missing backward(), and for "
    "detach() or no_grad() on the way to the loss; with "
    "activation checkpointing, pass use_reentrant=False.",
    honest="Frozen tensors. LoRA's first steps. An idle expert. An optimizer that works on copies of the weights.",
    unless=("ignores-context",),
)
def weights_not_trained(case: Case) -> Outcome:
    """Each trainable tensor's gradient is looked at after the backward passes and as the optimizer gets it, and
    the tensor is looked for in the optimizers."""
    record = case.record
    if record.held and not record.steps:
        return "An optimizer took steps, but no gradient ever reached the model."
    case.need_steps()
    if idle := _idle(case):
        return f"No gradient ever reached {_listed(idle)}."
    taken = [step for step in record.steps if step.applied is not None and magnitude(step.passes[-1].after) > 0]
    if record.held and taken and all(step.applied is not None and magnitude(step.applied) == 0 for step in taken):
        cure = "Call zero_grad() after the optimizer's step, not between backward() and step()."
        return Finding("weights-not-trained", "The gradients are cleared before the optimizer gets them.", cure=cure)
    loose = [name for name in record.steps[-1].names if name not in record.held | record.changed]
    if not loose:
        return None
    if record.changed and not record.held:
        raise Skip("the weights are updated by other means than an optimizer that holds them")
    has_waited = record.step_count == 0 and (record.other_steps > 1 or len(record.steps[0].passes) >= _WAKING_STEPS)
    if record.step_count < 2 and not has_waited:
        raise Skip("no second step of an optimizer was seen")
    cure = (
        "Build the optimizer from model.parameters() once the model is complete, and call its step(). "
        "Keep layers in an nn.ModuleList, not a list."
    )
    return Finding("weights-not-trained", f"No optimizer that took a step holds {_listed(loose)}.", cure=cure)


def _idle(case: Case) -> list[str]:
    """The tensors that never had a gradient, or only one of zeros for too long. Experts may be idle."""
    record = case.record
    largest = dict.fromkeys(record.steps[-1].names, -1.0)
    for step in record.steps:
        for backward in step.passes:
            for name, norm in zip(step.names, backward.after, strict=True):
                if name in largest and not norm <= largest[name]:
                    largest[name] = norm
    if max(largest.values(), default=-1) < 0 and not record.held:
        raise Skip("the gradients are kept out of sight")
    zero_counts = record.steps[-1].number >= _WAKING_STEPS or case.has_run_long
    idle = [n for n, norm in largest.items() if (norm < 0 and n not in record.changed) or (norm == 0 and zero_counts)]
    experts = _experts(case, set(largest) - set(idle)) if idle else ()
    return [name for name in idle if not name.startswith(experts)]


def _experts(case: Case, learning: set[str]) -> tuple[str, ...]:
    """The lists of modules that learn, and that are called experts or of which some get only part of a batch."""
    call = case.calls[0][0]
    lists = {match[1] for name in learning if (match := re.match(r"(.*experts?\w*?\.)", name, re.IGNORECASE))}

    def tap(name: str, module: nn.Module, args: Any, output: Any) -> None:
        parent, _, index = name.rpartition(".")
        is_listed = isinstance(case.replayer.model.get_submodule(parent), nn.ModuleList | nn.ModuleDict) and index
        if is_listed and args and isinstance(args[0], Tensor) and args[0].is_floating_point() and args[0].ndim == 2:
            lists.update(f"{parent}." for other in learning if other.startswith(f"{parent}."))

    with case.replayer.tapping(tap):
        case.replayer.logits(call, training=True)
    return tuple(lists)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more tensors" if len(names) > 3 else "")
