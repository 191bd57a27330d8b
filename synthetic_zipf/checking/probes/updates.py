"""A step must change the weights."""

from collections import Counter
from itertools import compress, groupby

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault, listed
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.accumulation import total_norm
from synthetic_zipf.checking.views.steps import StepsView

UPDATES_LOST = Fault(
    "updates-lost",
    summary="Steps change nothing: the learning rate sits at 0, or every update of a tensor rounds away.",
    cure="Give the schedule the run's number of optimizer steps, and step it once after each of them.",
    not_reported="A warm-up. A schedule's last step. A group that is held at 0 throughout. A short run.",
    lies_in="loop",
)


@UPDATES_LOST.probe(StepsView)
def steps_change_nothing(steps: StepsView) -> Evidence | None:
    """It is a fault if 16 steps in a row change no weight, or have the rate 0 in all groups. At the start it takes
    50. After 50 steps, each tensor that had a gradient and a rate must have changed."""
    if stall := _longest_stall(steps):
        where = f"from step {stall[0]} to step {stall[-1]}, of {len(steps.rates)} steps"
        if (steps.rates[stall] == 0).all():
            return Evidence(f"The learning rate is 0 {where}.")
        cure = "Look for a learning rate so low that updates round away, or a gradient scaler that skips every step."
        return Evidence(f"No weight changes {where}.", cure=cure)
    if not steps.held_tensors:
        raise Skip("no optimizer that holds the weights took a step")
    if steps.count < tolerances.LONG_RUN_STEPS:
        raise Skip("the run is too short")
    names = _unchanged_despite_gradient(steps)
    if not names:
        return None
    if steps.rates[-1] > steps.rates[:-1].max():
        raise Skip("the learning rate is still warming up")
    if not steps.changed_tensors and (steps.update_norms > 0).any():
        raise Skip("the weights were put back as they began")
    return Evidence(
        f"After {steps.count} steps with a gradient and a learning rate, there is no change in {listed(names)}.",
        cure="An update that is too small for its weight's precision rounds away. Keep the weights in float32, and "
        "compute in half precision with autocast. If they are in float32, raise the learning rate.",
    )


def _longest_stall(steps: StepsView) -> range:
    """The longest stretch of steps that changed nothing, if that is too long for a schedule to mean it."""
    is_stalled = steps.rates == 0
    # The update is known only for the first steps. There it decides, since some optimizers do not use their rate.
    known = np.flatnonzero(~np.isnan(steps.update_norms[: len(is_stalled)]))
    is_stalled[known] = steps.update_norms[known] == 0
    stalls, start = [], 0
    for value, alike in groupby(is_stalled.tolist()):
        stretch = range(start, start + len(list(alike)))
        least = tolerances.LONG_RUN_STEPS if start == 0 else tolerances.MIN_STALLED_STEPS
        is_warm_up = start == 0 and steps.rates[stretch[-1]] > steps.rates[0]
        if value and len(stretch) >= least and not is_warm_up:
            stalls.append(stretch)
        start = stretch.stop
    return max(stalls, key=len, default=range(0))


def _unchanged_despite_gradient(steps: StepsView) -> list[str]:
    """The tensors that had a rate, and a gradient in most of the detailed steps, and are just as they began."""
    steps_with_gradient: Counter[str] = Counter()
    for step in steps.detailed:
        if step.update is not None:
            matters = step.update.norms > tolerances.MIN_GRADIENT_THAT_MATTERS * total_norm(step.update.norms)
            steps_with_gradient.update(compress(step.tensor_names, matters))
    unchanged = steps.tensors_with_rate - steps.changed_tensors
    enough = tolerances.MOST * len(steps.detailed)
    trainable = steps.detailed[-1].tensor_names
    return [name for name in trainable if name in unchanged and steps_with_gradient[name] > enough]
