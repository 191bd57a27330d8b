"""Tells by their names and shapes which of a model's results might be logits."""

import torch
from torch import Tensor

from synthetic_zipf.checking.calls.call import Grid
from synthetic_zipf.sources.language import LanguageSource


def min_logits(source: LanguageSource) -> int:
    """The fewest logits that a position can have: one for each id up to the highest that the source draws."""
    return int(source.vocabulary.ids[-1]) + 1


def by_position(tensor: Tensor, grid: Grid) -> Tensor | None:
    """A view of `tensor` as (rows, positions, anything). None if it has no such form."""
    rows, width, is_time_major = grid
    if tensor.ndim == 2 and len(tensor) == rows * width:  # Flattened for a loss.
        tensor = torch.unflatten(tensor, 0, (width, rows) if is_time_major else (rows, width))
    if is_time_major and tensor.shape[:2] == (width, rows):
        tensor = tensor.transpose(0, 1)
    if tensor.ndim != 3 or len(tensor) != rows:
        return None
    is_transposed = tensor.shape[2] == width and tensor.shape[1] != width and not tensor.is_contiguous()
    if is_transposed:
        return tensor.transpose(1, 2)
    if tensor.shape[1] < width:
        return None
    return tensor[:, -width:]  # Prompt tuning puts virtual tokens first.


def logit_names(results: dict[str, Tensor], grid: Grid, min_size: int) -> list[str]:
    """The results that might score a vocabulary at every position of `grid`."""
    names = []
    for name in _candidates(results):
        scores = by_position(results[name], grid)
        if scores is not None and scores.is_floating_point() and scores.shape[-1] >= min_size:
            names.append(name)
    return names


def likeliest_logits(results: dict[str, Tensor], grid: Grid, min_size: int) -> str | None:
    """The name of the first result that might be logits, by its size alone. It is cheaper than `logit_names`."""
    least = grid.rows * (grid.width - 1) * min_size
    names = (name for name in _candidates(results) if results[name].ndim > 1)
    return next(
        (name for name in names if results[name].shape[-1] >= min_size and results[name].numel() >= least), None
    )


def _candidates(results: dict[str, Tensor]) -> list[str]:
    return ["logits"] if "logits" in results else [name for name in results if "hidden" not in name]
