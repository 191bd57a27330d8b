import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import ROOT, contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.exports import shards
from synthetic_zipf.exports.card import content as card
from synthetic_zipf.sources import base

OLD = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
NEW = OLD.replace(seed=1, num_samples=50)
OTHER = sz.DomainText(num_samples=9, num_eval_samples=2)


@pytest.fixture
def three_shards(monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 3)


def test_stock_datasets_reads_the_sources_rows(source, tmp_path, three_shards):
    sz.export(source, tmp_path)
    for streaming in (False, True):
        loaded = datasets.load_dataset(str(tmp_path), source.config_name, streaming=streaming)
        assert {split: list(rows) for split, rows in loaded.items()} == {
            s: records(source, s) for s in source.split_sizes
        }
        assert loaded["train"].features == sz.SyntheticZipf(source).info.features
        assert sz.source_of(loaded) == source
        description = json.loads(loaded["train"].info.description)
        assert (description["metrics"], description["fingerprint"]) == (source.metrics(), source.fingerprint())


def test_other_readers_open_the_files(source, tmp_path):
    sz.export(source, tmp_path)
    (file,) = tmp_path.rglob("train-*")
    assert pl.read_parquet(file).to_dicts() == records(source)
    assert duckdb.read_parquet(str(file)).fetchall() == [tuple(row.values()) for row in records(source)]
    assert json.loads(pd.read_parquet(file).iloc[:, :3].to_json(orient="values")) == [
        list(r.values())[:3] for r in records(source)
    ]
    assert pq.read_metadata(file).row_group(0).column(0).has_offset_index


@pytest.mark.parametrize(("tokens", "files"), [(1, 1), (10**8, 16), (10**9, 64), (10**11, 1024), (10**13, 2048)])
def test_shard_counts(tokens, files):
    assert shards.shard_count(tokens) == files


def test_a_reexport_gives_the_new_rows_and_leaves_the_rest(tmp_path, three_shards):
    sz.export(OLD, tmp_path)
    sz.export(OLD.replace(coupling=0.9), tmp_path, name="no")
    sz.export(OTHER, tmp_path)
    theirs = ["notes.txt", "train.csv", "markov/mine.parquet", f"markov/{OLD.fingerprint()}/notes.txt"]
    for path in theirs:
        (tmp_path / path).write_text("mine")
    assert stock(tmp_path) == records(OLD)
    before = contents(tmp_path)

    sz.export(NEW, tmp_path)
    assert stock(tmp_path) == stock(tmp_path, "markov", streaming=True) == records(NEW)
    assert stock(tmp_path, "no") == records(OLD.replace(coupling=0.9))
    gone = {path for path, content in before.items() if contents(tmp_path).get(path) != content}
    old_shards = {f"markov/{OLD.fingerprint()}/train-0000{i}-of-00003.parquet" for i in range(3)}
    assert gone == {"README.md", "synthetic-zipf.manifest.json", *old_shards}
    sz.verify(tmp_path)


@pytest.mark.parametrize(
    "name", ["", "a/b", "..", "../up", ".hidden", "a[0]", "README.md", "default", "x" * 65, "a\n", 7]
)
def test_bad_names_are_refused_before_any_write(name, tmp_path):
    with pytest.raises(ValueError, match="name="):
        sz.export(OLD, tmp_path / "data", name=name)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("markov", "a file"),
        (f"markov/{OLD.fingerprint()}/train-00000-of-00001.parquet", "theirs"),
        ("synthetic-zipf.manifest.json", '{"theirs": 1}'),
        ("synthetic-zipf.manifest.json", '{"format_version": 2}'),
        ("README.md", "---\nconfigs:\n- config_name: Markov\n  data_files: a.csv\n---\n"),
        ("README.md", "---\n: [\n---\n"),
        ("README.md", "<!-- synthetic-zipf:start -->\nMy prose, and no end marker."),
    ],
)
def test_what_is_not_ours_is_never_overwritten(path, content, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content)
    with pytest.raises(ValueError) as caught:
        sz.export(OLD, tmp_path)
    assert path in str(caught.value)
    assert "\n" not in str(caught.value)
    assert contents(tmp_path) == {path: content.encode()}


def test_a_manifest_cannot_point_outside_its_folder(tmp_path):
    sz.export(OLD, tmp_path)
    manifest = tmp_path / "synthetic-zipf.manifest.json"
    manifest.write_text(manifest.read_text().replace("train-00000-of-00001.parquet", "../../../precious"))
    with pytest.raises(ValueError, match="damaged"):
        sz.export(NEW, tmp_path)


def test_an_export_that_cannot_fit_is_refused_at_the_start(tmp_path):
    with pytest.raises(OSError, match="Not enough disk space"):
        sz.export(sz.Zipf(num_samples=7 * 10**10), tmp_path / "data")
    assert not any(tmp_path.iterdir())


