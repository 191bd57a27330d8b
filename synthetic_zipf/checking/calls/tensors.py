"""Finds the tensors in nested arguments and results, and turns them into arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

Ids = NDArray[np.int64]


def map_tensors(value: Any, change: Callable[[str, Tensor], Any], name: str = "") -> Any:
    """A copy of nested dicts, lists and tuples, with `change(name, tensor)` in place of each tensor.

    A tensor's name is its key or field. In a plain sequence, it is the sequence's name and the index.
    """
    if isinstance(value, Tensor):
        return change(name, value)
    if isinstance(value, Mapping):
        return {key: map_tensors(item, change, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", [f"{name}.{index}" for index in range(len(value))])
        items = [map_tensors(item, change, item_name) for item_name, item in zip(names, value, strict=True)]
        is_named_tuple = hasattr(value, "_fields")
        return type(value)(*items) if is_named_tuple else type(value)(items)
    return value


def tensors_in(value: Any) -> dict[str, Tensor]:
    """Every tensor in a model's arguments or result, by name. The result may be an object such as a dataclass."""
    if hasattr(value, "__dict__") and not isinstance(value, Tensor | Mapping | tuple):
        value = vars(value)
    found: dict[str, Tensor] = {}
    map_tensors(value, found.setdefault)
    return found


def floats(tensor: Tensor) -> Floats:
    """A tensor as a float64 array. NumPy widens it, since not every device has float64."""
    return tensor.detach().cpu().float().numpy().astype(np.float64)


def ahead(values: NDArray[Any], distance: int) -> Ids:
    """At each position of each row, the value `distance` places later. Beyond the row's ends, that is -100."""
    rows, width = values.shape
    margin = abs(distance)
    padded = np.full((rows, width + 2 * margin), IGNORE_INDEX)
    padded[:, margin : margin + width] = values
    start = margin + distance
    return padded[:, start : start + width]


def holds_ahead(mask: Mask, distance: int) -> Mask:
    """At each position of each row, whether `mask` is true `distance` places later."""
    holds: Mask = ahead(mask, distance) == 1
    return holds


def distances_to_same(values: NDArray[Any]) -> Ids:
    """How far back the same value last stood along the last axis, and 0 for its first time."""
    order = np.argsort(values, kind="stable")  # Puts each value right after its previous time.
    is_same = np.diff(np.take_along_axis(values, order, -1)) == 0
    distances = np.zeros_like(order)
    np.put_along_axis(distances, order[..., 1:], np.diff(order) * is_same, -1)
    return distances
