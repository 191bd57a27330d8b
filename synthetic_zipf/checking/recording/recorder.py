"""Turns the events of a training loop into a record."""

import traceback
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.logits import min_logits
from synthetic_zipf.checking.calls.modules import unwrapped
from synthetic_zipf.checking.calls.tensors import tensors_in
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.loss.gradient_hooks import on_gradient
from synthetic_zipf.checking.loss.live import LiveReader, live_readers
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.recording.hooks import Hooks
from synthetic_zipf.checking.recording.optimizer_log import OptimizerLog
from synthetic_zipf.checking.recording.record import MicroBatch, Record
from synthetic_zipf.checking.recording.step_log import StepLog
from synthetic_zipf.checking.recording.trainable import TrainableTensors
from synthetic_zipf.checking.rows.ledger import Ledger, copy_of_rows
from synthetic_zipf.checking.torch_internals import after_this_backward_pass, is_in_backward_pass
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.language import LanguageSource


@dataclass
class _Forward:
    """A call that waits for its gradients."""

    rows: Tensor | None
    """For the ledger. None once they have been given to it."""
    call: Call | None
    """A copy, if the step is kept in detail."""
    gradients_before: int
    """How many calls had got a gradient when this one was made."""
    readers: dict[str, LiveReader] = field(default_factory=dict)
    readings: dict[str, LossReading | None] = field(default_factory=dict)
    result_gradients: dict[str, Tensor] = field(default_factory=dict)

    def as_batch(self) -> MicroBatch:
        assert self.call is not None
        return MicroBatch(self.call, tuple(filter(None, self.readings.values())), dict(self.result_gradients))


@dataclass
class _Backward:
    """A backward pass that is running, in a step that is kept in detail."""

    norms_before: Floats
    forwards: list[_Forward] = field(default_factory=list)


