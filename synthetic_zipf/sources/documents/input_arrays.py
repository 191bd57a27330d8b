"""Converts the batch that a user passes to `log_prob` or `classify` into checked NumPy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX, integer_array


class InputArrays(NamedTuple):
    """A batch's token ids, with its mask and positions if it has them. All three have the same shape."""

    input_ids: NDArray[Any]
    attention_mask: NDArray[Any] | None
    position_ids: NDArray[Any] | None

    @classmethod
    def of(cls, input_ids: Any, attention_mask: Any = None, position_ids: Any = None) -> "InputArrays":
        """`input_ids` may be a dict of all three columns. An explicit argument overrides the dict's column."""
        if isinstance(columns := input_ids, Mapping):
            if "input_ids" not in columns:
                raise ValueError(f"This batch has no input_ids, only {list(columns)}.")
            input_ids = columns["input_ids"]
            attention_mask = columns.get("attention_mask") if attention_mask is None else attention_mask
            position_ids = columns.get("position_ids") if position_ids is None else position_ids
        input_ids = _padded(input_ids, IGNORE_INDEX)
        attention_mask, position_ids = _padded(attention_mask, 0), _padded(position_ids, 0)

        ids = integer_array(input_ids, "input_ids")
        if ids.ndim == 0:
            raise ValueError("input_ids must be a sequence of token ids, or a batch of such sequences.")
        mask = _matching(attention_mask, "attention_mask", ids)
        positions = _matching(position_ids, "position_ids", ids)
        if mask is not None and mask.size and not 0 <= mask.min() <= mask.max() <= 1:
            raise ValueError("attention_mask must hold only 0 and 1: pass positions as position_ids=.")
        return cls(ids, mask, positions)

    def sliced(self, index: Any) -> "InputArrays":
        return InputArrays._make(None if array is None else array[index] for array in self)


def _padded(rows: Any, fill: int) -> Any:
    """Pads rows of unequal length, as `padded=False` gives them, on the right. Returns any other input unchanged."""
    is_list = isinstance(rows, Sequence) or getattr(rows, "dtype", None) == np.object_
    if not is_list or not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rows):
        return rows
    lengths = [len(row) for row in rows]
    if len(set(lengths)) <= 1:
        return rows
    flat = np.concatenate([integer_array(row, "each row", whole_floats=True) for row in rows])
    filled = np.full((len(lengths), max(lengths)), fill, np.int64)
    filled[np.arange(max(lengths)) < np.array(lengths)[:, None]] = flat
    return filled


def _matching(values: Any, name: str, ids: NDArray[Any]) -> NDArray[Any] | None:
    """`values` as an integer array with the same shape as `ids`."""
    if values is None:
        return None
    array = integer_array(values, name, whole_floats=True)
    if array.shape == (1, *ids.shape[1:]) and ids.ndim > 1:  # transformers lets one row serve the whole batch.
        return np.broadcast_to(array, ids.shape)
    if array.shape != ids.shape:
        raise ValueError(f"{name} has shape {array.shape}, but input_ids has shape {ids.shape}.")
    return array
