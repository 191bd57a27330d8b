"""The iterable behind a streaming dataset."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa
from datasets.builder import Key
from datasets.iterable_dataset import ArrowExamplesIterable


class ShardTables(ArrowExamplesIterable):  # type: ignore[misc]
    """A faster `ArrowExamplesIterable` for shards that are ranges of rows. It has the same order and saved state.

    The base class builds a dict for every shard each time it starts or is split between workers. To resume, it reads a
    shard again from its first row. This class does neither.
    """

    def _iter_arrow(self) -> Iterator[tuple[Key, pa.Table]]:
        state = self._state_dict or {"shard_idx": 0, "shard_example_idx": 0}
        for shard in self.kwargs["shards"][state["shard_idx"] :]:
            for key, table in self.generate_tables_fn(self.kwargs["split"], [shard[state["shard_example_idx"] :]]):
                state["shard_example_idx"] += len(table)
                yield key, table
            state.update(shard_idx=state["shard_idx"] + 1, shard_example_idx=0)

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        return self._with_shards(super().shuffle_data_sources(generator).kwargs["shards"])

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        shards = self.kwargs["shards"]
        return self._with_shards([shards[i] for i in self.split_shard_indices_by_worker(num_shards, index, contiguous)])

    def reshard_data_sources(self) -> Self:
        return self._with_shards(self.kwargs["shards"])

    @property
    def num_shards(self) -> int:
        return len(self.kwargs["shards"])

    def _with_shards(self, shards: list[range]) -> Self:
        return type(self)(self.generate_tables_fn, {**self.kwargs, "shards": shards})