class Recorder:
    """Records while its `with` block runs: the rows of every step, and a few steps in detail.

    A step ends when an optimizer that holds the model steps, after a gradient has arrived. Until such an optimizer
    has been seen, a change in the weights ends a step too.
    """

    def __init__(self, model: nn.Module, source: LanguageSource) -> None:
        self._model = unwrapped(model)
        self._min_logits = min_logits(source)
        self._hooks = Hooks(model, self)
        self._tensors = TrainableTensors(self._model)
        self._steps = StepLog(self._tensors)
        self._optimizers = OptimizerLog()
        self._ledger = Ledger(source)

        self._forward: _Forward | None = None
        self._backward: _Backward | None = None
        self._gradient_count = 0
        self._step_has_gradient = False
        self._last_step_began_clear = False
        self._last_checksum = 0

        self._held_tensors: set[str] = set()
        self._foreign_steps = 0
        self._has_unseen_gradients = False

    def __enter__(self) -> "Recorder":
        self._hooks.__enter__()
        if not self._step_has_gradient:
            self._hooks.guarded(self._tensors.refresh)
        return self

    def __exit__(self, *exception: object) -> None:
        self._hooks.__exit__()
        self._forward = self._backward = None

    def record(self) -> Record:
        """The record so far. It does not raise, since the end of a user's `with` block calls it."""
        if self._hooks.error:
            return Record(error=self._hooks.error)
        try:
            return Record(
                steps=self._steps.steps(),
                step_count=self._steps.count,
                held_tensors=frozenset(self._held_tensors),
                changed_tensors=self._tensors.changed(),
                has_optimizer=not self._optimizers.is_empty,
                optimizer_starts=tuple(self._optimizers.starts),
                seen_rows=(self._ledger.seen_rows(),),
                foreign_steps=self._foreign_steps,
                has_unseen_gradients=self._has_unseen_gradients,
            )
        except Exception:
            return Record(error=traceback.format_exc())

    @property
    def _awaits_first_gradient(self) -> bool:
        return self._steps.count == 0 and not self._step_has_gradient

    # The forward pass.

    def before_call(self, call: Call) -> None:
        self._drop_failed_backward()
        if self._awaits_first_gradient and not sharded_modules(self._model):
            self._tensors.refresh()
        if self._optimizers.is_empty:
            self._end_step_if_weights_changed()
        if not self._step_has_gradient:
            self._note_leftover_gradient()
        copy = _copy_of(call) if self._steps.wants_detail else None
        self._forward = _Forward(copy_of_rows(call), copy, self._gradient_count)

    def after_call(self, returned: Any) -> None:
        forward, self._forward = self._forward, None
        assert forward is not None
        results = {name: tensor for name, tensor in tensors_in(returned).items() if tensor.grad_fn is not None}
        if self._awaits_first_gradient:
            self._tensors.find_unlisted(results.values())
        if forward.call is not None:
            forward.readers = live_readers(self._model, forward.call, results, self._min_logits)
            forward.readings = dict.fromkeys(forward.readers)  # Keeps the order of the results.
        for name, tensor in results.items():
            note = partial(self._hooks.guarded, self._on_gradient, forward, name)
            on_gradient(tensor, note, before_casts=name in forward.readers)

    def _end_step_if_weights_changed(self) -> None:
        previous, self._last_checksum = self._last_checksum, self._tensors.checksum_of_largest()
        if self._step_has_gradient and previous != self._last_checksum:
            self._steps.end_step(is_manual=True)
            self._step_has_gradient = False

    def _note_leftover_gradient(self) -> None:
        """A step that begins with a gradient, where the last one did not, is worth keeping in detail."""
        begins_clear = not self._tensors.largest_has_gradient()
        if self._last_step_began_clear and not begins_clear:
            self._steps.choose_uncleared_step()
        self._last_step_began_clear = begins_clear

    # The backward pass.

    def _on_gradient(self, forward: _Forward, name: str, gradient: Tensor) -> None:
        """One result of a call has got its gradient."""
        if forward.rows is not None:
            self._on_first_gradient(forward, forward.rows)
        # The reader is dropped, since it holds the logits, and a loop that keeps its loss keeps this hook.
        if reader := forward.readers.pop(name, None):
            forward.readings[name] = reader.read(gradient)
        elif forward.call is not None and gradient.numel() <= forward.call.ids.size:  # At most one loss for each token.
            forward.result_gradients[name] = gradient.detach().cpu().clone()

    def _on_first_gradient(self, forward: _Forward, rows: Tensor) -> None:
        # Under R-Drop, a call is made before the previous one has its gradient. Under SAM, that gradient was cleared.
        overlaps_another = forward.gradients_before < self._gradient_count
        may_be_rerun = overlaps_another or not self._tensors.largest_has_gradient()
        self._ledger.add(rows, self._steps.count, may_be_rerun=may_be_rerun)
        forward.rows = None
        self._gradient_count += 1
        self._step_has_gradient = True
        if forward.call is not None and self._steps.wants_detail:
            (self._backward or self._begin_backward()).forwards.append(forward)

    def _begin_backward(self) -> _Backward:
        self._tensors.remember_values()
        self._backward = _Backward(self._tensors.gradient_norms())
        after_this_backward_pass(partial(self._hooks.guarded, self._end_backward, self._backward))
        return self._backward

    def _end_backward(self, backward: _Backward) -> None:
        self._backward = None
        self._steps.add_pass([forward.as_batch() for forward in backward.forwards], backward.norms_before)

    def _drop_failed_backward(self) -> None:
        """A backward pass that raised never reports its end. A loop may catch the error and go on."""
        if self._backward is not None and not is_in_backward_pass():
            self._backward = None

    # The optimizer's step.

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if not (self._optimizers.knows(optimizer) or self._tensors.shares_any_with(optimizer)):
            self._foreign_steps += 1
            return
        self._drop_failed_backward()
        if self._awaits_first_gradient:
            self._has_unseen_gradients |= self._tensors.any_has_gradient()
        # Where several optimizers share a model, the first has already ended the step.
        follows_another = bool(self._steps.updated) and not self._step_has_gradient and not has_closure
        checksum = None if follows_another or self._backward else self._tensors.checksum_of_sample()
        self._optimizers.note_step(optimizer, self._steps.count, checksum)
        if not has_closure and self._backward is None:  # A closure has yet to compute the gradient.
            self._steps.note_update()

    def after_step(self, optimizer: Optimizer) -> None:
        # Some optimizers step inside the backward pass, one tensor at a time. That ends no step.
        if not self._optimizers.knows(optimizer) or self._backward is not None:
            return
        if self._step_has_gradient:
            self._steps.note_update()
            self._steps.end_step()
            self._step_has_gradient = False
        held = self._tensors.held_by(optimizer)
        self._steps.updated |= held
        self._held_tensors |= held


def _copy_of(call: Call) -> Call:
    """With tensors of its own, and the autocast that is on now."""
    device_type = call.ids_tensor.device.type
    autocast = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
    return replace(call.map(lambda _, tensor: tensor.detach().clone()), autocast=autocast)
