"""Counts the steps of a run, and keeps a bounded number of them in detail."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from torch.optim import Optimizer

from synthetic_zipf.checking.recording.record import NO_GRADIENT, BackwardPass, MicroBatch, Step, Update
from synthetic_zipf.checking.recording.trainable import TrainableTensors
from synthetic_zipf.checking.torch_internals import pending_loss_scale, running_loss_scale
from synthetic_zipf.sampling.draws import Floats

_FIRST_STEPS = 4
_UNCLEARED_STEPS = 4
_LATEST_STEPS = 8
_MAX_PASSES = 1024


class StepLog:
    """Keeps the first few steps, the first few that begin with a gradient, and the latest of a thinning sample."""

    def __init__(self, tensors: TrainableTensors) -> None:
        self._tensors = tensors
        self.count = 0
        """How many steps have ended. It is also the number of the current one."""
        self.updated: frozenset[str] = frozenset()
        """The tensors that optimizers have updated since the current step began."""
        self.calls = 0
        """How many calls with gradients on the current step has made."""
        self._first: list[Step] = []
        self._uncleared: list[Step] = []
        self._latest: deque[Step] = deque(maxlen=_LATEST_STEPS)
        self._is_chosen = True
        self._follows_manual_update = False
        self._current: Step | None = None
        """None until a chosen step's first backward pass has ended."""
        self._edits_after_pass: dict[int, int] = {}

    @property
    def wants_detail(self) -> bool:
        """Whether the next backward pass is to be kept."""
        return self._is_chosen and (self._current is None or len(self._current.passes) < _MAX_PASSES)

    def choose_uncleared_step(self) -> None:
        """Keeps the current step in detail, though the sample would pass it over."""
        if len(self._uncleared) < _UNCLEARED_STEPS:
            self._is_chosen = True

    def add_pass(self, batches: Iterable[MicroBatch], norms_before: Floats) -> BackwardPass:
        """Call it as a backward pass ends."""
        backward = BackwardPass(tuple(batches), norms_before, self._tensors.gradient_norms())
        self._edits_after_pass = self._tensors.gradient_edits()
        step = self._current or Step(self.count, self._tensors.names, self.updated, self._follows_manual_update, ())
        self._current = replace(step, passes=(*step.passes, backward))
        return backward

    def note_gradients(self, optimizer: Optimizer) -> None:
        """Notes the gradients that an optimizer gets. Of several optimizers, the first counts."""
        if self._current is None or self._current.update is not None or not self.wants_detail:
            return
        # A gradient that is a new tensor counts as edited once.
        edits = [now - self._edits_after_pass.get(key, -1) for key, now in self._tensors.gradient_edits().items()]
        norms = self._tensors.gradient_norms()
        unscaled = np.where(norms == NO_GRADIENT, norms, norms / pending_loss_scale(optimizer))
        update = Update(unscaled, max(edits, default=0), running_loss_scale())
        self._current = replace(self._current, update=update)

    def end_step(self, *, is_manual: bool) -> None:
        if self._current is not None:
            self._keep(replace(self._current, calls=self.calls))
        self.count += 1
        self.calls = 0
        self.updated, self._follows_manual_update = frozenset(), is_manual
        self._current, self._is_chosen = None, _is_in_sample(self.count)
        if self._is_chosen:
            self._tensors.refresh()

    def steps(self) -> tuple[Step, ...]:
        """With the current one, if it has had a backward pass."""
        unfinished = [] if self._current is None else [self._current]
        kept = [*self._first, *self._uncleared, *self._latest, *unfinished]
        return tuple(sorted(kept, key=lambda step: step.number))

    def _keep(self, step: Step) -> None:
        began_with_gradient = (step.passes[0].norms_before > 0).any()
        if step.number < _FIRST_STEPS:
            self._first.append(step)
        elif began_with_gradient and len(self._uncleared) < _UNCLEARED_STEPS:
            self._uncleared.append(step)
        else:
            self._latest.append(step)


def _is_in_sample(number: int) -> bool:
    """Steps 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on: two for each doubling."""
    if number < _FIRST_STEPS:
        return True
    spacing = 1 << (number.bit_length() - 2)
    return number % spacing == 0
