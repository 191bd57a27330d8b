"""A split as lines of UTF-8: JSON Lines, or plain text. Arrow writes whole columns at once, on threads."""

import json
from collections.abc import Callable, Generator

import pyarrow as pa
import pyarrow.compute as pc

from synthetic_zipf.foundations.threads import map_ahead, thread_count
from synthetic_zipf.loading.choices import cuts_padding
from synthetic_zipf.loading.tables import arrow_columns, table_ranges
from synthetic_zipf.sources.base import Source

# The backslash comes first, since every other escape adds one.
_NEED_ESCAPING = ["\\", '"', *map(chr, range(ord(" ")))]


def json_lines(source: Source, split: str, names: list[str]) -> Generator[pa.Buffer, None, None]:
    """An object of those columns for each row, without padding, in blocks of whole lines."""
    return _blocks(source, split, names, lambda columns: _json(pa.StructArray.from_arrays(columns, names)))


def text_lines(source: Source, split: str) -> Generator[pa.Buffer, None, None]:
    """Each row's `text`, in blocks of whole lines."""
    return _blocks(source, split, ["text"], lambda columns: columns[0])


def _blocks(
    source: Source, split: str, names: list[str], lines_of: Callable[[list[pa.Array]], pa.Array]
) -> Generator[pa.Buffer, None, None]:
    cut_padding = cuts_padding(source, names, padded=False)

    def block(rows: range) -> pa.Buffer:
        lines = _joined(lines_of(arrow_columns(source, split, rows, names, cut_padding)), "\n")
        return _content(lines)

    return map_ahead(block, table_ranges(source, range(source.split_size(split))), thread_count())


def _json(values: pa.Array) -> pa.Array:
    """Each value as JSON."""
    if pa.types.is_struct(values.type):
        parts: list[str | pa.Array] = []
        for field, column in zip(values.type, values.flatten(), strict=True):
            separator = "," if parts else ""
            parts += [f"{separator}{json.dumps(field.name)}:", _json(column)]
        return _joined("{", *parts, "}")
    if pa.types.is_list(values.type):
        return _joined("[", pc.binary_join(pa.ListArray.from_arrays(values.offsets, _json(values.values)), ","), "]")
    if pa.types.is_string(values.type):
        return _joined('"', _escaped(values), '"')
    numbers = values.cast(pa.string())
    # A whole float keeps its point, so that a reader gives the column one type.
    return pc.replace_substring_regex(numbers, r"^\d+$", r"\0.0") if pa.types.is_floating(values.type) else numbers


def _escaped(texts: pa.Array) -> pa.Array:
    content = _content(texts).to_pybytes()
    for character in _NEED_ESCAPING:
        if character.encode() in content:  # Far quicker than a replacement that finds nothing.
            texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _joined(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _content(texts: pa.Array) -> pa.Buffer:
    """The bytes of all the strings of a new array, end to end."""
    return texts.buffers()[2][: pc.sum(pc.binary_length(texts)).as_py()]
