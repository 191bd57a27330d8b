"""A source's rows as Arrow tables, and its splits as shards."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from synthetic_zipf.foundations.threads import map_ahead
from synthetic_zipf.sources.base import Column, Source
from synthetic_zipf.sources.documents.boundaries import Mask

if TYPE_CHECKING:
    from datasets import Features

# The limits on the size of one table.
_TABLE_TOKENS = 1 << 19
_TABLE_ROWS = 1 << 15

_MESSAGE = pa.struct({"role": pa.string(), "content": pa.string()})


def features(source: Source, names: Iterable[str] | None = None) -> "Features":
    """The `datasets` features of the source's columns, or of those in `names`."""
    from datasets import ClassLabel, Features, List, Value  # Slow to import, and most commands need none of it.

    found, columns = Features(), source.columns()
    for name in columns if names is None else names:
        column = columns[name]
        if column.roles:
            found[name] = List({field.name: Value("string") for field in _MESSAGE})
            continue
        value = ClassLabel(names=list(column.class_names)) if column.class_names else Value(column.dtype)
        found[name] = List(value) if column.per_token else value
    return found


def table_rows(source: Source) -> int:
    """How many rows go in one table."""
    return min(_TABLE_ROWS, max(1, _TABLE_TOKENS // source.row_tokens))


def tables(
    source: Source, split: str, rows: range, schema: pa.Schema, threads: int = 0, cut_padding: bool = False
) -> Iterator[pa.Table]:
    """`rows` in order, in the columns of `schema`, as tables of bounded size.

    With `threads` above 0, the next tables are drawn in the background. `cut_padding` needs a source that has padding.
    """

    def table(part: range) -> pa.Table:
        return pa.Table.from_arrays(arrow_columns(source, split, part, schema.names, cut_padding), schema=schema)

    return map_ahead(table, table_ranges(source, rows), threads)


def table_ranges(source: Source, rows: range) -> Iterator[range]:
    step = table_rows(source)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def arrow_columns(source: Source, split: str, rows: range, names: list[str], cut_padding: bool) -> list[pa.Array]:
    columns = source.columns()
    needed = [*names, "attention_mask"] if cut_padding else names
    drawn = source.arrays(
        split, rows, {name: "contents" if columns[name].roles else columns[name].dtype for name in needed}
    )
    kept = drawn["attention_mask"] != 0 if cut_padding else None
    return [_arrow_column(columns[name], drawn[name], kept) for name in names]


def _arrow_column(column: Column, values: NDArray[Any], kept: Mask | None) -> pa.Array:
    if column.roles:
        return _messages(values, column.roles)
    return _lists(values, kept) if column.per_token else pa.array(values)


def _messages(contents: NDArray[Any], roles: tuple[str, ...]) -> pa.ListArray:
    """`contents` has a column for each of the `roles`."""
    speakers = pa.array(roles).take(np.arange(contents.size) % len(roles))
    messages = pa.StructArray.from_arrays([speakers, pa.array(contents.ravel(), pa.string())], type=_MESSAGE)
    return pa.ListArray.from_arrays(np.arange(0, contents.size + 1, len(roles), dtype=np.int32), messages)


def _lists(rows: NDArray[Any], kept: Mask | None) -> pa.ListArray:
    """Each row as an Arrow list of its `kept` positions, or of all its positions if `kept` is None."""
    if kept is None:
        return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1], rows.reshape(-1))
    offsets = np.append(0, np.count_nonzero(kept, axis=1).cumsum())
    return pa.ListArray.from_arrays(offsets.astype(np.int32), rows[kept])


def equal_shards(rows: int, count: int) -> list[range]:
    """At most `count` non-empty runs of rows whose sizes differ by at most one.

    The longer shards come first. Then, if ranks take shards in turn, their totals also differ by at most one row.
    """
    count = min(count, rows)
    size, longer = divmod(rows, count)
    return [range(a, b) for a, b in pairwise(i * size + min(i, longer) for i in range(count + 1))]


def shards_needed(tokens: int, tokens_per_shard: int) -> int:
    """The smallest power of two of shards that keeps each within `tokens_per_shard`.

    A power of two divides evenly among the usual numbers of ranks and workers.
    """
    return 1 << ((tokens - 1) // tokens_per_shard).bit_length()
