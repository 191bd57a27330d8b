"""Recognises arrays, tables and token ids from any library, without importing torch, pandas or Polars."""

import math
import sys
from numbers import Integral
from typing import Any

import pyarrow as pa

from synthetic_zipf.entropy.columns import WantedColumns

_NOT_NUMERIC = "OSTU"  # The `dtype.kind` codes of objects, bytes and strings. A torch dtype has no `kind`.


def is_numeric_array(values: Any) -> bool:
    """Whether `values` is an array or a tensor of numbers."""
    return hasattr(values, "dtype") and getattr(values.dtype, "kind", "i") not in _NOT_NUMERIC and not is_arrow(values)


def is_arrow(values: Any) -> bool:
    """Whether `values` is stored as Arrow, as in pyarrow and Polars.

    A pandas object is not counted. It can convert itself to Arrow, but that fails for some cells that we can read.
    """
    return (hasattr(values, "__arrow_c_stream__") or isinstance(values, pa.Array)) and not hasattr(values, "iloc")


def is_arrow_table(data: Any) -> bool:
    """Whether `data` is stored as Arrow and has columns: a table, a record batch or a reader."""
    return is_arrow(data) and (hasattr(data, "columns") or hasattr(data, "schema"))


def is_pandas_table(data: Any, wanted: WantedColumns) -> bool:
    """Whether `data` is a DataFrame, or one row of it: a Series whose index names a wanted column."""
    return hasattr(data, "iloc") and (data.ndim == 2 or wanted.first_in(data.index) is not None)


def is_token(value: Any) -> bool:
    """Whether `value` is a single number: an integer, or an array with no axes."""
    return isinstance(value, Integral) or (is_numeric_array(value) and value.ndim == 0)


def is_single_row(values: Any) -> bool:
    """Whether `values` lists token ids, and not rows of them. Its first item decides."""
    if is_arrow(values):  # Convert the first cell only if it is a number, since any other cell may be long.
        head = arrow_array(values[:1])
        values = head.to_pylist() if pa.types.is_integer(head.type) else []
    head = values[:1] if is_numeric_array(values) else values  # `iter(tensor)` would make a view of every row.
    return is_token(next(iter(head), None))


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, or the NaN or NA that pandas puts in an empty cell."""
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or cell is getattr(sys.modules.get("pandas"), "NA", None)


def arrow_chunks(column: Any) -> pa.ChunkedArray:
    """Any Arrow column as a `ChunkedArray`."""
    return pa.chunked_array([column] if isinstance(column, pa.Array) else column)


def arrow_array(column: Any) -> pa.Array:
    """Any Arrow column as one `Array`. A dictionary-encoded (categorical) column is decoded."""
    chunks = arrow_chunks(column)
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    return pa.array(column.to_pylist()) if pa.types.is_dictionary(column.type) else column
