"""The hooks on a watched model's modules, and who listens to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import nn

from synthetic_zipf.checking.calls import positional_names, unwrapped


class Listener(Protocol):
    caller: int
    """The id of the module whose call is under way, or 0."""
    begin_call: Any
    end_call: Any


listeners: list[Listener] = []


# The hooks on modules hold no recorder, so that a watched model can still be copied and pickled. And they compare no
# modules, which torch.compile cannot trace.
def before_call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for listener in listeners:
        if not listener.caller and torch.is_grad_enabled() and not forbids_graph_breaks():
            listener.begin_call(module, args, kwargs)


def after_call(module_id: int, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
    for listener in listeners:
        if listener.caller == module_id and not forbids_graph_breaks():
            listener.end_call(output)


def forbids_graph_breaks() -> bool:
    """Whether we are being traced with fullgraph=True, where only a hook on the compiled wrapper can listen."""
    tracer = getattr(torch._dynamo.symbolic_convert.tls, "current_tx", None)
    return bool(getattr(tracer, "one_graph", False))


@contextmanager
def unwatched() -> Iterator[None]:
    """Keeps our own calls out of every record."""
    paused, listeners[:] = listeners[:], []
    try:
        yield
    finally:
        listeners[:] = paused


def entrances(model: nn.Module) -> dict[nn.Module, tuple[str, list[str]]]:
    """The modules that a loop might call with tokens: the model, and whatever in it holds an embedding."""
    names = {module: name for name, module in unwrapped(model).named_modules()}
    return {
        module: (names[unwrapped(module)], positional_names(module))
        for module in model.modules()
        if not isinstance(module, nn.parallel.DistributedDataParallel | torch.jit.ScriptModule)
        and (unwrapped(module) is unwrapped(model) or any(map(_embeds, module.children())))
    }


def _embeds(module: nn.Module) -> bool:
    return any(isinstance(inner, nn.Embedding) for inner in module.modules())
