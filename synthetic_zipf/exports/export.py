"""`export`: one config as Parquet shards, a manifest entry and a card section."""

import os
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

from datasets.utils import tqdm

from synthetic_zipf.exports.card.section import card_features, card_section
from synthetic_zipf.exports.checksums import damaged
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD_VERSION, SHARD_VERSION, Entry, Manifest, Shard, check_name
from synthetic_zipf.exports.shards import Job, PlannedShard, bytes_per_row, plan_shards, shard_schema, staged_shards
from synthetic_zipf.exports.workers import write_shards
from synthetic_zipf.exports.workspace import files_under
from synthetic_zipf.foundations.threads import MAX_NUM_PROC, thread_count
from synthetic_zipf.loading.description import describe
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import as_source
from synthetic_zipf.sources.base import Source


def export(
    source: Source | str,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    num_proc: int | None = None,
    executor: Executor | None = None,
) -> None:
    """Writes `source` into `folder` as Parquet, for stock `datasets.load_dataset(folder, name)`.

    It replaces an earlier export of that name, and refuses a folder that holds somebody else's dataset. A stopped
    export resumes from its finished shards.

    Args:
        source: A source, or a config's name.
        folder: A local folder. It is created if it does not exist.
        name: The name to load it by; by default, the config's.
        num_proc: How many threads write shards; by default, one for each core, up to eight.
        executor: Writes the shards in place of those threads. Its workers must see `folder` at the same absolute path.

    >>> import datasets
    >>> sz.export(sz.Markov(num_samples=100), "data")
    >>> datasets.load_dataset("data", "markov", split="train").num_rows
    100
    """
    source = as_source(source)
    name = source.config_name if name is None else name
    check_name(name)
    threads = thread_count() if num_proc is None else check_whole("num_proc", num_proc, 1, MAX_NUM_PROC)
    if num_proc is not None and executor is not None:
        raise ValueError(f"num_proc={num_proc} cannot be combined with an executor: give only one.")
    if hasattr(executor, "get_executor"):
        raise ValueError("executor is a Dask client: pass client.get_executor(pure=False).")

    target = ExportFolder(folder)
    target.refuse_name_of_a_file()
    schema, planned = shard_schema(source), plan_shards(source)
    row_bytes = bytes_per_row(source, schema)
    estimates = {shard.file: shard.estimate(row_bytes) for shard in planned}
    entry = Entry(
        **describe(source),
        fingerprint=source.fingerprint(),
        shard_version=SHARD_VERSION,
        task=source.task,
        features=card_features(source),
        card_section=card_section(source, name),
        card_version=CARD_VERSION,
        splits=_by_split(planned, estimates),
    )
    # An export that this one replaces is deleted only at the end, so its files do not count as free space.
    directory = target.path / entry.directory(name)
    reusable = [directory / file for file in _installed(target.path, name, entry)] + files_under(target.staging(name))
    target.check_space(sum(shard.bytes for shard in estimates.values()), reusable)

    with target.locked(lambda: target.check_install(name, entry)):
        staging = target.prepare(name, entry.fingerprint)
        staged = _intact(staging, staged_shards(staging))
        # Delete damaged staged shards, so that `install` cannot move one over a good shard.
        for file in estimates.keys() - staged.keys():
            (staging / file).unlink(missing_ok=True)
        done = _intact(directory, _installed(target.path, name, entry)) | staged
        to_write = [shard for shard in planned if shard.file not in done]
        rows = sum(len(shard.rows) for shard in to_write)
        job = Job(source, entry.fingerprint, SHARD_VERSION, schema, staging, target.scratch)
        with (
            tqdm(total=rows, desc=f"Exporting {name}", unit=" rows", unit_scale=True, disable=not rows) as progress,
            closing(write_shards(job, to_write, executor, threads)) as finished,
        ):
            for shard in finished:
                done[shard.file] = shard
                progress.update(shard.rows)
        target.install(name, entry.model_copy(update={"splits": _by_split(planned, done)}))


def _by_split(planned: list[PlannedShard], shards: dict[str, Shard]) -> dict[str, list[Shard]]:
    splits: dict[str, list[Shard]] = {}
    for shard in planned:
        splits.setdefault(shard.split, []).append(shards[shard.file])
    return splits


def _installed(folder: Path, name: str, entry: Entry) -> dict[str, Shard]:
    """The shards of an earlier export that need not be written again."""
    earlier = Manifest.read(folder).configs.get(name)
    return earlier.shards() if earlier and earlier.serves_for(entry) else {}


def _intact(directory: Path, shards: dict[str, Shard]) -> dict[str, Shard]:
    lost = damaged(directory, shards)
    return {file: shard for file, shard in shards.items() if file not in lost}