def test_verify_names_each_damage_and_export_mends_it(tmp_path, three_shards):
    sz.export(OLD, tmp_path)
    intact = contents(tmp_path)
    first, second, third = sorted(tmp_path.rglob("*.parquet"))
    first.unlink()
    second.write_bytes(second.read_bytes()[::-1])
    stray = Path(shutil.copy(third, third.with_name("copy.parquet")))
    (tmp_path / "README.md").write_text(
        (tmp_path / "README.md").read_text().replace("num_examples: 30", "num_examples: 3")
    )
    with pytest.raises(ValueError) as caught:
        sz.verify(tmp_path)
    expected = [
        f"{kind}: {p.relative_to(tmp_path)}" for kind, p in [("missing", first), ("altered", second), ("stray", stray)]
    ]
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        *expected,
        "altered: the metadata of markov in README.md",
    ]
    with pytest.raises(FileNotFoundError):
        stock(tmp_path, streaming=True)

    untouched = third.stat().st_mtime_ns
    stray.unlink()
    sz.export(OLD, tmp_path)
    assert (contents(tmp_path), third.stat().st_mtime_ns) == (intact, untouched)


def test_verify_refuses_a_folder_with_no_export(tmp_path):
    with pytest.raises(ValueError, match="holds no export"):
        sz.verify(tmp_path / "nothing")


def test_entries_of_another_data_version_stay_whole(tmp_path, monkeypatch):
    sz.export(OLD, tmp_path)
    monkeypatch.setattr(base.Source, "data_version", 2)
    sz.export(OTHER, tmp_path)
    assert [entry.data_version for entry in sz.verify(tmp_path).configs.values()] == [1, 2]
    assert stock(tmp_path) == records(OLD)


def export_until(step, source, folder, stop):
    """Exports in a child process that `stop`s just before its `step`-th change to the file system."""
    if (child := os.fork()) == 0:
        changes = count()

        def guard(event, arguments):
            is_write = event == "open" and isinstance(arguments[1], str) and set(arguments[1]) & set("w+")
            if (is_write or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")) and next(changes) == step:
                stop()

        try:
            sys.addaudithook(guard)
            sz.export(source, folder)
            os._exit(int(next(changes) > step))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] != 0


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("earlier", "stop"), [([], kill), ([OTHER, OLD], kill), ([OLD], fill_the_disk)])
def test_stopped_at_every_step_it_loads_as_old_or_new_and_a_rerun_gives_the_same_bytes(
    earlier, stop, tmp_path, three_shards, monkeypatch
):
    monkeypatch.setattr(card, "_MAX_LISTED_SHARDS", 1)  # With a pattern in the card, a partial folder would load.
    (tmp_path / "start").mkdir()
    for source in earlier:
        sz.export(source, tmp_path / "start")
    sz.export(NEW, shutil.copytree(tmp_path / "start", tmp_path / "unbroken"))

    outcomes = []
    for step in count():
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(step))
        if not export_until(step, NEW, folder, stop):
            break
        for name in ["markov"] if earlier else ["markov", None]:
            try:
                rows = stock(folder, name, streaming=True)
            except (FileNotFoundError, ValueError):
                rows = None
            outcomes.append([records(OLD) if earlier else None, records(NEW)].index(rows))
        finished = {path.name: path.stat().st_ino for path in folder.rglob(f"{NEW.fingerprint()}/*.parquet")}
        sz.export(NEW, folder)
        assert contents(folder) == contents(tmp_path / "unbroken")
        assert finished.items() <= {path.name: path.stat().st_ino for path in folder.glob("markov/*/*")}.items()
        assert [path.name for path in (folder / ".synthetic-zipf").rglob("*") if path.is_file()] in ([], ["lock"])
    assert set(outcomes) == {0, 1}


def command(folder, *flags):
    arguments = [sys.executable, "-m", "synthetic_zipf", "export", "zipf", folder, "--num-eval-samples", "0", *flags]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_exports_into_one_folder_take_turns(tmp_path):
    flags = [("--seed", "1"), ("--seed", "2"), ("--name", "other")]
    for process in [command(tmp_path, "--num-samples", "40000", *each) for each in flags]:
        assert process.communicate(timeout=120)[0]
    assert set(sz.verify(tmp_path).configs) == {"zipf", "other"}


def test_the_workers_of_a_killed_export_end_with_it(tmp_path):
    process = command(tmp_path, "--num-samples", "500000", "--num-proc", "2")
    while not any(tmp_path.rglob("train-*.parquet")):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.communicate(timeout=60)  # Returns once no worker holds the pipes.
    sz.export(sz.Zipf(num_samples=500_000, num_eval_samples=0), tmp_path, num_proc=2)
    sz.verify(tmp_path)


def test_processes_and_executors_write_the_same_bytes(tmp_path, three_shards):
    sz.export(NEW, tmp_path / "alone")
    sz.export(NEW, tmp_path / "processes", num_proc=2)
    with ThreadPoolExecutor(2) as pool:
        sz.export(NEW, tmp_path / "threads", executor=pool)
    assert contents(tmp_path / "alone") == contents(tmp_path / "processes") == contents(tmp_path / "threads")


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/released").iterdir()), ids=lambda path: path.name)
def test_a_folder_of_each_released_format_opens_and_takes_more(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "data")
    rows = stock(folder)
    assert (list(sz.verify(folder).configs), len(rows)) == (["markov"], 5)
    sz.export(OTHER, folder)
    assert (list(sz.verify(folder).configs), stock(folder)) == (["markov", "domain-text"], rows)
