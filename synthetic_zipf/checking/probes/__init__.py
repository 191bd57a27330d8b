"""The faults that a report can name, each with the probes that look for it.

To add one, write it in the file of its family, and reports include it:

    WEIGHTS_FROZEN = Fault("weights-frozen", summary="No weight ever changes.", cure="Raise the learning rate.")

    @WEIGHTS_FROZEN.probe(StepsView)
    def nothing_changed(steps: StepsView) -> Evidence | None:
        '''The weights at the start are compared with those at the end.'''
        if steps.count == 0:
            raise Skip("no step ended")
        return None if steps.changed_tensors else Evidence(f"After {steps.count} steps, no weight has changed.")

A probe takes one view: `ModelView`, `LossView`, `StepsView` or `RowsView`. If that view is missing, it is skipped.
Evidence with `is_note=True` becomes a note, which does not change the verdict.
If an earlier fault would set it off too, say so in `SILENCES`. CONTRIBUTING.md has the steps for its tests and docs.
"""

from synthetic_zipf.checking.probes import (
    cache,
    clipping,
    context,
    data,
    evaluation,
    leaks,
    masking,
    modes,
    numerics,
    prompts,
    replicas,
    scale,
    shifts,
    steps,
    updates,
)
from synthetic_zipf.checking.probes.fault import Fault

_FAMILIES = (
    numerics,
    leaks,
    context,
    cache,
    shifts,
    masking,
    prompts,
    scale,
    steps,
    updates,
    clipping,
    modes,
    replicas,
    data,
    evaluation,
)

_DEFINITIONS = [value for family in _FAMILIES for value in vars(family).values()]
FAULTS = tuple(dict.fromkeys(value for value in _DEFINITIONS if isinstance(value, Fault)))
"""In the order in which they are probed."""
CODES = tuple(fault.code for fault in FAULTS)

SILENCES: dict[str, tuple[str, ...]] = {
    "non-finite": CODES[1:],
    "eval-not-repeatable": ("rows-leak", "ignores-context", "ignores-order", "cache-differs", "trains-in-eval-mode"),
    "sees-future": ("padding-leaks", "cache-differs"),
    "rows-leak": ("padding-leaks", "cache-differs"),
    "ignores-context": ("ignores-order", "cache-differs", "weights-not-trained"),
    "ignores-order": ("cache-differs",),
    "labels-not-shifted": ("padding-scored", "labels-dropped", "prompt-mask-wrong", "loss-misreported"),
    "labels-shifted-twice": ("padding-scored", "labels-dropped", "prompt-mask-wrong", "loss-misreported"),
    "padding-scored": ("loss-misreported",),
    "labels-dropped": ("loss-misreported",),
    "weights-not-trained": ("updates-lost",),
    "data-repeated": ("epochs-alike",),
}
"""For a finding, the later faults whose probes it would set off too. Those are skipped."""
