"""The `datasets` builder, and `load_dataset`.

`datasets` patches `open` and `Path` in a builder's module, so nothing here may touch files.
"""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, ClassVar

import datasets
import pyarrow as pa
from datasets.builder import Key

from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.loading.description import describe
from synthetic_zipf.loading.tables import equal_shards, features, shards_needed, tables
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import SOURCES, as_source
from synthetic_zipf.sources.base import Source

# A resumed stream redraws its current shard from the start, which favours small shards; `datasets` lists every shard
# before it yields a row, which favours few.
_SHARD_TOKENS = 1 << 22
_MIN_SHARDS = 64
_MAX_SHARDS = 1 << 16


class SyntheticZipf(datasets.ArrowBasedBuilder, datasets.GeneratorBasedBuilder):  # type: ignore[misc]
    """Builds any config from its name and parameters, or from a source.

    `ArrowBasedBuilder` comes first so that `datasets` takes whole tables, and does not encode row by row.
    """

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
        **params: Any,
    ) -> None:
        if name is not None and config_name is not None:
            raise ValueError(f"name={name!r} is another way to say config_name: give only one.")
        chosen = config_name if name is None else name
        self.source = as_source(self.DEFAULT_CONFIG_NAME if chosen is None else chosen, **params)
        # No parameter goes to `datasets`, which would neither check it nor key the cache on the defaults.
        super().__init__(
            cache_dir=cache_dir,
            dataset_name="synthetic_zipf",
            config_name=self.source.config_name,
            hash=self.source.fingerprint(),
        )

    def _info(self) -> datasets.DatasetInfo:
        sizes = self.source.split_sizes
        return datasets.DatasetInfo(
            description=json.dumps(describe(self.source)),
            features=features(self.source),
            splits=datasets.SplitDict({s: datasets.SplitInfo(s, num_examples=rows) for s, rows in sizes.items()}),
        )

    def download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        if self.info.size_in_bytes is None:  # With an estimate, `datasets` refuses at once what the disk cannot hold.
            sample = next(self._generate_tables("train", [range(self.source.num_samples)[:1]]))[1]
            self.info.dataset_size = self.info.size_in_bytes = sample.nbytes * sum(self.source.split_sizes.values())
        super().download_and_prepare(*args, **kwargs)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        generators = []
        for split, rows in self.source.split_sizes.items():
            count = min(max(_MIN_SHARDS, shards_needed(rows * self.source.row_tokens, _SHARD_TOKENS)), _MAX_SHARDS)
            generators.append(datasets.SplitGenerator(split, {"split": split, "shards": equal_shards(rows, count)}))
        return generators

    def _generate_tables(self, split: str, shards: list[range]) -> Iterator[tuple[Key, pa.Table]]:
        schema = features(self.source).arrow_schema
        if all(a.stop == b.start for a, b in pairwise(shards)):  # Always so when caching: spares many tiny tables.
            shards = [range(shards[0].start, shards[-1].stop)]
        for shard_number, shard in enumerate(shards):
            for table_number, table in enumerate(tables(self.source, split, shard, schema)):
                yield Key(shard_number, table_number), table

    def _generate_examples(self, split: str, shards: list[range]) -> Iterator[tuple[Key, dict[str, Any]]]:
        for shard_number, shard in enumerate(shards):
            records = (record for _, table in self._generate_tables(split, [shard]) for record in table.to_pylist())
            for row_number, record in enumerate(records):
                yield Key(shard_number, row_number), record


def load_dataset(
    name_or_source: str | Source,
    *,
    split: Any = None,
    streaming: bool = False,
    num_proc: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    **params: Any,
) -> Any:
    """What `datasets.load_dataset` would return: a `Dataset`, a `DatasetDict`, or their iterable forms.

    Takes a config's name with its parameters, or a source.
    """
    if "name" in params or "config_name" in params:
        raise ValueError('The config is the first argument, as in load_dataset("markov"): there is no name=.')
    source = as_source(name_or_source, **params)
    num_proc = None if num_proc is None else check_whole("num_proc", num_proc, 1, 1024)
    _check_split(source, split, streaming)
    if streaming and num_proc is not None:
        raise ValueError(f"num_proc={num_proc} does not apply to a stream: use a DataLoader's num_workers.")

    builder = SyntheticZipf(source, cache_dir)
    if streaming:
        return builder.as_streaming_dataset(split=split)
    builder.download_and_prepare(num_proc=num_proc)
    return builder.as_dataset(split=split)


def _check_split(source: Source, split: Any, streaming: bool) -> None:
    """Refuses a wrong split now, where `datasets` would first generate every row."""
    if split is None:
        return
    specs = split.values() if isinstance(split, dict) else split if isinstance(split, list | tuple) else [split]
    for spec in specs:
        if not isinstance(spec, str | datasets.NamedSplit) or str(spec) == "all":
            continue
        for part in str(spec).split("+"):
            if not (parsed := re.fullmatch(r"\s*(\w+)(\[.*)?\s*", part)):
                raise unknown("split", part, source.split_sizes)
            source.split_size(parsed[1])
            if parsed[2] and streaming:
                raise ValueError(f"split={spec!r} slices a stream: use split={parsed[1]!r} with .take() and .skip().")
        datasets.ReadInstruction.from_spec(str(spec))
