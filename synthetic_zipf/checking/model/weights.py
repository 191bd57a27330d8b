"""Looks at a model's weights, whether those are whole, sharded, sparse or offloaded."""

import math
from typing import Any

import torch
from torch import Tensor, nn


def local_part(tensor: Any) -> Tensor:
    """This process's part of a sharded tensor, or the whole of any other. It shares the tensor's memory."""
    local: Tensor = tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor.detach()
    return local


def local_numbers(tensor: Tensor) -> Tensor:
    """The numbers of `local_part` as a dense, real tensor."""
    numbers = local_part(tensor)
    if numbers.is_sparse:
        numbers = numbers.coalesce().values()
    return torch.view_as_real(numbers.resolve_conj()) if numbers.is_complex() else numbers


def device_of(model: nn.Module) -> torch.device:
    """Where the model takes its input. Offloaded weights are on the meta device, and do not count."""
    devices = (tensor.device for tensor in (*model.parameters(), *model.buffers()) if not tensor.is_meta)
    return next(devices, torch.device("cpu"))


def sharded_modules(model: nn.Module) -> list[Any]:
    """The modules that FSDP2 has sharded."""
    return [module for module in model.modules() if hasattr(type(module), "reshard")]


def is_tensor_parallel(model: nn.Module) -> bool:
    """Whether the weights are spread over processes in another way than FSDP2's alone."""
    placements = [tensor.placements for tensor in model.parameters() if hasattr(tensor, "placements")]
    if not sharded_modules(model):
        return bool(placements)
    # FSDP2 takes one axis of the mesh, or two if it replicates along the first.
    return any(len(ways) > (2 if ways[0].is_replicate() else 1) for ways in placements)


def shard_count(tensor: Any) -> int:
    """Into how many parts a tensor is split over the processes."""
    placements = getattr(tensor, "placements", ())
    return math.prod(tensor.device_mesh.size(axis) for axis, way in enumerate(placements) if not way.is_replicate())


def has_unmarked_shards(model: nn.Module) -> bool:
    """Whether FSDP1, DeepSpeed or Megatron has split the weights into parts that look like whole tensors."""
    if any(type(module).__name__ == "FullyShardedDataParallel" for module in model.modules()):
        return True
    return any(hasattr(x, "ds_id") or getattr(x, "tensor_model_parallel", False) for x in model.parameters())
