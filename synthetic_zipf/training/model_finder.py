"""Watches whichever model some code trains, without being told which."""

from contextlib import ExitStack
from functools import wraps
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.modules import positional_names
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.recording.processes import Processes
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.sources.base import Source
from synthetic_zipf.training.check import Run, watch

_HOW_TO_CALL = (
    "The script must call model(ids) in its own process, and not through .forward, with inputs_embeds, or inside a "
    "compiled function."
)


class ModelFinder:
    """Inside its block, it starts a `watch` on the outermost module that is called on token ids with gradients on."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._model: nn.Module | None = None
        self._run: Run | None = None
        self._searching, self._watching, self._patches = ExitStack(), ExitStack(), ExitStack()
        self.processes = Processes()

    def __enter__(self) -> Self:
        # torch's hook for all modules does not get keyword arguments, which is how transformers passes the ids.
        original = nn.Module.__call__
        consider = torch.compiler.disable(self._consider)

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and self._run is None and torch.is_grad_enabled():
                consider(module, args, kwargs)
            return original(module, *args, **kwargs)

        _patch(self._searching, nn.Module, "__call__", call)
        self._searching.enter_context(register_optimizer_step_pre_hook(torch.compiler.disable(_refuse_unseen_training)))
        if dist.is_available():
            self._keep_process_group_for_shards()
        return self

    def __exit__(self, *exception: Any) -> None:
        """Call `finish` first. Without that, the run is taken to have failed, and the processes exchange nothing."""
        self._searching.close()
        failure = RuntimeError("The script did not finish.")
        self._watching.__exit__(type(failure), failure, None)
        self._patches.close()

    def finish(self) -> Run:
        """Ends the watch. Every process must call this."""
        self._searching.close()
        if self._run is None:
            raise Refusal(f"No module was called on token ids with gradients on. {_HOW_TO_CALL}")
        self.processes.find()
        self._watching.close()
        return self._run

    def _consider(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = Call.of("", positional_names(module), args, kwargs)
        # Some scripts count their operations on the meta device.
        if call.ids_name is None or call.ids_tensor.is_meta:
            return
        if not any(tensor.requires_grad and not tensor.is_meta for tensor in module.parameters()):
            return
        self._searching.close()
        if isinstance(module, nn.Embedding):
            raise Refusal(f"The first module to get token ids is a bare embedding. {_HOW_TO_CALL}")
        try:
            self._model, self._run = module, watch(module, self._source)
        except ValueError as error:
            raise Refusal(error) from None
        self._watching.enter_context(self._run)
        self.processes.find()

    def _keep_process_group_for_shards(self) -> None:
        """A report on a sharded model needs the process group. So the script's call to destroy that is put off."""
        destroy = dist.destroy_process_group

        @wraps(destroy)
        def destroy_or_put_off(group: Any = None) -> None:
            self.processes.find()
            if self._model is not None and sharded_modules(self._model):
                self._patches.callback(destroy, group)
            else:
                destroy(group)

        _patch(self._patches, dist, "destroy_process_group", destroy_or_put_off)


def _patch(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _refuse_unseen_training(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    if any(tensor.grad is not None for group in optimizer.param_groups for tensor in group["params"]):
        raise Refusal(f"An optimizer took a step, but no module was called on token ids. {_HOW_TO_CALL}")
