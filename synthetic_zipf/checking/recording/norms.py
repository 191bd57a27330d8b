"""Sums of squares over a model's weights, gradients or update. They are taken at every step, so they must be cheap.

Each stays on the device as a tensor, so that no step waits for it. A shard's squares are multiplied by the number of
shards, so that the mean over the processes is the sum over the whole model.
"""

import math
from collections.abc import Container, Sequence

import torch
from torch import Tensor, nn

from synthetic_zipf.checking.model.weights import local_numbers, shard_count
from synthetic_zipf.checking.torch_internals import flattened

MAX_COPIED_WEIGHTS = 1 << 22
"""The update is measured on a copy of the weights. Of a model with more, only a share is copied."""
_SMALL_TENSOR = 1 << 12
"""A tensor up to this size is always copied whole."""
_MAX_DOT_TERMS, _ROW_TERMS = 1 << 15, 1 << 10
"""A longer vector than the first is summed in rows as long as the second."""


class StepNorms:
    """Measures one step of some trainable tensors. Make it before they change."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = self._uncounted = tensors
        self._device = tensors[0].device
        self._share = min(1, MAX_COPIED_WEIGHTS / max(1, sum(map(Tensor.numel, tensors))))
        self._is_plain = self._share == 1 and all(map(self._is_ordinary, tensors))
        """Such tensors can simply be joined, which takes far fewer operations."""
        self._before = self._copy()

    def weight_squares(self) -> Tensor:
        """Call it before they change."""
        return _sum_of_squares(self._before) if self._is_plain else self._squares_of(self._tensors)

    def gradient_totals(self, held: Container[int]) -> tuple[Tensor, Tensor] | None:
        """Of the tensors whose ids are in `held`, and which no earlier call counted.

        It gives their squares, and the sum of their absolute values. In a large model, that sum is from a sample.
        """
        gradients = [tensor.grad for tensor in self._uncounted if id(tensor) in held and tensor.grad is not None]
        self._uncounted = [tensor for tensor in self._uncounted if id(tensor) not in held]
        if not gradients:
            return None
        if self._is_plain and not any(gradient.is_sparse for gradient in gradients):
            joined = _as_vector(gradients)
            return _sum_of_squares(joined), joined.abs_().sum()
        sizes = [(sample.abs().sum() * weight).to(self._device) for sample, weight in map(self._sample, gradients)]
        return self._squares_of(gradients), _as_vector(sizes).sum()

    def update_squares(self) -> Tensor | None:
        """An estimate, if only a share of the weights was copied. None if their number has changed."""
        now = self._copy()
        return _sum_of_squares(now.sub_(self._before)) if now.shape == self._before.shape else None

    def _is_ordinary(self, tensor: Tensor) -> bool:
        return type(tensor) is nn.Parameter and tensor.is_floating_point() and tensor.device == self._device

    def _copy(self) -> Tensor:
        if self._is_plain:
            return _as_vector(self._tensors)
        samples = map(self._sample, self._tensors)
        return _as_vector([sample.to(self._device) * math.sqrt(weight) for sample, weight in samples])

    def _sample(self, tensor: Tensor) -> tuple[Tensor, float]:
        """The first columns of every row, and how many numbers each stands for. FSDP splits only the rows."""
        numbers = torch.atleast_1d(local_numbers(tensor))
        columns = max(1, numbers.shape[-1])
        kept = columns if tensor.numel() <= _SMALL_TENSOR else math.ceil(columns * self._share)
        return _widened(numbers[..., :kept]), columns / kept * shard_count(tensor)

    def _squares_of(self, tensors: Sequence[Tensor]) -> Tensor:
        parts = []
        for tensor in tensors:
            numbers = torch.atleast_1d(local_numbers(tensor))
            # By row, since one float32 sum of millions of terms loses digits.
            norms = torch.linalg.vector_norm(numbers, dim=-1, dtype=torch.promote_types(numbers.dtype, torch.float32))
            parts.append(norms.to(self._device) * math.sqrt(shard_count(tensor)))
        return _sum_of_squares(_as_vector(parts))


def _as_vector(tensors: Sequence[Tensor]) -> Tensor:
    """A copy of all their numbers, as one vector."""
    with torch.no_grad():
        return _widened(flattened(tensors))


def _widened(numbers: Tensor) -> Tensor:
    return numbers.float() if numbers.itemsize < torch.float32.itemsize else numbers


def _sum_of_squares(numbers: Tensor) -> Tensor:
    """In parts, since a dot product of millions of terms loses digits, and squaring them first takes fresh memory."""
    if len(numbers) <= _MAX_DOT_TERMS:
        return numbers.dot(numbers)
    whole = len(numbers) - len(numbers) % _ROW_TERMS
    by_row = torch.linalg.vector_norm(numbers[:whole].view(-1, _ROW_TERMS), dim=1)
    return _sum_of_squares(by_row) + _sum_of_squares(numbers[whole:])
