"""The `datasets` builder.

`datasets` patches `open` and `Path` in a builder's module, so nothing here may touch files.
"""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import datasets
import pyarrow as pa
from datasets.builder import Key

from synthetic_zipf.foundations.threads import thread_count
from synthetic_zipf.loading import cache
from synthetic_zipf.loading.choices import chosen_names, cuts_padding
from synthetic_zipf.loading.description import describe
from synthetic_zipf.loading.source_tokenizer import resolve_source
from synthetic_zipf.loading.stream import ShardTables
from synthetic_zipf.loading.tables import equal_shards, features, shards_needed, table_rows, tables
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.base import Source

# A stream's saved state counts shards, so a change to these would make it resume at another row.
_SHARD_TOKENS = 1 << 22
_MIN_SHARDS = 64
_MAX_SHARDS = 1 << 16

_MAX_THREADS = 8  # One thread writes the cache file. More drawing threads would only wait for it.
_SAMPLE_ROWS = 256  # The size on disk is estimated from this many rows.

# Release 0.1.0 cached under the bare fingerprint, and a killed load could leave wrong rows there.
_CACHE_VERSION = "2"


class SyntheticZipf(datasets.ArrowBasedBuilder, datasets.GeneratorBasedBuilder):  # type: ignore[misc]
    """The `datasets` builder of every config. Takes a config's name and its parameters, or a source.

    Only the `columns` and `splits` that are named are drawn. Rows have no padding with `padded=False`, or where none of
    the columns would mark it. `download_and_prepare` draws on `num_proc` threads, and starts no process.

    >>> builder = sz.SyntheticZipf("markov", cache_dir="cache", num_samples=100)
    >>> builder.download_and_prepare()
    >>> builder.as_dataset("train").num_rows
    100
    """

    # `ArrowBasedBuilder` comes first so that `datasets` takes whole tables, and does not encode row by row.

    BUILDER_CONFIGS: ClassVar[list[datasets.BuilderConfig]] = [
        datasets.BuilderConfig(name=name, description=source.summary) for name, source in SOURCES.items()
    ]
    DEFAULT_CONFIG_NAME = next(iter(SOURCES))

    def __init__(
        self,
        config_name: str | Source | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        name: str | None = None,
        columns: str | Sequence[str] | None = None,
        padded: bool = True,
        splits: str | Sequence[str] | None = None,
        token: bool | str | None = None,
        **params: Any,
    ) -> None:
        if name is not None and config_name is not None:
            raise ValueError(f"name={name!r} is another way to say config_name: give only one.")
        chosen = config_name if name is None else name
        self.source = resolve_source(self.DEFAULT_CONFIG_NAME if chosen is None else chosen, params, token)
        self._columns = chosen_names("column", columns, list(self.source.columns()))
        self._cuts_padding = cuts_padding(self.source, self._columns, padded)
        splits = chosen_names("split", splits, list(self.source.split_sizes))
        self._split_sizes = {split: rows for split, rows in self.source.split_sizes.items() if split in splits}
        # We pass no parameter to `datasets`: it would not check them, and its cache key would ignore their defaults.
        super().__init__(
            cache_dir=cache_dir,
            dataset_name="synthetic_zipf",
            config_name=self.source.config_name,
            hash=self._cache_key(),
            writer_batch_size=table_rows(self.source),
        )

    def _cache_key(self) -> str:
        """The fingerprint, plus each choice of columns, padding or splits that differs from the default."""
        parts = [self.source.fingerprint(), _CACHE_VERSION]
        if self._columns != list(self.source.columns()):
            parts += self._columns
        if self._cuts_padding:
            parts.append("unpadded")
        if self._split_sizes != self.source.split_sizes:
            parts += self._split_sizes
        return "-".join(parts)

    def _info(self) -> datasets.DatasetInfo:
        sizes = self._split_sizes
        return datasets.DatasetInfo(
            description=json.dumps(describe(self.source)),
            features=features(self.source, self._columns),
            splits=datasets.SplitDict({s: datasets.SplitInfo(s, num_examples=rows) for s, rows in sizes.items()}),
        )

    @cached_property
    def _schema(self) -> pa.Schema:
        return features(self.source, self._columns).arrow_schema

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        cache.forget_if_damaged(self.cache_dir)
        super().download_and_prepare(*args, **kwargs)

    def _download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        if self._output_dir.endswith(".incomplete"):  # `datasets` builds every local dataset in such a folder.
            split, rows = next(iter(self._split_sizes.items()))
            _, sample = next(self._generate_tables(split, [range(rows)[:_SAMPLE_ROWS]]))
            cache.make_room(self._output_dir, sample.nbytes * sum(self._split_sizes.values()) // len(sample))
        super()._download_and_prepare(*args, **kwargs)

    def _prepare_split(
        self, split_generator: datasets.SplitGenerator, num_proc: int | None = None, **options: Any
    ) -> None:
        # Threads, not processes: worker processes would survive a killed load, and write into the next load's files.
        split = split_generator.name
        threads = min(num_proc or thread_count(), _MAX_THREADS)
        split_generator.gen_kwargs = {
            "split": split,
            "shards": [range(self.source.split_size(split))],
            "threads": threads,
        }
        super()._prepare_split(split_generator, **options)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        generators = []
        for split, rows in self._split_sizes.items():
            count = min(max(_MIN_SHARDS, shards_needed(rows * self.source.row_tokens, _SHARD_TOKENS)), _MAX_SHARDS)
            generators.append(datasets.SplitGenerator(split, {"split": split, "shards": equal_shards(rows, count)}))
        return generators

    def _get_examples_iterable_for_split(self, split_generator: datasets.SplitGenerator) -> ShardTables:
        return ShardTables(self._generate_tables, split_generator.gen_kwargs)

    def _generate_tables(self, split: str, shards: list[range], threads: int = 0) -> Iterator[tuple[Key, pa.Table]]:
        for shard_number, shard in enumerate(shards):
            drawn = tables(self.source, split, shard, self._schema, threads, self._cuts_padding)
            for table_number, table in enumerate(drawn):
                yield Key(shard_number, table_number), table

    def _generate_examples(self, split: str, shards: list[range]) -> Iterator[tuple[Key, dict[str, Any]]]:
        for shard_number, shard in enumerate(shards):
            records = (record for _, table in self._generate_tables(split, [shard]) for record in table.to_pylist())
            for row_number, record in enumerate(records):
                yield Key(shard_number, row_number), record
