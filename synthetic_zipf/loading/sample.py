"""A few rows from across a `Dataset` or an `IterableDataset`, as NumPy values whatever its format."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

Record = dict[str, Any]

_STREAM_SHARDS = 8


def sample_of(dataset: Any, columns: Collection[str], count: int) -> list[Record]:
    """About `count` rows, the same each time, with those of `columns` that `dataset` has.

    Each also has its `place` in the dataset, or -1 where that is unknown.
    """
    found = _of_table(dataset, columns, count) if hasattr(dataset, "num_rows") else _of_stream(dataset, count)
    rows = [
        row | {"place": place}
        for place, record in found
        for row in _unbatched({name: np.asarray(record[name]) for name in columns if name in record})
    ]
    return rows[:: max(1, len(rows) // count)]


def least_share(dataset: Any, total: int) -> float:
    """The smallest share of `total` rows that `dataset` is taken to hold. A stream can only be guessed at."""
    if hasattr(dataset, "num_rows"):
        return len(dataset) / total
    return 1e-4 if "Filtered" in str(dataset.state_dict()) else 0.1


def _of_table(dataset: Any, columns: Collection[str], count: int) -> Iterator[tuple[int, Record]]:
    """The first row, the last, and one at random from each of `count` equal stretches."""
    if dataset.format["type"] != "custom":  # Under a transform, the rows that count are those that it makes.
        dataset = dataset.with_format("numpy", [name for name in dataset.column_names if name in columns])
    if size := len(dataset):
        spread = (np.arange(count) + np.random.default_rng(0).random(count)) * size / count
        places = sorted({0, *map(int, spread), size - 1})
        yield from zip(places, _records(dataset[places]), strict=False)


def _of_stream(stream: Any, count: int) -> Iterator[tuple[int, Record]]:
    """The first rows of the stream and of a few shards, up to the last. Other rows could take hours to reach."""
    shards = stream.num_shards
    later = sorted(set(np.linspace(0, shards - 1, _STREAM_SHARDS, dtype=int).tolist()) - {0})
    each = max(1, count // (1 + len(later)))
    yield from enumerate(islice(stream.shard(1, 0).with_format("numpy"), each))  # A copy, with a state of its own.
    for index in later:
        yield from ((-1, record) for record in islice(stream.shard(shards, index).with_format("numpy"), each))


def _unbatched(record: Record) -> list[Record]:
    """The rows in a record, which `Dataset.batch` may have made of several."""
    ids, text = (record.get(name, np.array(0)) for name in ("input_ids", "text"))
    is_batch = ids.ndim > 1 or (ids.ndim == 1 and ids.dtype == object) or text.ndim > 0
    return _records({name: values for name, values in record.items() if values.ndim}) if is_batch else [record]


def _records(batch: Mapping[str, Any]) -> list[Record]:
    return [dict(zip(batch, map(np.asarray, row), strict=True)) for row in zip(*batch.values(), strict=False)]
