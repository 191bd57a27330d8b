"""`export`: one config as Parquet shards, a manifest entry and a card section."""

import errno
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from datasets.utils import tqdm

from synthetic_zipf.exports.card.content import card_section
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import Entry, Manifest, Shard, check_name
from synthetic_zipf.exports.shards import Job, PlannedShard, bytes_per_row, plan_shards
from synthetic_zipf.exports.verify import damage_of
from synthetic_zipf.exports.workers import write_shards
from synthetic_zipf.loading.description import describe
from synthetic_zipf.loading.tables import features
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source

_SPARE_BYTES = 1 << 20


def export(
    source: Source | str,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    num_proc: int | None = None,
    executor: Executor | None = None,
) -> None:
    """Writes `source` into `folder` as the config `name`, for stock `datasets.load_dataset(folder, name)`.

    Replaces an earlier export of that name and leaves all else in the folder alone. A stopped export resumes from its
    finished shards. Workers of an `executor` must see `folder` at the same absolute path.
    """
    source = as_source(source)
    name = source.config_name if name is None else name
    check_name(name)
    num_proc = None if num_proc is None else check_whole("num_proc", num_proc, 1, 1024)
    if num_proc is not None and executor is not None:
        raise ValueError(f"num_proc={num_proc} does not apply beside an executor: give only one.")

    target = ExportFolder(Path(folder).expanduser().absolute())
    fingerprint, schema, planned = source.fingerprint(), features(source).arrow_schema, plan_shards(source)
    _check_space(source, schema, target, name)
    with _explaining_a_full_disk(), target.locked():
        staging = target.prepare(name, fingerprint, [shard.file for shard in planned])
        job = Job(source, fingerprint, schema, staging, target.scratch)
        done = _intact_shards(target.path, name, fingerprint)
        done |= _write(job, name, [shard for shard in planned if shard.file not in done], num_proc, executor)
        entry = Entry(
            **describe(source),
            fingerprint=fingerprint,
            task=source.task,
            features=features(source)._to_yaml_list(),
            card_section=card_section(source, name),
            splits={split: [done[s.file] for s in planned if s.split == split] for split in source.split_sizes},
        )
        target.install(name, entry)


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(
            errno.ENOSPC, "The disk is full. Free some space and export again: finished shards are kept."
        ) from error


def _check_space(source: Source, schema: pa.Schema, target: ExportFolder, name: str) -> None:
    """Old data stays until the new is whole, so only shards of this very export count as done."""
    existing = next(path for path in (target.path, *target.path.parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file: export into a folder.")
    places = (target.staging(name, source.fingerprint()), target.path / name / source.fingerprint())
    written = 0
    for shard in (shard for place in places for shard in place.glob("*.parquet")):
        with suppress(FileNotFoundError):  # Another export may be moving it.
            written += shard.stat().st_size
    needed = bytes_per_row(source, schema) * sum(source.split_sizes.values()) - written + _SPARE_BYTES
    if needed > (free := shutil.disk_usage(existing).free):
        raise OSError(
            errno.ENOSPC,
            f"Not enough disk space: this export needs about {needed / 1e6:,.0f} MB, and {existing} has "
            f"{free / 1e6:,.0f} MB free. Export fewer rows, or stream them.",
        )


def _intact_shards(folder: Path, name: str, fingerprint: str) -> dict[str, Shard]:
    entry = Manifest.read(folder).configs.get(name)
    if entry is None or entry.fingerprint != fingerprint:
        return {}
    return {shard.file: shard for path, shard in entry.files(name).items() if not damage_of(folder / path, shard)}


def _write(
    job: Job, name: str, shards: list[PlannedShard], num_proc: int | None, executor: Executor | None
) -> dict[str, Shard]:
    written = {}
    rows = sum(len(shard.rows) for shard in shards)
    with (
        tqdm(total=rows, desc=f"Exporting {name}", unit=" rows", unit_scale=True, disable=not rows) as progress,
        closing(write_shards(job, shards, num_proc, executor)) as finished,
    ):
        for shard in finished:
            written[shard.file] = shard
            progress.update(shard.rows)
    return written
