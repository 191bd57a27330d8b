"""The text of each row of a table: a string, a chat's messages, or several such columns joined."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthetic_zipf.entropy.columns import ColumnBatch
from synthetic_zipf.entropy.value_types import arrow_array, is_arrow, is_missing, is_numeric_array

STRINGS = (pa.string(), pa.large_string(), pa.string_view())

_BETWEEN_PARTS = "\n"
_TEXT_KEYS = ("content", "value", "parts", "text")  # The keys under which common chat formats keep the text.
_SPEAKER_KEYS = ("role", "from")
_CHAT_AS_STRING = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


def is_string_column(batch: ColumnBatch) -> bool:
    """Whether a batch is one column of strings: by its name if that is `text` or `input_ids`, or else by its cells."""
    if batch.name == "text":
        return True
    if batch.name == "input_ids" or is_numeric_array(batch.values):
        return False
    if is_arrow(batch.values):
        return arrow_array(batch.values).type in STRINGS
    return any(isinstance(cell, str) for cell in batch.values)


def holds_text(batch: ColumnBatch) -> bool:
    """Whether a batch is read as text, and not as token ids."""
    if batch.extra or is_string_column(batch):
        return True
    if batch.name == "input_ids" or is_numeric_array(batch.values):
        return False
    if is_arrow(batch.values):
        item = getattr(arrow_array(batch.values[:1]).type, "value_type", pa.null())
        return pa.types.is_struct(item) or isinstance(item, pa.JsonType)
    return any(map(_is_chat, batch.values))


def texts(batch: ColumnBatch) -> list[str]:
    """Each row's text, with its columns joined. It is an empty string if all of the row's cells are empty."""
    first, *extra = (_column_texts(column, batch) for column in (batch.values, *batch.extra))
    if not extra:
        return first
    return [_BETWEEN_PARTS.join(filter(None, parts)) for parts in zip(first, *extra, strict=True)]


def _column_texts(column: Any, batch: ColumnBatch) -> list[str]:
    if is_arrow(column) and (chats := _plain_chats(arrow_array(column))) is not None:
        return list(chats.to_pylist())
    is_plain = batch.name == "text"  # In a column of another name, a string may be a chat written as JSON.
    return [cell if is_plain and type(cell) is str else _cell_text(cell, batch) for cell in _cells(column)]


def _plain_chats(column: pa.Array) -> pa.Array | None:
    """Each chat's text, if every message is just a role and some text. That is the usual form, and needs no loop."""
    if not pa.types.is_list(column.type) or column.null_count or not pa.types.is_struct(column.type.value_type):
        return None
    if {field.name: field.type for field in column.type.value_type} != {"role": pa.string(), "content": pa.string()}:
        return None
    contents = pc.struct_field(column.flatten(), "content")
    shortest = pc.min(pc.binary_length(contents).fill_null(0)).as_py()
    if not shortest:  # An empty message would leave a stray line end.
        return None
    offsets = column.offsets.to_numpy()
    return pc.binary_join(pa.ListArray.from_arrays(offsets - offsets[0], contents), _BETWEEN_PARTS)


def _cells(column: Any) -> Any:
    if not is_arrow(column):
        return column
    array = arrow_array(column)
    # `datasets` stores messages as JSON strings when they do not all have the same fields.
    if isinstance(getattr(array.type, "value_type", None), pa.JsonType):
        return [[json.loads(message) for message in cell or ()] for cell in array.to_pylist()]
    return array.to_pylist()


def _cell_text(cell: Any, batch: ColumnBatch) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode()
    if isinstance(cell, str):
        if not _CHAT_AS_STRING.match(cell):
            return cell
        cell = _parsed_chat(cell)
    if is_missing(cell) or (isinstance(cell, list | np.ndarray) and not len(cell)):
        return ""
    if batch.extra and isinstance(cell, Real):  # In joined columns, a number may be the answer to a question.
        return str(cell)
    if not _is_chat(cell):
        subject = "one of the columns" if batch.extra else batch.name or "it"
        raise ValueError(
            f"{subject} has a cell of type {type(cell).__name__}: use a column of text or of chat messages. "
            "For fit, choose it with --column (or column=)."
        )
    return _BETWEEN_PARTS.join(filter(None, map(_message_text, cell)))


def _parsed_chat(text: str) -> Any:
    """Parses a chat that is stored as a string, as in a CSV. It is JSON, or the Python literal that pandas writes."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    raise ValueError("a cell begins as a list of messages, but is not valid JSON: save the chats as JSON Lines.")


def _is_chat(cell: Any) -> bool:
    """Whether a cell is a list of messages, each with its speaker."""
    if not isinstance(cell, list | tuple | np.ndarray) or is_numeric_array(cell) or not len(cell):
        return False
    return all(isinstance(item, Mapping) and any(key in item for key in _SPEAKER_KEYS) for item in cell)


def _message_text(message: Mapping[str, Any]) -> str:
    """What a message says, without its speaker, and without images or tool calls."""
    content = next((message[key] for key in _TEXT_KEYS if message.get(key) is not None), "")
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list | np.ndarray) else [content]
    found = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return _BETWEEN_PARTS.join(text for text in found if isinstance(text, str) and text)
