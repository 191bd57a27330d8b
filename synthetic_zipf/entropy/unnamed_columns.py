"""Refuses `[ids, mask]` and `[ids, labels]`, which would otherwise be counted as two batches of tokens.

By their types, these are the same as a list of two batches. But batches are all alike, and columns are not: a mask
holds only 0 and 1, and class labels have fewer axes than the ids.
"""

from collections.abc import Sequence
from typing import Any

from synthetic_zipf.entropy.value_types import is_numeric_array
from synthetic_zipf.foundations.user_arrays import integer_array

UNNAMED_COLUMNS = (
    "These look like columns without names, so tokens cannot be told from a mask or labels: "
    "pass the token ids alone, or a dict of input_ids and attention_mask with a row for each sequence."
)

# Only the start of the input is looked at, so that the checks take the same time for any size.
_ITEMS_TO_COMPARE = 4  # If these are columns, the mask is among the first few.
_ROWS_TO_COMPARE = 16
_TOKENS_TO_COMPARE = 1 << 16  # Of an array that is a single row.


def check_arrays_are_alike(data: Any) -> None:
    """Refuses a list or tuple that is one item of a `TensorDataset(ids, mask)`, or one batch of its `DataLoader`."""
    if not isinstance(data, list | tuple):
        return
    arrays = data[:_ITEMS_TO_COMPARE]
    if not all(is_numeric_array(array) and array.ndim for array in arrays):
        return
    if isinstance(data, list) and all(array.ndim == 1 for array in arrays):
        return  # A list of rows. torch gives the columns of one row as a tuple.
    if len({len(array) for array in arrays}) != 1:
        return  # The columns of a batch all have the same length.
    axes = {array.ndim for array in arrays}
    if len(axes) > 1 or len({_array_is_mask(array) for array in arrays}) > 1:
        raise ValueError(UNNAMED_COLUMNS)


def check_nested_lists_are_alike(items: list[Any]) -> None:
    """Refuses items that are each `[ids, mask]` as Python lists: the same position holds a mask in all of them."""
    heads = [item[:_ITEMS_TO_COMPARE] for item in items[:_ROWS_TO_COMPARE] if _is_list_of_rows(item)]
    if any(len(set(map(len, rows))) > 1 for rows in heads):
        return  # A mask is as long as its ids.
    columns = zip(*heads, strict=False)
    if len({_lists_are_mask(column) for column in columns}) > 1:
        raise ValueError(UNNAMED_COLUMNS)


def _is_list_of_rows(item: Any) -> bool:
    if not isinstance(item, list) or not item:
        return False
    return all(isinstance(row, list) and row and isinstance(row[0], int | float) for row in item[:_ITEMS_TO_COMPARE])


def _array_is_mask(array: Any) -> bool:
    """Whether the values are all 0 or 1. Zeros alone do not count, since they may be rows of padding."""
    head = array[: _TOKENS_TO_COMPARE if array.ndim == 1 else _ROWS_TO_COMPARE]
    values = integer_array(head, "input_ids", whole_floats=True)
    return bool(values.max(initial=0) == 1 and values.min() >= 0)


def _lists_are_mask(rows: Sequence[list[Any]]) -> bool:
    """The same test as `_array_is_mask`, for Python lists."""
    return all(value in (0, 1) for row in rows for value in row) and any(1 in row for row in rows)
