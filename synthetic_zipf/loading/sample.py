"""A few rows from across a `Dataset` or an `IterableDataset`, as NumPy values whatever its format."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from synthetic_zipf.loading.tables import equal_shards

Record = dict[str, Any]

_ROW_AXES = {"input_ids": 1, "messages": 1, "text": 0, "completion": 0}
_SAMPLED_SHARDS = 8
_MAX_JOINED_SHARDS = 256  # Where streams were joined, every shard is sampled if there are at most this many.


def sample_of(dataset: Any, columns: Collection[str], count: int, split_sizes: Mapping[str, int]) -> list[Record]:
    """About `count` rows, the same each time, with those of `columns` that `dataset` has.

    Each row also gets a `row_index`: a guess at its index in the split that it came from. An object that has no rows,
    such as a builder, gives an empty list.
    """
    if hasattr(dataset, "num_rows"):
        found = _sample_table(dataset, columns, count)
    elif hasattr(dataset, "num_shards"):
        found = _sample_stream(dataset, count, split_sizes.get(str(dataset.split), split_sizes["train"]))
    else:
        return []
    rows = [
        row | {"row_index": row_index}
        for row_index, record in found
        for row in _unbatched({name: np.asarray(record[name]) for name in columns if name in record})
    ]
    return rows[:: max(1, len(rows) // count)]


def _sample_table(dataset: Any, columns: Collection[str], count: int) -> Iterator[tuple[int, Record]]:
    """The first row, the last, and one at random from each of `count` equal parts, each with its index."""
    if dataset.format["type"] != "custom":  # A transform is kept: its output is what the user trains on.
        dataset = dataset.with_format("numpy", [name for name in dataset.column_names if name in columns])
    if size := len(dataset):
        spread = (np.arange(count) + np.random.default_rng(0).random(count)) * size / count
        picks = sorted({0, *map(int, spread), size - 1})
        order = getattr(dataset, "_indices", None)  # The original indices, after `shuffle`, `select` or `filter`.
        indices = picks if order is None else order.column(0).take(picks).to_pylist()
        yield from zip(indices, map(dataset.__getitem__, picks), strict=True)


def _sample_stream(stream: Any, count: int, split_size: int) -> Iterator[tuple[int, Record]]:
    """The first rows of a few evenly spaced shards. Rows deeper in a shard could take hours to reach."""
    shards = equal_shards(max(split_size, stream.num_shards), stream.num_shards)
    picks = np.linspace(0, len(shards) - 1, _SAMPLED_SHARDS, dtype=int).tolist()
    wanted = dict.fromkeys(picks, max(1, count // len(set(picks))))
    # Our streams usually have a power of two of shards. Another number suggests that streams were joined, and then
    # one shard may hold most of the rows.
    if len(shards).bit_count() > 1 and len(shards) <= _MAX_JOINED_SHARDS:
        wanted = dict.fromkeys(range(len(shards)), 1) | wanted
    for index, rows in wanted.items():
        part = stream.shard(len(shards) if index else 1, index)  # A copy, so the user's stream keeps its state.
        yield from enumerate(islice(part.with_format("numpy"), rows), shards[index].start)


def _unbatched(record: Record) -> list[Record]:
    """The rows in a record. There are several if the dataset was grouped with `Dataset.batch`."""
    ids = record.get("input_ids", np.array(0))
    is_ragged_batch = ids.ndim == 1 and ids.dtype == object
    is_batch = is_ragged_batch or any(record[name].ndim > axes for name, axes in _ROW_AXES.items() if name in record)
    return _records({name: values for name, values in record.items() if values.ndim}) if is_batch else [record]


def _records(batch: Mapping[str, Any]) -> list[Record]:
    return [dict(zip(batch, map(np.asarray, row), strict=True)) for row in zip(*batch.values(), strict=False)]
