"""Notes which optimizers step a model, when one of them begins or is loaded, and which weights it then finds."""

from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer

from synthetic_zipf.checking.recording.record import OptimizerStart

_MAX_STARTS = 1 << 10
_MAX_CHECKSUMS = 1 << 18


class OptimizerLog:
    def __init__(self) -> None:
        self.starts: deque[OptimizerStart] = deque(maxlen=_MAX_STARTS)
        self._states: WeakKeyDictionary[Optimizer, Any] = WeakKeyDictionary()
        self._checksums: Tensor | None = None
        """Of the weights before each step. They stay on the device, so that no step waits for it."""
        self.is_empty = True

    def knows(self, optimizer: Optimizer) -> bool:
        return optimizer in self._states

    def note_step(self, optimizer: Optimizer, step: int, checksum: Tensor | None) -> None:
        """Call it before the optimizer steps. `checksum` is None if another has already changed the weights."""
        # load_state_dict gives an optimizer a new state object.
        is_start = self._states.get(optimizer) is not optimizer.state
        self._states[optimizer] = optimizer.state
        self.is_empty = False
        if checksum is None:
            return
        if self._checksums is None:
            self._checksums = checksum.new_full([_MAX_CHECKSUMS], torch.iinfo(checksum.dtype).min)
        if is_start:
            matches = (self._checksums[:step] == checksum.item()).nonzero()
            self.starts.append(OptimizerStart(step, int(matches[-1]) if len(matches) else None))
        if step < _MAX_CHECKSUMS:
            self._checksums[step] = checksum
