"""Looks at weights and their gradients, whether those are whole, sharded or sparse."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from synthetic_zipf.checking.gradients import floats
from synthetic_zipf.sampling.draws import Floats

_SAMPLE = 4096


def local_part(tensor: Any) -> Tensor:
    """This process's part of a sharded tensor, or the entries of a sparse one, as real numbers."""
    local: Tensor = tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor.detach()
    local = local.coalesce().values() if local.is_sparse else local
    return torch.view_as_real(local.resolve_conj()) if local.is_complex() else local


def mark_of(tensor: Tensor) -> Tensor:
    """A hash of a sample of the weights, which is the same on every device."""
    values = local_part(tensor)
    if values.is_meta:
        return torch.zeros((), dtype=torch.int64)
    sample = values.reshape(-1)[:: values.numel() // _SAMPLE | 1]
    return sample.float().view(torch.int32).cumsum(0).sum()


def gradient_norms(weights: Iterable[Tensor]) -> Floats:
    """With -1 where there is no gradient."""
    gradients = [tensor.grad for tensor in weights]
    norms = np.full(len(gradients), -1.0)
    if present := [i for i, gradient in enumerate(gradients) if gradient is not None]:
        parts = [local_part(gradients[i]) for i in present]
        each = [torch.linalg.vector_norm(x, dtype=torch.promote_types(x.dtype, torch.float32)) for x in parts]
        norms[present] = floats(torch.stack([norm.to(each[0]) for norm in each]))
    return norms


def gradient_versions(weights: Iterable[Tensor]) -> dict[int, int]:
    """How often each gradient has been changed in place, by the identity of its tensor."""
    return {tensor.grad._cdata: tensor.grad._version for tensor in weights if tensor.grad is not None}


def holds_any(optimizer: torch.optim.Optimizer, weights: Iterable[Tensor]) -> bool:
    return not set(weights).isdisjoint(tensor for group in optimizer.param_groups for tensor in group["params"])


def sharded_modules(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if hasattr(type(module), "reshard")]


def stray_parameters(model: nn.Module, results: Iterable[Tensor]) -> dict[str, Tensor]:
    """The parameters behind `results` that the model does not list, such as those of layers in a plain list."""
    if sharded_modules(model):  # FSDP computes with stand-ins.
        return {}
    nodes: list[Any] = [tensor.grad_fn for tensor in results]
    seen, listed, strays = set(nodes), set(model.parameters()), []
    for node in nodes:
        if type(leaf := getattr(node, "variable", None)) is nn.Parameter and leaf not in listed:
            strays.append(leaf)
        inputs = dict.fromkeys(other for other, _ in node.next_functions if other is not None and other not in seen)
        seen.update(inputs)
        nodes += inputs
    return {f"unlisted parameter {i} of shape {list(leaf.shape)}": leaf for i, leaf in enumerate(strays, 1)}
