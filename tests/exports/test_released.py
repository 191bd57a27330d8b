"""Folders that releases wrote, kept in tests/released."""

import json
import re
import shutil

import datasets
import duckdb
import pytest
from support import ROOT, contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import shards
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import MANIFEST, Manifest

RELEASED = ROOT / "tests/released"


@pytest.fixture(params=sorted(path.name for path in RELEASED.iterdir()))
def folder(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "data")


def source_of(folder, name):
    return sz.source_of(datasets.load_dataset(str(folder), name, streaming=True))


def test_it_verifies_loads_and_names_its_source(folder):
    assert main(["show", str(folder)]) == 0
    for name, entry in sz.verify(folder).configs.items():
        source = source_of(folder, name)
        assert (source.fingerprint(), stock(folder, name)) == (entry.fingerprint, records(source))


def test_exporting_and_publishing_again_give_shards_that_duckdb_reads(folder, hub):
    sources = {name: source_of(folder, name) for name in sz.verify(folder).configs}
    old = shutil.copytree(folder, folder.with_name("old"))
    repo = hub.create("user/repo")
    repo.commit(contents(folder))
    for name, source in sources.items():
        sz.export(source, folder, name=name)
        files = str(folder / name / "*/train-*")
        assert duckdb.read_parquet(files).fetchall() == [tuple(row.values()) for row in records(source)]
    assert not any(entry.is_outdated for entry in sz.verify(folder).configs.values())

    sz.publish(folder, "user/repo")
    sz.publish(old, "user/repo")  # The older shards must not come back.
    ours = {path: content for path, content in contents(folder).items() if path.endswith(".parquet")}
    assert ours == {path: content for path, content in repo.files.items() if path.endswith(".parquet")}
    assert not any(entry.is_outdated for entry in Manifest.parse(repo.files[MANIFEST], MANIFEST).configs.values())


def test_exporting_and_publishing_again_give_the_new_card(tmp_path, hub):
    folder, old = (shutil.copytree(RELEASED / "format-2", tmp_path / name) for name in ("new", "old"))
    repo = hub.create("user/repo")
    repo.commit({path: content for path, content in contents(folder).items() if not path.endswith((".bin", ".idx"))})
    for name in sz.verify(folder).configs:
        sz.export(source_of(folder, name), folder, name=name)
    sz.publish(folder, "user/repo")
    sz.publish(old, "user/repo")  # The older card must not come back.
    for card in ((folder / "README.md").read_text("utf-8"), repo.files["README.md"].decode()):
        assert ("| Loss floor |" in card, "bigram" in card, card.count("# Synthetic Zipf")) == (True, False, 1)


def test_flat_files_verify_and_are_written_again_byte_for_byte(tmp_path):
    folder = shutil.copytree(RELEASED / "format-2", tmp_path / "data")
    before = contents(folder)
    sz.export_bin(sz.Markov(**json.loads(before["synthetic-zipf.flat.json"])["params"]), folder)
    flat = [file for file in before if file.endswith((".bin", ".idx"))]
    assert [contents(folder)[file] == before[file] for file in flat] == [True] * 6


def test_npy_files_are_written_again_byte_for_byte_and_a_saved_run_opens(tmp_path):
    before = contents(RELEASED / "0.3.0")
    sz.export_bin(sz.Markov(**json.loads(before["synthetic-zipf.flat.json"])["params"]), tmp_path, format="npy")
    assert [contents(tmp_path)[file] == before[file] for file in before if file.endswith(".npy")] == [True] * 3
    assert sz.training.compare(RELEASED / "0.3.0/run.json", RELEASED / "0.3.0/run.json").steps_judged == 2


def test_it_takes_another_config(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1", tmp_path / "data")
    rows = stock(folder)
    sz.export(sz.DomainText(num_samples=9), folder)
    configs = sz.verify(folder).configs
    assert {name: entry.is_outdated for name, entry in configs.items()} == {"markov": True, "domain-text": False}
    assert stock(folder) == rows


def test_beside_its_owners_config_ours_can_be_replaced_and_removed_but_not_added(tmp_path, hub):
    folder = shutil.copytree(RELEASED / "format-1-shared", tmp_path / "data")
    theirs, source = stock(folder), sz.Zipf(num_samples=7)
    sz.export(source, folder)
    assert (stock(folder), stock(folder, "zipf")) == (theirs, records(source))
    with pytest.raises(ValueError, match="holds another dataset"):
        sz.export(source, folder, name="new")
    sz.publish(folder, "user/repo")
    assert b"mine" not in hub.repos["user/repo"].files["README.md"].split(b"---")[1]

    for name in sz.verify(folder).configs:
        ExportFolder(folder).remove(name)
    assert (stock(folder), list(contents(folder))) == (theirs, ["README.md", "mine.parquet"])
    assert "license: mit" in (folder / "README.md").read_text()


@pytest.mark.slow
def test_a_card_that_gives_a_pattern_for_many_shards_verifies_and_is_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 129)
    source, card = sz.Zipf(num_samples=129, num_eval_samples=0, seq_len=2), tmp_path / "README.md"
    sz.export(source, tmp_path)
    named = card.read_text()
    card.write_text(re.sub(r"(?:(    - \S+/train-)\d{5}(\S+\n))+", r"\1?????\2", named))
    assert card.read_text().count("train-") == 1
    sz.verify(tmp_path)
    sz.export(source, tmp_path)
    assert card.read_text() == named
