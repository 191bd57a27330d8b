"""Converts a user's tensor, array or list to NumPy, without importing the library that made it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

IGNORE_INDEX = -100
"""The label that PyTorch losses skip."""

_INT32_LIMIT = 2**31


def integer_array(values: Any, name: str, whole_floats: bool = False) -> NDArray[Any]:
    """A tensor on any device, an array or nested lists, as a NumPy array of integers or booleans.

    With `whole_floats`, floats are accepted too if they are all whole numbers. Errors call the input `name`.
    """
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).detach().cpu()  # NumPy has no bfloat16.
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name} differ in length: pad them.") from None
    if array.size == 0 or (
        whole_floats and array.dtype.kind == "f" and (abs(array) < _INT32_LIMIT).all() and not (array % 1).any()
    ):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        found = type(array.flat[0]).__name__ if array.dtype == object else array.dtype
        raise ValueError(f"{name} must hold integers, not {found}: use a tensor, an array or nested lists of them.")
    return array
