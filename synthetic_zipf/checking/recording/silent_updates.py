"""Notices the end of a step that no optimizer announces.

A loop may update the weights by hand, or through copies. Or its optimizers may step inside the backward pass, one
tensor at a time. A gradient scaler that skips a step does not call the optimizer either.
"""

import gc
from functools import cached_property
from typing import TypeVar

import torch
from torch.optim import Optimizer

from synthetic_zipf.checking.recording.optimizer_log import OptimizerLog
from synthetic_zipf.checking.recording.trainable import TrainableTensors
from synthetic_zipf.checking.torch_internals import scale_updates
from synthetic_zipf.sampling.draws import Floats

T = TypeVar("T")

_LARGEST_UNSCALED_NORM = 100
"""A first gradient beyond this may come from a gradient scaler, so it is worth looking for one."""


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
        return any("param_groups" in vars(one) and self._tensors.shares_any_with(one) for one in _existing(Optimizer))


class SkippedSteps:
    def __init__(self) -> None:
        self.count = 0
        self._scalers: list[torch.GradScaler] | None = None
        self._updates = 0

    def note_pass(self, gradient_norms: Floats) -> None:
        """Only the first backward pass counts."""
        if self._scalers is None:
            may_be_scaled = not (gradient_norms < _LARGEST_UNSCALED_NORM).all()
            self._scalers = _existing(torch.GradScaler) if may_be_scaled else []
            self._updates = sum(map(scale_updates, self._scalers))

    def has_scaler_moved_on(self) -> bool:
        """Whether a scaler has ended a step since this was last asked."""
        previous, self._updates = self._updates, sum(map(scale_updates, self._scalers or ()))
        return previous != self._updates


def _existing(kind: type[T]) -> list[T]:
    """For objects that are known to no hook. It looks at every object of the process, so it is slow."""
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kind)]
