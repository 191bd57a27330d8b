"""Notices the end of a step that no optimizer announces, by a change in the weights.

A loop may update them by hand, or through copies. Or its optimizers may step inside the backward pass, one tensor at a
time.
"""

import gc
from functools import cached_property

from torch.optim import Optimizer

from synthetic_zipf.checking.recording.optimizer_log import OptimizerLog
from synthetic_zipf.checking.recording.trainable import TrainableTensors


class SilentUpdates:
    def __init__(self, tensors: TrainableTensors, optimizers: OptimizerLog) -> None:
        self._tensors, self._optimizers = tensors, optimizers
        self._last_checksum = 0
        self.are_inside_backward = False

    def has_updated(self, *, after_gradient: bool) -> bool:
        """Whether the loop has done so since this was last asked. Without a gradient, a change is no update."""
        if not (self._optimizers.is_empty or self.are_inside_backward):
            return False
        previous, self._last_checksum = self._last_checksum, self._tensors.checksum_of_largest()
        if not after_gradient or previous == self._last_checksum:
            return False
        # Nor is it one if an optimizer has yet to take its first step. SAM moves the weights between its two passes.
        return self.are_inside_backward or not self._is_held_by_an_optimizer

    @cached_property
    def _is_held_by_an_optimizer(self) -> bool:
        """An optimizer that has not stepped is known to no hook. So this looks at every object, once."""
        optimizers = (thing for thing in gc.get_objects() if issubclass(type(thing), Optimizer))
        return any("param_groups" in vars(one) and self._tensors.shares_any_with(one) for one in optimizers)
