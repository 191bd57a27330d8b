"""Puts hooks on a model and on all optimizers, and passes their events to a listener.

The hooks change nothing, raise nothing into the run but a `Refusal`, and appear in no pickle or deep copy of the
model. But `torch.jit.script` refuses a module that has them.
"""

import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.modules import positional_names, unwrapped
from synthetic_zipf.checking.pausing import pause_depth
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.checking.torch_internals import forbids_graph_breaks, hidden_from_copies, is_inside_torch_func


class Listener(Protocol):
    def before_call(self, call: Call) -> None:
        """The outermost module that gets token ids is about to run, with gradients on."""

    def after_call(self, returned: Any) -> None:
        """That module has returned, or has raised. It follows `before_evaluation` too."""

    def before_evaluation(self, call: Call) -> None:
        """It is about to run in evaluation mode, with gradients off."""

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        """Any optimizer is about to step. It may hold another model."""

    def after_step(self, optimizer: Optimizer) -> None: ...


class Hooks:
    """Attached for the length of a `with` block, which may be entered again later."""

    def __init__(self, model: nn.Module, listener: Listener) -> None:
        self._model, self._listener = model, listener
        self.error = ""
        """The traceback of the first error in the listener. After it, the listener hears nothing more."""
        self.running_module = 0
        """The id of the module whose call the listener is following, or 0."""
        # Compiled code calls these as they are, between its graphs.
        self.before_call, self.after_call, self.before_step, self.after_step = (
            torch.compiler.disable(partial(self._unless_paused, handler))
            for handler in (self._before_call, self._after_call, self._before_step, self._after_step)
        )
        # Marks that function, so that the compiler runs it while tracing, and does not trace into it.
        torch.compiler.assume_constant_result(forbids_graph_breaks)

    def __enter__(self) -> None:
        if self in _attached:
            raise ValueError("This run is already being watched: enter its block once at a time.")
        self._pause_depth = pause_depth()
        self._entry_points = _entry_points(self._model)
        with ExitStack() as undo:
            for module in self._entry_points:
                handles = (
                    module.register_forward_pre_hook(_on_forward_begin, prepend=True, with_kwargs=True),
                    module.register_forward_hook(partial(_on_forward_end, id(module)), always_call=True),
                )
                for handle in handles:
                    undo.enter_context(hidden_from_copies(handle))
                    undo.enter_context(handle)
            _attach(self)
            self._undo = undo.pop_all()

    def __exit__(self, *exception: object) -> None:
        _detach(self)
        self._undo.close()
        self.running_module = 0

    def guarded(self, handler: Callable[..., None], *args: Any) -> None:
        """Calls `handler` while the hooks are attached. An error in it ends the record, but not the run."""
        if self.error or self not in _attached:
            return
        try:
            handler(*args)
        except Refusal:
            raise
        except Exception:
            self.error = traceback.format_exc()

    def _unless_paused(self, handler: Callable[..., None], *args: Any) -> None:
        if pause_depth() == self._pause_depth:
            self.guarded(handler, *args)

    def _before_call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # A tracer or a transform passes stand-ins for tensors, in a call that is no training.
        is_jit_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        is_traced = is_jit_tracing or torch.compiler.is_compiling() or is_inside_torch_func()
        if is_traced or module not in self._entry_points:
            return
        name, parameters = self._entry_points[module]
        call = Call.of(name, parameters, args, kwargs)
        if call.ids_name is None:
            return
        self.running_module = id(module)
        if torch.is_grad_enabled():
            self._listener.before_call(call)
        else:
            self._listener.before_evaluation(call)

    def _after_call(self, returned: Any) -> None:
        self.running_module = 0
        self._listener.after_call(returned)

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        step_arguments = *args[1:], *kwargs.values()  # The first is the optimizer itself.
        self._listener.before_step(optimizer, any(map(callable, step_arguments)))

    def _after_step(self, optimizer: Optimizer) -> None:
        self._listener.after_step(optimizer)


def _entry_points(model: nn.Module) -> dict[nn.Module, tuple[str, list[str]]]:
    """The modules that a loop might call with tokens, each with its name and its positional parameters.

    They are the model, and whatever in it holds an embedding.
    """
    names = {module: name for name, module in unwrapped(model).named_modules()}
    found = {}
    for module in model.modules():
        if isinstance(module, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule):
            continue  # DDP passes each call on to a module inside it, and TorchScript takes no hooks.
        holds_embedding = any(isinstance(inner, nn.Embedding) and inner is not module for inner in module.modules())
        if holds_embedding or unwrapped(module) is unwrapped(model):
            found[module] = names[unwrapped(module)], positional_names(module)
    return found


_attached: tuple[Hooks, ...] = ()
_optimizer_hooks = ExitStack()
_lock = threading.Lock()


def _attach(hooks: Hooks) -> None:
    """All watches share one pair of optimizer hooks, since torch's table must not change while another thread steps."""
    global _attached
    with _lock:
        if not _attached:
            _optimizer_hooks.enter_context(register_optimizer_step_pre_hook(_on_step_begin))
            _optimizer_hooks.enter_context(register_optimizer_step_post_hook(_on_step_end))
        _attached = (*_attached, hooks)


def _detach(hooks: Hooks) -> None:
    global _attached
    with _lock:
        _attached = tuple(other for other in _attached if other is not hooks)
        if not _attached:
            _optimizer_hooks.close()


# torch.compile traces the functions below. So they compare modules by id, and do as little as they can.


def _on_forward_begin(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for hooks in _attached:
        if not hooks.running_module and (torch.is_grad_enabled() or not module.training) and _may_break_graph():
            hooks.before_call(module, args, kwargs)


def _on_forward_end(module_id: int, module: nn.Module, args: tuple[Any, ...], returned: Any) -> None:
    for hooks in _attached:
        if hooks.running_module == module_id and _may_break_graph():
            hooks.after_call(returned)


def _on_step_begin(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for hooks in _attached:
        hooks.before_step(optimizer, args, kwargs)


def _on_step_end(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for hooks in _attached:
        hooks.after_step(optimizer)


def _may_break_graph() -> bool:
    """Under fullgraph=True we may not, and only a hook on the compiled wrapper can listen."""
    return not (torch.compiler.is_dynamo_compiling() and forbids_graph_breaks())
