"""Notes which optimizers step a model and at what rate, when one begins or is loaded, and which weights it finds."""

from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from synthetic_zipf.checking.recording.record import MAX_LOGGED_STEPS, OptimizerStart
from synthetic_zipf.sampling.draws import Floats

_MAX_STARTS = 1 << 10


class OptimizerLog:
    def __init__(self) -> None:
        self.starts: deque[OptimizerStart] = deque(maxlen=_MAX_STARTS)
        self._states: WeakKeyDictionary[Optimizer, Any] = WeakKeyDictionary()
        self._checksums: Tensor | None = None
        """Of the weights before each step. They stay on the device, so that no step waits for it."""
        self._rates = np.full(MAX_LOGGED_STEPS, np.nan)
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
            self._checksums = checksum.new_full([MAX_LOGGED_STEPS], torch.iinfo(checksum.dtype).min)
        if is_start:
            matches = (self._checksums[:step] == checksum.item()).nonzero()
            same_weights_at = int(matches[-1]) if len(matches) else None
            self.starts.append(OptimizerStart(step, same_weights_at, _has_history(optimizer)))
        if step < MAX_LOGGED_STEPS:
            self._checksums[step] = checksum

    def note_rate(self, optimizer: Optimizer, step: int) -> None:
        rates = [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
        if rates and step < MAX_LOGGED_STEPS:
            self._rates[step] = np.fmax(self._rates[step], max(rates))  # This ignores the NaN that is there at first.

    def rates(self, steps: int) -> Floats:
        return self._rates[:steps].copy()


def _has_history(optimizer: Optimizer) -> bool:
    """Most optimizers have no state before their first step. Those that do count their steps in it."""
    state = next((state for state in optimizer.state.values() if isinstance(state, dict) and state), None)
    return state is not None and float(state.get("step", 1)) > 0
