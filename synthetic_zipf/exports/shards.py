"""Plans and writes Parquet shards. `write_shard` is what runs in workers."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from synthetic_zipf.exports.checksums import sha256_of
from synthetic_zipf.exports.manifest import SHARD_VERSION, Shard
from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.loading.tables import equal_shards, features, shards_needed, tables
from synthetic_zipf.sources.base import Source

# A small split gets small shards, until there are enough to keep many workers busy. Shards then grow to a size that
# suits the Hub. Their number is capped, so that three splits stay under the Hub's limit of 10,000 files per folder.
_SMALL_SHARD_TOKENS, _ENOUGH_SHARDS = 1 << 23, 64
_LARGE_SHARD_TOKENS, _MAX_SHARDS = 1 << 27, 2048

_TEXTS = ("text", "prompt", "completion")
_SAMPLE_TOKENS = 1 << 18
_RECORD_SUFFIX = f".v{SHARD_VERSION}"  # The suffix of the file that holds a staged shard's size and checksum.


@dataclass(frozen=True)
class PlannedShard:
    split: str
    rows: range
    file: str

    def estimate(self, row_bytes: float) -> Shard:
        """A placeholder record with estimated sizes, for use until the shard is written."""
        size = int(row_bytes * len(self.rows))
        return Shard(file=self.file, rows=len(self.rows), bytes=size, arrow_bytes=size, sha256="")


@dataclass(frozen=True)
class Job:
    """What all the shards of one export share. Paths are absolute, since a worker's working directory may differ."""

    source: Source
    fingerprint: str
    shard_version: int
    schema: pa.Schema
    staging: Path
    scratch: Path

    @property
    def running(self) -> Path:
        """A file that exists while the export runs. Deleting it stops every worker, on any machine."""
        return self.scratch / "running"

    def check_is_running(self) -> None:
        # This also ends the workers of a stopped export, but then the message is never shown.
        if not self.running.exists():
            raise FileNotFoundError(
                f"A worker cannot see {self.scratch.parents[2]}: mount that folder at the same path on every worker."
            )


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


def shard_schema(source: Source) -> pa.Schema:
    """The Arrow schema. Its metadata lists only the class labels, since `datasets` 3 cannot parse a `List` feature."""
    declared = features(source)
    classes = {name: declared.to_dict()[name] for name, column in source.columns().items() if column.class_names}
    return declared.arrow_schema.with_metadata({"huggingface": json.dumps({"info": {"features": classes}})})


def write_shard(job: Job, shard: PlannedShard) -> Shard:
    """Writes one shard into the staging folder, with its record beside it. Safe to run twice at once."""
    if (job.source.fingerprint(), SHARD_VERSION) != (job.fingerprint, job.shard_version):
        raise ValueError("A worker runs another release: install the same synthetic-zipf on every worker.")
    job.check_is_running()
    path = job.staging / shard.file
    with replacing(path, job.scratch) as temporary:
        arrow_bytes = 0
        with _writer(temporary, job.schema) as writer:
            for table in tables(job.source, shard.split, shard.rows, job.schema):
                writer.write_table(table)
                arrow_bytes += table.nbytes
                job.check_is_running()
        size, sha256 = temporary.stat().st_size, sha256_of(temporary)
        record = Shard(file=shard.file, rows=len(shard.rows), bytes=size, arrow_bytes=arrow_bytes, sha256=sha256)
        path.with_suffix(_RECORD_SUFFIX).write_text(record.model_dump_json())
    return record


def staged_shards(staging: Path) -> dict[str, Shard]:
    """The records of the shards that a stopped export finished. The files may have been damaged since."""
    records = []
    for path in staging.glob(f"*{_RECORD_SUFFIX}"):
        with suppress(ValueError):  # The record is truncated, so its shard will be written again.
            records.append(Shard.model_validate_json(path.read_bytes()))
    return {record.file: record for record in records}


def bytes_per_row(source: Source, schema: pa.Schema) -> float:
    """Estimates the size on disk of one row, by compressing a sample."""
    sample_rows = 1 + _SAMPLE_TOKENS // source.row_tokens
    sample = next(tables(source, "train", range(source.num_samples)[:sample_rows], schema))
    sink = pa.MockOutputStream()
    with _writer(sink, schema) as writer:
        writer.write_table(sample)
        return float(sink.tell() / len(sample))


def _writer(sink: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Ids use PLAIN encoding, because DuckDB 1.x, which the Hub runs, and Spark 3.5 cannot read BYTE_STREAM_SPLIT
    # integers. Dictionary encoding and statistics help only for short values that repeat, such as labels.
    scalars = [field.name for field in schema if not pa.types.is_list(field.type) and field.name not in _TEXTS]
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=scalars,
        write_statistics=scalars,
        write_batch_size=1 << 16,
        write_page_index=True,
    )
