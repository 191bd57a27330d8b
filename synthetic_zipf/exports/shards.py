"""Plans and writes Parquet shards. `write_shard` is what runs in workers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from synthetic_zipf.exports.manifest import Shard, sha256_of
from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.loading.tables import equal_shards, shards_needed, tables
from synthetic_zipf.sources.base import Source

# Shards stay small until there are enough for many workers, then grow to the size that the Hub likes, and at last
# grow without limit, so that three splits stay under the Hub's 10,000 files a folder.
_SMALL_SHARD_TOKENS, _ENOUGH_SHARDS = 1 << 23, 64
_LARGE_SHARD_TOKENS, _MAX_SHARDS = 1 << 27, 2048

_ARROW_BYTES = "synthetic_zipf.arrow_bytes"


@dataclass(frozen=True)
class PlannedShard:
    split: str
    rows: range
    file: str


@dataclass(frozen=True)
class Job:
    """What all the shards of one export share. Paths are absolute, since workers have working folders of their own."""

    source: Source
    fingerprint: str
    schema: pa.Schema
    staging: Path
    scratch: Path


def shard_count(tokens: int) -> int:
    small = min(shards_needed(tokens, _SMALL_SHARD_TOKENS), _ENOUGH_SHARDS)
    return min(max(small, shards_needed(tokens, _LARGE_SHARD_TOKENS)), _MAX_SHARDS)


def plan_shards(source: Source) -> list[PlannedShard]:
    planned = []
    for split, rows in source.split_sizes.items():
        shards = equal_shards(rows, shard_count(rows * source.row_tokens))
        for number, shard in enumerate(shards):
            planned.append(PlannedShard(split, shard, f"{split}-{number:05d}-of-{len(shards):05d}.parquet"))
    return planned


def write_shard(job: Job, shard: PlannedShard) -> Shard:
    """Writes one shard into the staging folder, unless it is already there. Safe to run twice at once."""
    if not job.scratch.is_dir():
        raise FileNotFoundError(
            f"A worker cannot see {job.scratch.parents[2]}: mount that folder at the same path on every worker."
        )
    if job.source.fingerprint() != job.fingerprint:
        raise ValueError("A worker draws another data version: install the same synthetic-zipf on every worker.")
    path = job.staging / shard.file
    if (finished := _finished(path)) is not None:
        return finished
    with replacing(path, job.scratch) as temporary:
        arrow_bytes = 0
        with _writer(temporary, job.schema) as writer:
            for table in tables(job.source, shard.split, shard.rows, job.schema):
                writer.write_table(table)
                arrow_bytes += table.nbytes
            writer.add_key_value_metadata({_ARROW_BYTES: str(arrow_bytes)})
        return _record(temporary, shard.file)


def bytes_per_row(source: Source, schema: pa.Schema) -> float:
    """The size on disk of one row, from a sample of up to 2^18 tokens."""
    sample = next(tables(source, "train", range(source.num_samples)[: 1 + 2**18 // source.row_tokens], schema))
    sink = pa.MockOutputStream()
    with _writer(sink, schema) as writer:
        writer.write_table(sample)
        return float(sink.tell() / len(sample))


def _finished(path: Path) -> Shard | None:
    try:
        return _record(path, path.name)
    except (OSError, pa.ArrowInvalid):
        return None


def _record(path: Path, file: str) -> Shard:
    footer = pq.read_metadata(path)
    return Shard(
        file=file,
        rows=footer.num_rows,
        bytes=path.stat().st_size,
        arrow_bytes=int(footer.metadata[_ARROW_BYTES.encode()]),
        sha256=sha256_of(path),
    )


def _writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Ids are plain: DuckDB 1.x, which the Hub runs, and Spark 3.5 cannot read integers that are split into byte planes.
    scalars = [field.name for field in schema if not pa.types.is_list(field.type)]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=scalars,
        write_statistics=scalars,
        write_batch_size=1 << 16,
        write_page_index=True,
    )
