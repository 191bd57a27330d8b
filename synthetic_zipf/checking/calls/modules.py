"""Looks through torch's wrappers at the module that is really called, and at the parameters that it takes."""

import inspect
from collections.abc import Mapping

from torch import nn

from synthetic_zipf.checking.torch_internals import compiled_original


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside the wrappers for compilation and data parallelism."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    original = compiled_original(module)
    return module if original is None else unwrapped(original)


def forward_parameters(module: nn.Module) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(unwrapped(module).forward).parameters
    except ValueError:  # A TorchScript module has no signature.
        return {}


def positional_names(module: nn.Module) -> list[str]:
    """The names of the parameters that may be passed by position, in order."""
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [name for name, parameter in forward_parameters(module).items() if parameter.kind in kinds]


def output_layer_beside(model: nn.Module, name: str, min_logits: int) -> nn.Linear | None:
    """The output layer that stands beside the submodule `name`, or None.

    If there is one, that submodule is only the model's body: it returns hidden states, not logits.
    """
    if not name:
        return None
    parent = model.get_submodule(name.rpartition(".")[0])
    layers = [layer for layer in parent.children() if isinstance(layer, nn.Linear)]
    wide_enough = [layer for layer in layers if layer.out_features >= min_logits]
    return wide_enough[-1] if wide_enough else None
