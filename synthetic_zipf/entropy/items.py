"""Says what one item of an iterable is. The answer depends on that item alone."""

import math
from collections.abc import Mapping, Sized
from typing import Any, Literal

import numpy as np

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.columns import WantedColumns
from synthetic_zipf.entropy.unnamed_columns import UNNAMED_COLUMNS
from synthetic_zipf.entropy.value_types import is_arrow_table, is_numeric_array, is_pandas_table, is_token

ItemKind = Literal["token", "rows", "record", "container"]

_SEQUENCES = (list, tuple)
_LISTS_OF_ROWS = (list, np.ndarray)  # NumPy holds texts, or rows of different lengths, in an array of objects.
_TRANSPOSED = (
    "A column is a list of tensors, which is how a DataLoader transposes rows that are Python lists: "
    'pass the dataset itself, or load it with_format("torch").'
)
_LIST_OF_STRINGS = (
    "An item is a list of strings, which could be a batch of texts or the words of one text: "
    "pass one string for each document, or each batch as {'text': texts}."
)


def item_kind(wanted: WantedColumns, item: Any) -> ItemKind:
    """How to read `item`. Refuses one that could be read in two ways.

    - "token": a single id.
    - "rows": a text, a chat, an empty cell, or ids as an array or as lists. The ids may be one row or a batch.
    - "record": a dict with one such value in each column.
    - "container": a table, a dict of columns or a large array, which is read as if it were the whole input.
    """
    # This runs for every row, so the usual types come first.
    if type(item) is str:
        return "rows"
    if type(item) is dict:
        return _mapping_kind(item, wanted)
    if isinstance(item, _SEQUENCES):
        if item and not (type(item[0]) is int and type(item[-1]) is int):
            _check_is_ids_or_chat(item)
        return "rows"
    if (axes := getattr(item, "ndim", 0)) and not hasattr(item, "iloc"):
        return "container" if axes > 1 and math.prod(item.shape) > sizes.BATCH_TOKENS else "rows"
    if isinstance(item, Mapping):
        return _mapping_kind(item, wanted)
    if is_pandas_table(item, wanted) or is_arrow_table(item) or hasattr(item, "column_names"):
        return "container"
    return "token" if is_token(item) else "rows"


def _mapping_kind(item: Mapping[str, Any], wanted: WantedColumns) -> ItemKind:
    """A dict is a table if its wanted column is a list of rows or of texts. Otherwise it is a record."""
    for name in wanted.options:  # The same as `wanted.first_in`, without the cost of a call for every record.
        if name in item:
            cell = item[name]
            break
    else:
        return "record"
    if not isinstance(cell, _LISTS_OF_ROWS) or not len(cell) or (type(cell) is not list and is_numeric_array(cell)):
        return "record"
    first = cell[0]
    if type(first) is int or is_token(first) or isinstance(first, Mapping):  # One row of ids, or one chat.
        return "record"
    if len(cell) > 1 and all(_is_tensor(row) and row.shape == first.shape for row in cell):
        raise ValueError(_TRANSPOSED)
    return "container"


def _check_is_ids_or_chat(item: list[Any] | tuple[Any, ...]) -> None:
    """Refuses a list or tuple that holds several columns without names, as a row of a `TensorDataset` does."""
    first, last = item[0], item[-1]
    if type(first) is list and type(last) is list and type(item) is list:  # A batch as nested lists.
        return
    if isinstance(first, str) and isinstance(last, str):
        raise ValueError(_LIST_OF_STRINGS)
    if len(item) == 1 or isinstance(first, Mapping):  # A single column, or the messages of a chat.
        return
    if is_token(first) and is_token(last):
        # `TensorDataset(ids, mask)` over flat tensors gives a tuple of two single numbers.
        is_columns = isinstance(item, tuple) and _is_tensor(first)
    elif not isinstance(first, Sized) and not isinstance(last, Sized):
        is_columns = False  # One row, with a float or None in it. That is refused later, with a better message.
    else:
        # Only a list of plain rows is a batch. A `DataLoader` gives its columns as a list of tensors.
        is_columns = isinstance(item, tuple) or not (_is_plain_row(first) and _is_plain_row(last))
    if is_columns:
        raise ValueError(UNNAMED_COLUMNS)


def _is_plain_row(value: Any) -> bool:
    return value is None or isinstance(value, list | tuple | range)


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")
