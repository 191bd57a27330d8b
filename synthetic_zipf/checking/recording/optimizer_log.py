"""Notes which optimizers step a model, and when one of them begins or is loaded."""

from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

from torch.optim import Optimizer

from synthetic_zipf.checking.recording.record import OptimizerStart

_MAX_STARTS = 1 << 10


class OptimizerLog:
    def __init__(self) -> None:
        self.starts: deque[OptimizerStart] = deque(maxlen=_MAX_STARTS)
        self._states: WeakKeyDictionary[Optimizer, Any] = WeakKeyDictionary()

    def knows(self, optimizer: Optimizer) -> bool:
        return optimizer in self._states

    def note_step(self, optimizer: Optimizer, step: int) -> None:
        """Call it before the optimizer steps."""
        # load_state_dict gives an optimizer a new state object.
        if self._states.get(optimizer) is not optimizer.state:
            self._states[optimizer] = optimizer.state
            self.starts.append(OptimizerStart(step, _steps_in_state(optimizer)))


def _steps_in_state(optimizer: Optimizer) -> int | None:
    """Adam and most others count their steps for each tensor. SGD does not."""
    if not optimizer.state:
        return 0
    states = [*optimizer.state.values(), *optimizer.param_groups]
    return max((int(state["step"]) for state in states if isinstance(state, dict) and "step" in state), default=None)
