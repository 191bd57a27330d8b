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

# The limits on the size of one table.
_TABLE_TOKENS = 1 << 19
_TABLE_ROWS = 1 << 15


def features(source: Source, names: Iterable[str] | None = None) -> "Features":
    """The `datasets` features of the source's columns, or of those in `names`."""
    from datasets import ClassLabel, Features, List, Value  # Slow to import, and most commands need none of it.

    found, columns = Features(), source.columns()
    for name in columns if names is None else names:
        column = columns[name]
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
