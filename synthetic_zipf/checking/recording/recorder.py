"""Turns the events of a training loop into a record."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.logits import likeliest_logits, min_logits
from synthetic_zipf.checking.calls.modules import unwrapped
from synthetic_zipf.checking.calls.tensors import tensors_in
from synthetic_zipf.checking.loss.gradient_hooks import on_gradient
from synthetic_zipf.checking.loss.live import live_readers
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.recording.figure_log import FigureLog
from synthetic_zipf.checking.recording.forward import Forward, copy_of_call
from synthetic_zipf.checking.recording.graph import Graph
from synthetic_zipf.checking.recording.hooks import Hooks
from synthetic_zipf.checking.recording.late_edits import LateEditLog
from synthetic_zipf.checking.recording.optimizer_log import OptimizerLog
from synthetic_zipf.checking.recording.record import MAX_LOGGED_STEPS, Record
from synthetic_zipf.checking.recording.silent_updates import SilentUpdates, SkippedSteps
from synthetic_zipf.checking.recording.step_log import StepLog
from synthetic_zipf.checking.recording.trainable import TrainableTensors
from synthetic_zipf.checking.rows.ledger import BatchRows, Ledger, copy_of_rows
from synthetic_zipf.checking.rows.orientation import is_time_major
from synthetic_zipf.checking.torch_internals import after_this_backward_pass, is_in_backward_pass
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.language import LanguageSource

_CALLS_THAT_SHOW_ORIENTATION = 4
"""The first call may only try the model on made-up ids. But looking can mean a search of the source's splits."""


@dataclass
class _Backward:
    """A backward pass that is running, in a step that is kept in detail."""

    norms_before: Floats
    forwards: list[Forward] = field(default_factory=list)


