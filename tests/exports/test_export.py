import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import shards
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.sources import base

OLD = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
NEW = OLD.replace(seed=1, num_samples=50)
OTHER = sz.DomainText(num_samples=9, num_eval_samples=2)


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
    assert duckdb.__version__.startswith("1.")  # What the Hub runs.
    assert b'"List"' not in pq.read_schema(file).metadata[b"huggingface"]  # A word that datasets 3 fails on.
    assert datasets.Features.from_arrow_schema(pq.read_schema(file)) == sz.SyntheticZipf(source).info.features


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


@pytest.mark.parametrize("write", [sz.export, sz.export_bin])
@pytest.mark.parametrize(
    "folder", ["memory://bucket/data", Path("s3://bucket"), "simplecache::gs://b", "file:///data", "", None]
)
def test_a_url_is_no_folder(write, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"folder=.* is (a URL|not allowed)"):
        write(OLD, folder)
    assert not any(tmp_path.iterdir())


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


@pytest.mark.parametrize(
    ("leftover", "is_deleted"), [("staging/markov/0123", True), ("scratch/0123", True), ("staging/other/0123", False)]
)
def test_what_an_export_will_delete_counts_as_free_space(leftover, is_deleted, tmp_path, monkeypatch):
    file = tmp_path / ".synthetic-zipf" / leftover / "train-00000-of-00001.parquet"
    file.parent.mkdir(parents=True)
    file.write_bytes(bytes(2**21))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    assert main(["export", "markov", str(tmp_path), "--num-samples", "9", "--num-eval-samples", "0"]) == (
        not is_deleted
    )
    assert file.exists() != is_deleted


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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  default: true\n", "  default: true\n  columns: [labels]\n", "altered: the metadata of markov"),
        ("dataset_info:", "- config_name: markov\n  data_files: a.csv\ndataset_info:", "'markov' twice"),
    ],
)
def test_verify_refuses_a_card_that_leads_to_other_rows(old, new, message, tmp_path):
    sz.export(OLD, tmp_path)
    (tmp_path / "README.md").write_text((tmp_path / "README.md").read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        sz.verify(tmp_path)


@pytest.mark.parametrize(("link", "target"), [("README.md", "lost/card.md"), ("markov", "lost")])
def test_a_link_that_would_stop_an_export_half_way_is_refused_first(link, target, tmp_path):
    (tmp_path / link).symlink_to(target)
    with pytest.raises(ValueError, match="link"):
        sz.export(OLD, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [link]


def test_a_reformatted_manifest_still_verifies(tmp_path):
    sz.export(OTHER, tmp_path)
    manifest = tmp_path / "synthetic-zipf.manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()), sort_keys=True, indent="\t"), "utf-8-sig")
    assert sz.verify(tmp_path).configs["domain-text"].params == OTHER.params()


def test_the_files_that_macos_leaves_are_no_strays(tmp_path):
    sz.export(OLD, tmp_path)
    for path in list(tmp_path.rglob("[!.]*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    sz.verify(tmp_path)
    assert stock(tmp_path) == records(OLD)


@pytest.mark.slow
def test_a_stream_notices_a_lost_file_among_many(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 130)
    sz.export(OLD.replace(num_samples=130), tmp_path)
    next(tmp_path.rglob("train-00129-*")).unlink()
    with pytest.raises(FileNotFoundError, match="train-00129"):
        stock(tmp_path, streaming=True)


def test_a_config_on_another_disk_is_refused_first(tmp_path, monkeypatch):
    (tmp_path / "markov").mkdir()
    monkeypatch.setattr("synthetic_zipf.exports.folder._disk", lambda path: path.name == "markov")
    with pytest.raises(ValueError, match="is on another disk"):
        sz.export(OLD, tmp_path)


def test_verify_refuses_a_folder_with_no_export(tmp_path):
    with pytest.raises(ValueError, match="holds no export"):
        sz.verify(tmp_path / "nothing")


def test_entries_of_another_data_version_stay_whole(tmp_path, monkeypatch):
    sz.export(OLD, tmp_path)
    monkeypatch.setattr(base.Source, "data_version", 2)
    sz.export(OTHER, tmp_path)
    assert [entry.data_version for entry in sz.verify(tmp_path).configs.values()] == [1, 2]
    assert stock(tmp_path) == records(OLD)


def test_threads_and_executors_write_the_same_bytes(tmp_path, three_shards):
    sz.export(NEW, tmp_path / "alone", num_proc=1)
    sz.export(NEW, tmp_path / "threads", num_proc=3)
    with ThreadPoolExecutor(2) as pool:
        sz.export(NEW, tmp_path / "executor", executor=pool)
    assert contents(tmp_path / "alone") == contents(tmp_path / "threads") == contents(tmp_path / "executor")


def test_remove_undoes_export(tmp_path):
    (tmp_path / "README.md").write_text("---\n# My comment\nlanguage: [en]\n---\nMy prose.\n")
    (tmp_path / "train.py").write_text("pass")
    sz.export(OTHER, shutil.copytree(tmp_path, tmp_path / ".other"))
    before = contents(tmp_path)
    sz.export(OLD, tmp_path)
    sz.export(OTHER, tmp_path)
    assert main(["remove", str(tmp_path), "markov"]) == 0
    assert contents(tmp_path) == contents(tmp_path / ".other")
    assert stock(tmp_path) == records(OTHER)  # The default has passed on.
    assert main(["remove", str(tmp_path), "domain-text"]) == 0
    assert {path: content.strip() for path, content in contents(tmp_path).items()} == {
        path: content.strip() for path, content in before.items()
    }
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["README.md", "train.py"]


def test_remove_deletes_only_our_files(tmp_path):
    sz.export(OLD, tmp_path)
    theirs = {f"markov/{OLD.fingerprint()}/mine.parquet": b"mine", "markov/notes.txt": b"mine"}
    for path, content in theirs.items():
        (tmp_path / path).write_bytes(content)
    before = contents(tmp_path)
    for name in ("markof", "Markov", "..", "markov/notes.txt", ""):
        with pytest.raises(ValueError, match="Unknown config"):
            ExportFolder(tmp_path).remove(name)
    assert contents(tmp_path) == before
    ExportFolder(tmp_path).remove("markov")
    assert contents(tmp_path) == theirs
