"""Notes what a training loop does to a model, through torch's hooks, and changes nothing."""

import inspect
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from synthetic_zipf.checking.calls import Call, head_beside, logit_names, tensors_in, unwrapped
from synthetic_zipf.checking.gradients import on_gradient, read_hidden, read_logits
from synthetic_zipf.checking.hooks import after_call, before_call, entrances, forbids_graph_breaks, listeners
from synthetic_zipf.checking.ledger import MAX_DOCUMENTS, Ledger
from synthetic_zipf.checking.record import Backward, Batch, Record, Step
from synthetic_zipf.checking.weights import (
    gradient_norms,
    gradient_versions,
    holds_any,
    mark_of,
    sharded_modules,
    stray_parameters,
)
from synthetic_zipf.sources.language import LanguageSource

_FIRST_STEPS, _LATER_STEPS = 4, 8
_MAX_PASSES = 1024


@dataclass
class _Forward:
    """A call that waits for its gradient."""

    rows: Tensor | None
    call: Call | None
    batch: Batch | None = None


class Recorder:
    """Keeps a few steps in detail, and the documents of every step."""

    def __init__(self, model: nn.Module, source: LanguageSource) -> None:
        self._outermost, self._model = model, unwrapped(model)
        self._vocab_size = int(source.vocabulary.ids[-1]) + 1
        self._ledger = Ledger(source)
        self._first: list[Step] = []
        self._later: deque[Step] = deque(maxlen=_LATER_STEPS)
        self._count = self._other_steps = 0
        self._step: Step | None = Step(0)
        self._backward: Backward | None = None
        self._is_due = False
        """Whether a gradient has arrived since an optimizer last stepped."""
        self._last_rows: Tensor | None = None
        self._states: WeakKeyDictionary[Optimizer, Any] = WeakKeyDictionary()
        self._updated: set[str] = set()
        self._held: set[str] = set()
        self._versions: dict[int, int] = {}
        self._weights: dict[str, Tensor] = {}
        self._strays: dict[str, Tensor] = {}
        self._initial: dict[str, Tensor] = {}
        self._last_mark = 0.0
        self._marks: Tensor | None = None
        self.caller = 0
        self._has_missed = self._is_clear = False
        self._error = ""
        self.begin_call, self.end_call = self._as_hook(self._begin_call), self._as_hook(self._end_call)
        torch.compiler.assume_constant_result(forbids_graph_breaks)

    def _as_hook(self, note: Callable[..., None]) -> Any:
        """Compiled code calls it as it is, between its graphs."""
        return torch.compiler.disable(partial(self._safely, note))

    def _safely(self, note: Callable[..., None], *args: Any) -> None:
        """An error of ours ends the record, never the run."""
        try:
            if not self._error:
                note(*args)
        except Exception:
            self._error = traceback.format_exc()

    def start(self) -> None:
        if self in listeners:
            raise ValueError("This run is already being watched: enter its block once at a time.")
        self._note_weights()
        self._names = entrances(self._outermost)
        self._hooks = ExitStack()
        for module in self._names:
            self._hooks.enter_context(module.register_forward_pre_hook(before_call, prepend=True, with_kwargs=True))
            self._hooks.enter_context(module.register_forward_hook(partial(after_call, id(module)), always_call=True))
        self._hooks.enter_context(register_optimizer_step_pre_hook(self._as_hook(self._before_step)))
        self._hooks.enter_context(register_optimizer_step_post_hook(self._as_hook(self._after_step)))
        listeners.append(self)

    def stop(self) -> None:
        listeners.remove(self)
        self._hooks.close()
        self.caller, self._backward = 0, None

    def __enter__(self) -> "Recorder":
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def record(self) -> Record:
        unfinished = [self._step] if self._step and self._step.passes else []
        changed = {
            name
            for name, tensor in self._weights.items()
            if name in self._initial and mark_of(tensor).item() != self._initial[name].item()
        }
        steps = sorted([*self._first, *self._later, *unfinished], key=lambda step: step.number)
        oddities = self._other_steps, self._has_missed, self._error
        return Record(steps, self._count, set(self._held), changed, [self._ledger.sightings()], *oddities)

    def _begin_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if module not in self._names:
            return
        call = Call.of(*self._names[module], args, kwargs)
        if call.ids_name is None:
            return
        if self._count == 0 and not self._is_due and not sharded_modules(self._model):
            self._note_weights()
        if not self._states:
            self._note_step_by_hand()
        if not self._is_due:
            self._note_leftovers()
        self.caller = id(module)
        self._forward = _Forward(Ledger.copy_of(call), None)
        if self._step:
            device = call.tensors[call.ids_name].device.type
            autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            self._forward.call = replace(call.map(lambda _, tensor: tensor.detach().clone()), autocast=autocast)

    def _end_call(self, output: Any) -> None:
        forward, self.caller = self._forward, 0
        results = {name: tensor for name, tensor in tensors_in(output).items() if tensor.grad_fn is not None}
        head, readable = None, []
        if call := forward.call:
            head = None if "logits" in results else head_beside(self._model, call.module, self._vocab_size)
            readable = list(results)[:1] if head else logit_names(results, call.ids.shape, self._vocab_size)
            cut = replace(call, is_cut=True)
            if not readable and (readable := logit_names(results, cut.ids.shape, self._vocab_size)):
                forward.call = cut
            if self._count == 0 and not self._is_due:
                self._strays = stray_parameters(self._model, results.values())
                self._weights |= self._strays
        for name, tensor in results.items():
            if name in readable:
                held = [(tensor.detach(), tensor._version)]
                on_gradient(tensor, partial(self._safely, self._read, forward, held, head, name == readable[0]))
            else:
                tensor.register_hook(partial(self._safely, self._at_result, forward, name))

    def _read(self, forward: _Forward, held: list[Any], head: Any, is_first: bool, gradient: Tensor) -> None:
        """Of several results that might be logits, the first counts, unless only another shows a cross-entropy."""
        if (batch := self._arrive(forward)) and held:
            result, version = held.pop()  # Let go of it: a loop may keep its loss, and so this hook.
            with suppress(torch.OutOfMemoryError):
                reading = (
                    read_hidden(result, gradient, head, batch.call)
                    if head
                    else read_logits(result, gradient, batch.call.ids.shape, is_intact=result._version == version)
                )
                if reading and reading.is_cross_entropy and (is_first or not batch.reading):
                    batch.reading = reading

    def _at_result(self, forward: _Forward, name: str, gradient: Tensor | None) -> None:
        if gradient is not None and (batch := self._arrive(forward)) and gradient.numel() <= batch.call.ids.size:
            batch.gradients[name] = gradient.detach().cpu().clone()

    def _arrive(self, forward: _Forward) -> Batch | None:
        """Notes that a call has got a gradient. Returns its batch, in a step that is kept in detail."""
        rows, forward.rows = forward.rows, None
        if rows is None or self not in listeners:
            return forward.batch
        # R-Drop, SAM and L-BFGS take one batch through the model several times for a single gradient.
        is_again = self._is_due and self._largest.grad is None and self._last_rows is not None
        if not (is_again and torch.equal(rows, self._last_rows)):  # type: ignore[arg-type]
            self._ledger.add(rows, self._count)
        self._last_rows, self._is_due = rows, True
        if forward.call and self._step and len(self._step.passes) < _MAX_PASSES:
            forward.batch = Batch(forward.call)
            (self._backward or self._begin_backward(self._step)).batches.append(forward.batch)
        return forward.batch

    def _begin_backward(self, step: Step) -> Backward:
        norms = gradient_norms(self._weights.values())
        if not step.passes:
            step.names = list(self._weights)
            step.updated_before = self._updated
            self._initial = {
                n: self._initial[n] if n in self._initial else mark_of(t) for n, t in self._weights.items()
            }
        backward = self._backward = Backward(norms, norms)
        step.passes.append(backward)

        def end() -> None:
            backward.after, self._backward = gradient_norms(self._weights.values()), None
            self._versions = gradient_versions(self._weights.values())

        # Queued twice over, to come after the callbacks in which DDP and FSDP finish the gradients.
        queue = torch.autograd.Variable._execution_engine.queue_callback
        queue(lambda: queue(partial(self._safely, end)))
        return backward

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self not in listeners:
            return
        weights = chain(self._model.parameters(), self._strays.values())
        if optimizer not in self._states and not holds_any(optimizer, weights):
            self._other_steps += 1
            return
        if not self._states:  # So no change in the weights before this was a step.
            for step in [*self._first, *filter(None, [self._step])]:
                step.updated_before = set()
        self._note_resume(optimizer)
        if self._count == 0 and not self._is_due:
            self._has_missed |= any(tensor.grad is not None for tensor in self._weights.values())
        if not any(map(callable, (*args[1:], *kwargs.values()))):  # A closure has yet to compute the gradient.
            self._note_applied()

    def _after_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self not in listeners or optimizer not in self._states or self._backward:  # One may step inside a pass.
            return
        if self._is_due:
            self._note_applied()
            self._next_step()
        stepped = {id(tensor) for group in optimizer.param_groups for tensor in group["params"]}
        self._updated |= {name for name, tensor in self._weights.items() if id(tensor) in stepped}
        self._held |= self._updated

    def _note_step_by_hand(self) -> None:
        """Where no optimizer holds the weights, a step is a change in the weights."""
        last, self._last_mark = self._last_mark, mark_of(self._largest).item()
        if self._is_due and last != self._last_mark:
            self._next_step()
            self._updated = set(self._weights)

    def _note_leftovers(self) -> None:
        """A step that begins with a gradient, where the last one did not, is worth keeping in detail."""
        was_clear, self._is_clear = self._is_clear, self._largest.grad is None
        if was_clear and not self._is_clear and not self._step and len(self._first) < 2 * _FIRST_STEPS:
            self._step = Step(self._count)

    def _note_applied(self) -> None:
        step = self._step
        if step and step.applied is None and 0 < len(step.passes) < _MAX_PASSES and not self._backward:
            step.applied = gradient_norms(self._weights.values())
            now = gradient_versions(self._weights.values())
            # A gradient that is new has been rescaled once already.
            step.rescalings = max((n - self._versions.get(key, -1) for key, n in now.items()), default=0)
            step.loss_scale = _loss_scale()

    def _next_step(self) -> None:
        if self._step:
            is_lasting = self._count < _FIRST_STEPS or (self._step.stale and len(self._first) < 2 * _FIRST_STEPS)
            (self._first if is_lasting else self._later).append(self._step)
        self._count += 1
        self._is_due, self._updated = False, set()
        is_kept = self._count < _FIRST_STEPS or self._count % (1 << self._count.bit_length() - 2) == 0
        self._step = Step(self._count) if is_kept else None  # Steps 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 ...
        if is_kept:
            self._note_weights()

    def _note_resume(self, optimizer: Optimizer) -> None:
        """A resume brings a new optimizer or a new state. The weights tell from which step it goes on."""
        is_new = self._states.get(optimizer) is not optimizer.state
        self._states[optimizer] = optimizer.state
        if self._count < MAX_DOCUMENTS:
            mark = mark_of(self._largest)
            if self._marks is None:
                self._marks = mark.new_empty(MAX_DOCUMENTS)
            self._marks[self._count] = mark
            if is_new and self._count > 1:
                self._ledger.resume(self._count, self._marks[: self._count + 1].tolist().index(mark.item()))

    def _note_weights(self) -> None:
        """Again and again, since a loop may shard, wrap or freeze the model after the watch has begun."""
        trainable = {n: t for n, t in self._model.named_parameters() if t.requires_grad and not is_lazy(t)}
        old, self._weights = self._weights, trainable | self._strays
        self._initial = {name: mark for name, mark in self._initial.items() if self._weights.get(name) is old[name]}
        self._largest = max(self._weights.values(), key=Tensor.numel, default=torch.zeros(1))


def _loss_scale() -> float:
    """The scale of the gradient scaler that is taking this step. It leaves no other trace that clipping does not."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "step" and isinstance(scaler := frame.f_locals.get("self"), torch.GradScaler):
            return scaler.get_scale()
    return 1.0