class Recorder:
    """Records while its `with` block runs: the rows and figures of every step, and a few steps in detail.

    A step ends when an optimizer that holds the model steps, after a gradient has arrived. If there is no such
    optimizer, or it steps inside the backward pass, a change in the weights ends a step.

    `after_first_step` gets a record of that step alone, also if none of its calls was seen. It may raise a `Refusal`
    into the loop. `find_processes` is called now and then, since a loop may set up its process group at any time.
    """

    def __init__(
        self,
        model: nn.Module,
        source: LanguageSource,
        after_first_step: Callable[[Record], None] = lambda _: None,
        find_processes: Callable[[], None] = lambda: None,
    ) -> None:
        self._model, self._source, self._after_first_step = unwrapped(model), source, after_first_step
        self._find_processes = find_processes
        self._min_logits = min_logits(source)
        self._layers = _layers_that_show_mode(self._model)
        self._hooks = Hooks(model, self)
        self._tensors = TrainableTensors(self._model)
        self._steps = StepLog(self._tensors)
        self._figures = FigureLog(self._model, self._tensors)
        self._optimizers = OptimizerLog()
        self._silent_updates = SilentUpdates(self._tensors, self._optimizers)
        self._skipped = SkippedSteps()
        self._late_edits = LateEditLog()
        self._ledger = Ledger(source)
        self._evaluation_ledger: Ledger | None = None

        # Of the run.
        self._is_time_major: bool | None = None
        self._had_gradients_at_start = False
        self._has_announced_first_step = False

        # Of the current step, and of the one before.
        self._forward: Forward | None = None
        self._backward: _Backward | None = None
        self._step_has_gradient = False
        self._step_is_in_eval_mode = False
        self._last_step_began_clear = False
        self._last_step_was_detailed = False

        # For the record.
        self._held_tensors: set[str] = set()
        self._tensors_with_rate: set[str] = set()
        self._steps_in_eval_mode: list[int] = []
        self._foreign_steps = 0
        self._has_unseen_gradients = False

    def __enter__(self) -> "Recorder":
        self._hooks.__enter__()
        self._hooks.guarded(self._begin)
        return self

    def __exit__(self, *exception: object) -> None:
        self._hooks.guarded(self._end)
        self._hooks.__exit__()
        self._forward = self._backward = None

    def _begin(self) -> None:
        self._find_processes()
        if not self._step_has_gradient:
            self._tensors.refresh()
            self._had_gradients_at_start = self._tensors.any_has_gradient()

    def _end(self) -> None:
        self._late_edits.release()
        self._end_silent_step()

    def record(self) -> Record:
        """The record so far. It does not raise, since the end of a user's `with` block calls it."""
        if self._hooks.error:
            return Record(error=self._hooks.error)
        try:
            return Record(
                steps=self._steps.steps(),
                step_count=self._steps.count,
                held_tensors=frozenset(self._held_tensors),
                tensors_with_rate=frozenset(self._tensors_with_rate),
                checksums=(self._tensors.checksums(),),
                rates=self._optimizers.rates(self._number),
                steps_in_eval_mode=tuple(self._steps_in_eval_mode),
                late_edits=tuple(self._late_edits.edits),
                figures=(self._figures.figures(self._number),),
                has_optimizer=not self._optimizers.is_empty,
                optimizer_starts=tuple(self._optimizers.starts),
                seen_rows=(self._ledger.seen_rows(),),
                evaluated_rows=(self._evaluation_ledger.seen_rows(),) if self._evaluation_ledger else (),
                foreign_steps=self._foreign_steps,
                has_unseen_gradients=self._has_unseen_gradients,
            )
        except Exception:
            return Record(error=traceback.format_exc())

    @property
    def _number(self) -> int:
        """The current step as the loop counts it. `StepLog` leaves out the steps that a gradient scaler skips."""
        return self._steps.count + self._skipped.count

    @property
    def _awaits_first_gradient(self) -> bool:
        return self._steps.count == 0 and not self._step_has_gradient

    # The forward pass.

    def before_call(self, call: Call) -> None:
        self._drop_failed_backward()
        self._late_edits.release()
        if self._awaits_first_gradient:
            self._find_processes()
            if self._steps.calls < _CALLS_THAT_SHOW_ORIENTATION:
                self._is_time_major = is_time_major(self._source, call.ids)
            if not sharded_modules(self._model):
                self._tensors.refresh()
        self._end_silent_step()
        self._announce_first_step()
        if not self._step_has_gradient:
            self._note_leftover_gradient()
        self._steps.calls += 1
        call = call.as_time_major() if self._is_time_major else call
        copy = copy_of_call(call) if self._steps.wants_detail else None
        is_in_eval_mode = not any(module.training for module in self._layers)
        self._forward = Forward(call.grid, copy_of_rows(call), copy, is_in_eval_mode)

    def before_evaluation(self, call: Call) -> None:
        if self._is_time_major is None:  # Training has not begun.
            return
        call = call.as_time_major() if self._is_time_major else call
        if call.grid.width > 1:  # Otherwise it generates text.
            self._evaluation_ledger = self._evaluation_ledger or Ledger(self._source)
            self._evaluation_ledger.add(copy_of_rows(call), self._number)

    def after_call(self, returned: Any) -> None:
        forward, self._forward = self._forward, None
        if forward is None:
            return
        results = {name: tensor for name, tensor in tensors_in(returned).items() if tensor.grad_fn is not None}
        if self._awaits_first_gradient and forward.call is not None:
            graph = Graph(results.values())
            self._tensors.find_unlisted(graph.leaves())
            self._figures.note_first_call(filter(None, [*graph.dtypes(), forward.call.autocast]))
        if forward.call is not None:
            forward.readers = live_readers(self._model, forward.call, results, self._min_logits)
            forward.readings = dict.fromkeys(forward.readers)  # Keeps the order of the results.
        logits_name = likeliest_logits(results, forward.grid, self._min_logits)
        if logits_name is not None and self._figures.wants_logits(self._number, results[logits_name].shape[-1]):
            forward.keep(logits_name, results[logits_name])
        loss_name = next((name for name, tensor in results.items() if tensor.ndim == 0), None)
        if loss_name is not None and not self._figures.has_read_logits:
            forward.keep(loss_name, results[loss_name])
        for name, tensor in results.items():
            note = partial(self._hooks.guarded, self._on_gradient, forward, name)
            on_gradient(tensor, note, before_casts=name in forward.readers or name == logits_name)

    def _note_leftover_gradient(self) -> None:
        """A step that begins with a gradient, where the last one did not, is worth keeping in detail."""
        begins_clear = not self._tensors.largest_has_gradient()
        if self._last_step_began_clear and not begins_clear:
            self._steps.choose_uncleared_step()
        self._last_step_began_clear = begins_clear

    # The backward pass.

    def _on_gradient(self, forward: Forward, name: str, gradient: Tensor) -> None:
        """One result of a call has got its gradient."""
        if forward.rows is not None:
            self._on_first_gradient(forward, forward.rows)
        forward.read(name, gradient)
        if (result := forward.take(name)) is not None:
            note = self._figures.note_logits if result.ndim else self._figures.note_returned_loss
            note(result, gradient)

    def _on_first_gradient(self, forward: Forward, rows: BatchRows) -> None:
        if not self._step_has_gradient:
            self._figures.begin_step(self._number)
            self._step_has_gradient = True
            self._step_is_in_eval_mode = True  # Until a call is not.
        self._step_is_in_eval_mode &= forward.is_in_eval_mode
        self._ledger.add(rows, self._number)
        forward.rows = None
        if forward.call is not None and self._steps.wants_detail:
            (self._backward or self._begin_backward()).forwards.append(forward)

    def _begin_backward(self) -> _Backward:
        self._tensors.remember_values()
        self._backward = _Backward(self._tensors.gradient_norms())
        after_this_backward_pass(partial(self._hooks.guarded, self._end_backward, self._backward))
        return self._backward

    def _end_backward(self, backward: _Backward) -> None:
        self._backward = None
        added = self._steps.add_pass([forward.as_batch() for forward in backward.forwards], backward.norms_before)
        self._skipped.note_pass(added.norms_after)

    def _drop_failed_backward(self) -> None:
        """A backward pass that raised never reports its end. A loop may catch the error and go on."""
        if self._backward is not None and not is_in_backward_pass():
            self._backward = None

    # The update.

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if not (self._optimizers.knows(optimizer) or self._tensors.shares_any_with(optimizer)):
            self._foreign_steps += 1
            return
        self._drop_failed_backward()
        self._late_edits.forget()  # Any edit so far prepared the gradients for this optimizer.
        self._silent_updates.are_inside_backward |= self._backward is not None
        if self._awaits_first_gradient:
            self._note_step_without_call()
        # Where several optimizers share a model, the first has already ended the step.
        follows_another = bool(self._steps.updated) and not self._step_has_gradient and not has_closure
        is_inside_backward = self._silent_updates.are_inside_backward
        checksum = None if follows_another or is_inside_backward else self._tensors.checksum_of_sample()
        self._optimizers.note_step(optimizer, self._number, checksum)
        if not has_closure and not is_inside_backward:  # A closure has yet to compute the gradient.
            self._note_gradients(optimizer)

    def after_step(self, optimizer: Optimizer) -> None:
        if not self._optimizers.knows(optimizer):
            return
        if self._silent_updates.are_inside_backward:  # One tensor at a time, which ends no step.
            self._optimizers.note_rate(optimizer, self._number)
            return
        if self._step_has_gradient:
            # If the model was sharded inside the block, the first step measured tensors that FSDP had replaced.
            if self._steps.count == 0 and not self._tensors.held_in(optimizer.param_groups):
                self._figures.forget_norms()
            self._note_gradients(optimizer)  # With a closure, they exist only now. Otherwise this does nothing.
            self._end_step()
        self._note_update(optimizer)
        self._announce_first_step()

    def _announce_first_step(self) -> None:
        if self._steps.count and not self._has_announced_first_step:
            self._has_announced_first_step = True
            self._after_first_step(Record(steps=self._steps.steps()))

    def _note_step_without_call(self) -> None:
        if self._tensors.any_has_gradient() and not self._had_gradients_at_start:
            self._has_unseen_gradients = True
            self._after_first_step(Record(has_unseen_gradients=True))
        self._had_gradients_at_start = False

    def _note_gradients(self, optimizer: Optimizer) -> None:
        self._steps.note_gradients(optimizer)
        self._figures.note_gradients(optimizer)

    def _note_update(self, optimizer: Optimizer) -> None:
        """Of the step that has ended."""
        held = self._tensors.held_in(optimizer.param_groups)
        self._steps.updated |= held
        self._held_tensors |= held
        if not held <= self._tensors_with_rate:
            self._tensors_with_rate |= self._tensors.held_in(g for g in optimizer.param_groups if g.get("lr") != 0)
        if (step := self._number - 1) >= 0:
            self._optimizers.note_rate(optimizer, step)
            self._figures.note_update()
            if self._last_step_was_detailed:
                self._late_edits.hold(optimizer, step)

    def _end_step(self, *, is_manual: bool = False) -> None:
        if self._step_is_in_eval_mode and self._steps.count < MAX_LOGGED_STEPS:
            self._steps_in_eval_mode.append(self._steps.count)
        self._last_step_was_detailed = self._steps.wants_detail
        if self._last_step_was_detailed:
            self._find_processes()
        self._steps.end_step(is_manual=is_manual)
        self._step_has_gradient = False

    def _end_silent_step(self) -> None:
        if self._silent_updates.has_updated(after_gradient=self._step_has_gradient):
            self._figures.note_update()
            self._end_step(is_manual=True)
        if self._skipped.has_scaler_moved_on() and self._step_has_gradient:
            self._figures.note_skipped_step()
            self._skipped.count += 1
            self._step_has_gradient = False


def _layers_that_show_mode(model: nn.Module) -> list[nn.Module]:
    """A wrapper and its loss may stay in training mode, while the model inside them does not."""
    leaves = [module for module in model.modules() if not list(module.children())]
    return [leaf for leaf in leaves if isinstance(leaf, nn.Dropout) or list(leaf.parameters())] or [model]
