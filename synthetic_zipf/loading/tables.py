"""A source's rows as Arrow tables, and its splits as shards."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from synthetic_zipf.foundations.threads import map_ahead
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.documents.boundaries import Mask

if TYPE_CHECKING:
    from datasets import Features

_TABLE_TOKENS = 1 << 19
_TABLE_ROWS = 1 << 15


def features(source: Source, names: Iterable[str] | None = None) -> "Features":
    """The source's columns, or those named."""
    from datasets import ClassLabel, Features, List, Value  # Slow to import, and most commands need none of it.

    found, columns = Features(), source.columns()
    for name in columns if names is None else names:
        column = columns[name]
        value = ClassLabel(names=list(column.class_names)) if column.class_names else Value(column.dtype)
        found[name] = List(value) if column.per_token else value
    return found


def table_rows(source: Source) -> int:
    """The rows in one table."""
    return min(_TABLE_ROWS, max(1, _TABLE_TOKENS // source.row_tokens))


def tables(
    source: Source, split: str, rows: range, schema: pa.Schema, threads: int = 0, cut_padding: bool = False
) -> Iterator[pa.Table]:
    """`rows` in order, in the columns of `schema`, as tables of bounded size.

    Any `threads` draw the next tables while the caller uses one. `cut_padding` is for a source that has padding.
    """
    step = table_rows(source)
    parts = (rows[start : start + step] for start in range(0, len(rows), step))
    return map_ahead(lambda part: _table(source, split, part, schema, cut_padding), parts, threads)


def _table(source: Source, split: str, rows: range, schema: pa.Schema, cut_padding: bool) -> pa.Table:
    columns = source.columns()
    names = [*schema.names, "attention_mask"] if cut_padding else schema.names
    drawn = source.arrays(split, rows, {name: columns[name].dtype for name in names})
    kept = drawn["attention_mask"] != 0 if cut_padding else None
    arrays = [_lists(drawn[name], kept) if columns[name].per_token else pa.array(drawn[name]) for name in schema.names]
    return pa.Table.from_arrays(arrays, schema=schema)


def _lists(rows: NDArray[Any], kept: Mask | None) -> pa.ListArray:
    """Each row as a list: of its `kept` positions, or of all."""
    if kept is None:
        return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1], rows.reshape(-1))
    offsets = np.append(0, np.count_nonzero(kept, axis=1).cumsum())
    return pa.ListArray.from_arrays(offsets.astype(np.int32), rows[kept])


def equal_shards(rows: int, count: int) -> list[range]:
    """At most `count` non-empty runs of rows whose sizes differ by at most one.

    The longer ones come first, so that dealing shards out in turn keeps ranks within one row of each other too.
    """
    count = min(count, rows)
    size, longer = divmod(rows, count)
    return [range(a, b) for a, b in pairwise(i * size + min(i, longer) for i in range(count + 1))]


def shards_needed(tokens: int, tokens_per_shard: int) -> int:
    """The least power of two that keeps shards that small. A power of two divides evenly among most sets of ranks."""
    return 1 << ((tokens - 1) // tokens_per_shard).bit_length()
