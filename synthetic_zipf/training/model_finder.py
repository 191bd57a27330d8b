"""Watches whichever model some code trains, without being told which."""

from contextlib import ExitStack
from functools import wraps
from typing import Any, Self
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.modules import positional_names
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.recording.processes import Processes
from synthetic_zipf.checking.recording.trainable import ids_in
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.sources.base import Source
from synthetic_zipf.training.check import Run, watch

_HOW_TO_CALL = (
    "The script must call model(ids) in its own process, and not through .forward, with inputs_embeds, or inside a "
    "compiled function."
)


class ModelFinder:
    """Inside its block, it starts a `watch` on each outermost module that is called on token ids with gradients on.

    A script may also call a teacher, or build its model anew. So of several, it keeps the last that is trained.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs: dict[nn.Module, Run] = {}
        self._known: WeakSet[nn.Module] = WeakSet()
        """Every module of a model that has been considered."""
        self._trained: nn.Module | None = None
        self._search, self._process_group = ExitStack(), ExitStack()
        self.replaced_a_model = False
        """Whether a model that had been trained has given way to another."""
        self.processes = Processes()

    def __enter__(self) -> Self:
        # torch's hook for all modules does not get keyword arguments, which is how transformers passes the ids.
        original = nn.Module.__call__
        consider = torch.compiler.disable(self._consider)

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and torch.is_grad_enabled() and module not in self._known:
                consider(module, args, kwargs)
            return original(module, *args, **kwargs)

        _patch(self._search, nn.Module, "__call__", call)
        self._search.enter_context(register_optimizer_step_pre_hook(torch.compiler.disable(self._before_step)))
        if dist.is_available():
            self._keep_process_group_for_shards()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._search.close()
        for model in list(self._runs):
            self._abandon(model)
        self._process_group.close()

    def finish(self) -> Run:
        """Ends the watch. Every process must call this."""
        self._search.close()
        if not self._runs:
            raise Refusal(f"No module was called on token ids with gradients on. {_HOW_TO_CALL}")
        self.processes.find()
        runs, self._runs = list(self._runs.values()), {}
        for run in runs:
            run.__exit__(None)
        # No optimizer has chosen among models that are updated by hand, or that came after its last step.
        trained = [run for run in runs if len(run.steps)] if len(runs) > 1 else runs
        self.replaced_a_model |= len(trained) > 1
        return (trained or runs)[-1]

    def _consider(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = Call.of("", positional_names(module), args, kwargs)
        # Some scripts count their operations on the meta device.
        if call.ids_name is None or call.ids_tensor.is_meta:
            return
        if not any(tensor.requires_grad and not tensor.is_meta for tensor in module.parameters()):
            return
        parts = set(module.modules())
        self._known.update(parts)
        if self._trained in parts:  # A new wrapper round it, whose calls reach the model that is being watched.
            return
        if isinstance(module, nn.Embedding):
            if self._runs:
                return
            raise Refusal(f"The first module to get token ids is a bare embedding. {_HOW_TO_CALL}")
        for inner in parts & self._runs.keys():
            self._abandon(inner)
        try:
            self._runs[module] = watch(module, self._source).__enter__()
        except ValueError as error:
            raise Refusal(error) from None
        self.processes.find()

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if list(self._runs) == [self._trained]:
            return
        if not self._runs:
            if any(tensor.grad is not None for group in optimizer.param_groups for tensor in group["params"]):
                raise Refusal(f"An optimizer took a step, but no module was called on token ids. {_HOW_TO_CALL}")
            return
        held = ids_in(optimizer.param_groups)
        stepped = [model for model in self._runs if not held.isdisjoint(map(id, model.parameters()))]
        if not stepped or stepped[-1] is self._trained:
            return
        self.replaced_a_model |= self._trained is not None
        self._trained = stepped[-1]
        for model in self._runs.keys() - {self._trained}:
            self._abandon(model)

    def _abandon(self, model: nn.Module) -> None:
        """As after an error, so that the processes exchange nothing."""
        self._runs.pop(model).__exit__(RuntimeError)

    def _keep_process_group_for_shards(self) -> None:
        """A report on a sharded model needs the process group. So the script's call to destroy that is put off."""
        destroy = dist.destroy_process_group

        @wraps(destroy)
        def destroy_or_put_off(group: Any = None) -> None:
            self.processes.find()
            if any(map(sharded_modules, self._runs)):
                self._process_group.callback(destroy, group)
            else:
                destroy(group)

        _patch(self._process_group, dist, "destroy_process_group", destroy_or_put_off)


def _patch(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
