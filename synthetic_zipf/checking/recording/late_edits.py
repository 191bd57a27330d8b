"""Notes what a loop does to its gradients after the optimizer's step, when it can no longer matter."""

from collections import deque
from itertools import accumulate

import torch
from torch import Tensor
from torch.optim import Optimizer

from synthetic_zipf.checking.model.weights import local_numbers
from synthetic_zipf.checking.recording.record import LateEdit
from synthetic_zipf.checking.torch_internals import in_place_edits

_MAX_HELD_NUMBERS = 1 << 20
"""Clearing a gradient frees its memory, unless we hold it. So only the smallest are held."""
_MAX_KEPT = 64


class LateEditLog:
    def __init__(self) -> None:
        self.edits: deque[LateEdit] = deque(maxlen=_MAX_KEPT)
        self._held: list[tuple[Tensor, int]] = []
        self._step, self._norm = 0, 0.0

    def hold(self, optimizer: Optimizer, step: int) -> None:
        """Call it after the optimizer's step."""
        every = (tensor.grad for group in optimizer.param_groups for tensor in group["params"])
        gradients = sorted((gradient for gradient in every if gradient is not None), key=Tensor.numel)
        affordable = sum(total <= _MAX_HELD_NUMBERS for total in accumulate(map(Tensor.numel, gradients)))
        self._held = [(gradient, in_place_edits(gradient)) for gradient in gradients[:affordable]]
        self._step, self._norm = step, self._held_norm()

    def release(self) -> None:
        """Call it before the next call of the model."""
        if self._held and 0 < self._norm < float("inf"):
            edits = max(in_place_edits(gradient) - before for gradient, before in self._held)
            self.edits.append(LateEdit(self._step, self._held_norm() / self._norm, edits))
        self.forget()

    def forget(self) -> None:
        self._held = []

    def _held_norm(self) -> float:
        numbers = [local_numbers(gradient).ravel().cpu().float() for gradient, _ in self._held]
        return float(torch.cat(numbers).square().sum().sqrt()) if numbers else 0.0
