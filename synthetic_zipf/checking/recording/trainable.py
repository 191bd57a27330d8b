"""Follows a model's trainable tensors: the norms of their gradients, and whether their values change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from synthetic_zipf.checking.calls.tensors import floats
from synthetic_zipf.checking.model.weights import local_numbers, shard_count, sharded_modules
from synthetic_zipf.checking.recording.record import NO_GRADIENT, Checksums
from synthetic_zipf.checking.torch_internals import in_place_edits
from synthetic_zipf.sampling.draws import Floats

_CHECKSUM_CHUNK = 1 << 18
_SAMPLE_VALUES = 1 << 10


class TrainableTensors:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._tensors: dict[str, Tensor] = {}
        self._unlisted: dict[str, Tensor] = {}
        self._first_checksums: dict[str, Tensor] = {}
        self.refresh()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._tensors)

    def refresh(self) -> None:
        """Lists them again, since a loop may shard, wrap or freeze the model after the watch has begun."""
        listed = {name: tensor for name, tensor in self._model.named_parameters() if not is_lazy(tensor)}
        trainable = {name: tensor for name, tensor in listed.items() if tensor.requires_grad}
        self.with_frozen = [*listed.values(), *self._unlisted.values()]
        """Every parameter, since a loop may unfreeze one before the next refresh."""
        old, self._tensors = self._tensors, trainable | self._unlisted
        for name in list(self._first_checksums):
            if self._tensors.get(name) is not old[name]:
                del self._first_checksums[name]
        # It stands for them all in the questions that are asked at every call.
        self._largest = max(self._tensors.values(), key=Tensor.numel, default=torch.zeros(1))
        # A step may change only a few rows of an embedding, but it changes all of a dense layer.
        embeddings = {id(module.weight) for module in self._model.modules() if isinstance(module, nn.Embedding)}
        dense = (tensor for tensor in self._tensors.values() if id(tensor) not in embeddings)
        self._largest_dense = max(dense, key=Tensor.numel, default=self._largest)

    def find_unlisted(self, leaves: Iterable[Tensor]) -> None:
        """Adds the parameters among `leaves` that the model does not list, as with layers in a plain list."""
        if sharded_modules(self._model):  # FSDP computes with stand-ins for the listed ones.
            return
        listed = set(self._model.parameters())
        unlisted = [leaf for leaf in leaves if type(leaf) is nn.Parameter and leaf not in listed]
        self._unlisted = {
            f"unlisted parameter {number} of shape {list(leaf.shape)}": leaf for number, leaf in enumerate(unlisted, 1)
        }
        self.refresh()

    def shares_any_with(self, optimizer: torch.optim.Optimizer) -> bool:
        """Frozen tensors count too."""
        held = ids_in(optimizer.param_groups)
        return any(id(tensor) in held for tensor in (*self._model.parameters(), *self._unlisted.values()))

    def held_in(self, groups: Iterable[dict[str, Any]]) -> set[str]:
        """The names of those in some of an optimizer's `param_groups`."""
        held = ids_in(groups)
        return {name for name, tensor in self._tensors.items() if id(tensor) in held}

    def largest_has_gradient(self) -> bool:
        return self._largest.grad is not None

    def any_has_gradient(self) -> bool:
        return any(tensor.grad is not None for tensor in self._tensors.values())

    def gradient_norms(self) -> Floats:
        """In the order of `names`."""
        gradients = {i: tensor.grad for i, tensor in enumerate(self._tensors.values()) if tensor.grad is not None}
        norms = np.full(len(self._tensors), NO_GRADIENT)
        if gradients:
            each = [_norm(local_numbers(gradient)) for gradient in gradients.values()]
            norms[list(gradients)] = floats(torch.stack([norm.to(each[0]) for norm in each]))  # One wait for all.
        return norms

    def gradient_edits(self) -> dict[int, int]:
        """How often each gradient has been changed in place, by the id of its tensor."""
        gradients = (tensor.grad for tensor in self._tensors.values())
        return {id(gradient): in_place_edits(gradient) for gradient in gradients if gradient is not None}

    def checksum_of_largest(self) -> int:
        return int(_checksum(self._largest))

    def checksum_of_sample(self) -> Tensor:
        """A checksum of a few weights. It is cheap enough for every step, and returns when a checkpoint is loaded."""
        numbers = local_numbers(self._largest_dense)
        return _checksum(numbers) if numbers.is_meta else _checksum_of_chunk(numbers.ravel()[:_SAMPLE_VALUES])

    def remember_values(self) -> None:
        """Notes the values of each tensor that is new, for `checksums`."""
        for name, tensor in self._tensors.items():
            if name not in self._first_checksums:
                self._first_checksums[name] = _checksum(tensor)

    def checksums(self) -> dict[str, Checksums]:
        return {
            name: Checksums(int(first), int(_checksum(self._tensors[name])), shard_count(self._tensors[name]) > 1)
            for name, first in self._first_checksums.items()
        }


def ids_in(groups: Iterable[dict[str, Any]]) -> set[int]:
    return {id(tensor) for group in groups for tensor in group["params"]}


def _norm(numbers: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(numbers, dtype=torch.promote_types(numbers.dtype, torch.float32))
    return norm


def _checksum(tensor: Tensor) -> Tensor:
    """It is the same on every device."""
    numbers = local_numbers(tensor)
    if numbers.is_meta:
        return torch.zeros((), dtype=torch.int64)
    return torch.stack([_checksum_of_chunk(chunk) for chunk in numbers.reshape(-1).split(_CHECKSUM_CHUNK)]).sum()


def _checksum_of_chunk(numbers: Tensor) -> Tensor:
    # The sum of running sums weights each value by its place, so that opposite changes do not cancel.
    return numbers.float().view(torch.int32).cumsum(0).sum()
