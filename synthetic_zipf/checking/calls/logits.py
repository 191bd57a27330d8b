"""Tells by their names and shapes which of a model's results might be logits."""

import torch
from torch import Tensor

from synthetic_zipf.sources.language import LanguageSource


def min_logits(source: LanguageSource) -> int:
    """The fewest logits that a position can have: one for each id up to the highest that the source draws."""
    return int(source.vocabulary.ids[-1]) + 1


def by_position(tensor: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """A view of `tensor` as (rows, positions, anything), for ids of `shape`. None if it has no such form."""
    rows, width = shape
    if tensor.ndim == 2 and len(tensor) == rows * width:  # Flattened for a loss.
        return torch.unflatten(tensor, 0, shape)
    if tensor.ndim != 3 or len(tensor) != rows:
        return None
    is_transposed = tensor.shape[2] == width and tensor.shape[1] != width and not tensor.is_contiguous()
    if is_transposed:
        return tensor.transpose(1, 2)
    if tensor.shape[1] < width:
        return None
    return tensor[:, -width:]  # Prompt tuning puts virtual tokens first.


def logit_names(results: dict[str, Tensor], shape: tuple[int, ...], min_size: int) -> list[str]:
    """The results that might score a vocabulary at every position of ids of `shape`."""
    candidates = ["logits"] if "logits" in results else [name for name in results if "hidden" not in name]
    names = []
    for name in candidates:
        scores = by_position(results[name], shape)
        if scores is not None and scores.is_floating_point() and scores.shape[-1] >= min_size:
            names.append(name)
    return names
