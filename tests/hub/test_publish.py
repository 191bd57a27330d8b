"""The real client against the stand-in."""

import itertools
import json
import os
import subprocess
import sys
import time

import huggingface_hub
import pytest
from hub_standin import TOKEN
from support import checked_out, contents, python, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import shards

REPO = "user/repo"
OLD = sz.Markov(num_samples=300, num_eval_samples=4, seq_len=8)
NEW = OLD.replace(seed=1)
TEXT = sz.DomainText(num_samples=9, num_eval_samples=0)


def exported(folder, *sources):
    for source in sources:
        sz.export(source, folder)
    return folder


@pytest.mark.slow
def test_anybody_loads_it_with_stock_datasets(hub, tmp_path):
    folder = exported(tmp_path / "data", OLD, TEXT)
    ours = contents(folder)
    (folder / "secret.txt").write_text("not for the Hub")
    assert sz.publish(folder, REPO) == f"{hub.url}/datasets/{REPO}"
    assert hub.repos[REPO].private
    ours["README.md"] = ours["README.md"].replace(b'load_dataset("path/to/this/folder"', b'load_dataset("user/repo"')
    assert b'load_dataset("user/repo", "markov")' in ours["README.md"]
    assert hub.repos[REPO].files == {".gitattributes": hub.repos[REPO].files[".gitattributes"], **ours}

    script = f"""
import json, datasets
datasets.config.USE_PARQUET_EXPORT = False
ways = [(name, streaming) for name in (None, "domain-text") for streaming in (False, True)]
loads = [datasets.load_dataset({REPO!r}, name, split="train", streaming=streaming) for name, streaming in ways]
print(json.dumps([[json.loads(data.info.description)["metrics"], list(data)] for data in loads]))
"""
    loaded = json.loads(python("-c", script, env={**os.environ, "HF_HOME": str(tmp_path / "home")}))
    assert loaded == [[source.metrics(), records(source)] for source in (OLD, OLD, TEXT, TEXT)]


@pytest.mark.parametrize(
    "storage", [{}, {"lfs_suffix": ".nothing"}, {"lists_sha256": False}], ids=["LFS", "git", "Xet"]
)
def test_unchanged_data_makes_no_commit_and_a_damaged_shard_is_replaced(hub, tmp_path, storage, caplog):
    if "lists_sha256" in storage and "xet_hash" not in huggingface_hub.hf_api.RepoFile.__annotations__:
        pytest.skip("this client reports no Xet hashes")
    vars(hub).update(storage)
    sz.publish(exported(tmp_path / "a", OLD, TEXT), REPO)
    repo = hub.repos[REPO]
    repo.commit({"README.md": repo.files["README.md"].replace(b"\n- zipf\n", b"\n-   'zipf'   # edited\n") + b"Hello"})
    sz.publish(tmp_path / "a", REPO)
    sz.publish(exported(tmp_path / "b", OLD, TEXT), REPO)
    assert len(repo.commits) == 3

    path, content = next(item for item in repo.files.items() if item[0].endswith(".parquet"))
    repo.commit({path: content[::-1] if hub.lists_sha256 else content[1:]})
    sz.publish(tmp_path / "a", REPO)
    assert repo.files[path] == content
    assert "a shard of it was missing or altered" in caplog.text


def test_other_bytes_for_the_same_rows_make_no_commit(hub, tmp_path, monkeypatch):
    sz.publish(exported(tmp_path / "a", OLD), REPO)
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 2)
    sz.publish(exported(tmp_path / "b", OLD), REPO)
    assert len(hub.repos[REPO].commits) == 2


def test_visibility_is_never_changed(hub, tmp_path):
    folder = exported(tmp_path, OLD)
    public, private = hub.create("user/public", private=False), hub.create("user/private")
    with pytest.raises(ValueError, match="is public"):
        sz.publish(folder, "user/public")
    with pytest.raises(ValueError, match="is private"):
        sz.publish(folder, "user/private", private=False)
    assert (len(public.commits), len(private.commits), hub.uploads) == (1, 1, [])
    assert (
        main(["publish", str(folder), "user/public", "--public"])
        == main(["publish", str(folder), REPO, "--public"])
        == 0
    )
    assert (len(public.commits), hub.repos[REPO].private) == (2, False)


def test_from_another_folder_only_our_stale_shards_go(hub, tmp_path):
    first = exported(tmp_path / "a", OLD, TEXT)
    with (first / "README.md").open("a") as card:
        card.write("First prose.\n")
    sz.publish(first, REPO)
    repo = hub.repos[REPO]
    card = repo.files["README.md"].replace(b"apache-2.0", b"mit") + b"Written on the Hub.\n"
    theirs = {"notes.txt": b"mine", f"markov/{OLD.fingerprint()}/notes.txt": b"mine too"}
    repo.commit({"README.md": card, **theirs})

    second = exported(tmp_path / "b", NEW)
    with (second / "README.md").open("a") as card:
        card.write("Second prose.\n")
    sz.publish(second, REPO)
    assert {path for path in repo.files if OLD.fingerprint() in path or "notes" in path} == theirs.keys()
    card = repo.files["README.md"].decode()
    assert card.endswith("First prose.\nWritten on the Hub.\n")
    assert "license: mit" in card
    copy = checked_out(repo.files, tmp_path / "copy")
    sz.verify(copy)
    assert (stock(copy), stock(copy, "domain-text")) == (records(NEW), records(TEXT))


@pytest.mark.parametrize(
    "path", [f"markov/{OLD.fingerprint()}/train-00000-of-00001.parquet", "synthetic-zipf.manifest.json"]
)
def test_the_owners_files_are_not_replaced(hub, tmp_path, path):
    sz.publish(exported(tmp_path, TEXT), REPO)
    hub.repos[REPO].commit({path: b"[]"})
    with pytest.raises(ValueError, match="not written by synthetic-zipf"):
        sz.publish(exported(tmp_path, OLD), REPO)
    assert len(hub.repos[REPO].commits) == 3


def test_a_damaged_folder_reaches_no_server(hub, tmp_path):
    next(exported(tmp_path, OLD).rglob("test-*")).write_bytes(b"x")
    with pytest.raises(ValueError, match="altered"):
        sz.publish(tmp_path, REPO)
    assert not hub.repos


@pytest.mark.slow
def test_300_shards_and_a_failure_half_way(hub, tmp_path, monkeypatch):
    sz.publish(exported(tmp_path / "data", OLD), REPO)
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 300)
    exported(tmp_path / "data", NEW)
    hub.fault = lambda method, path: 403 if method == "PUT" and len(hub.uploads) > 150 else None
    with pytest.raises(PermissionError):
        sz.publish(tmp_path / "data", REPO)
    hub.fault = lambda method, path: None
    sz.publish(tmp_path / "data", REPO)
    assert len(hub.uploads) == len(set(hub.uploads)) == 3 + 308
    _, old, new = hub.repos[REPO].commits.values()
    assert stock(checked_out(old, tmp_path / "old"), streaming=True) == records(OLD)
    assert stock(checked_out(new, tmp_path / "new"), streaming=True) == records(NEW)


STAGES = [
    "/api/datasets/user/repo",
    "/tree/",
    "/resolve/",
    "/validate-yaml",
    "/preupload/",
    "/lfs/",
    "/blobs/",
    "/commit/",
]
FAULTS = {429: "rate limit", 503: "answered 503", "drop": "connection", 403: "No permission"}


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_lasting_failure_is_one_message_and_a_rerun_finishes(hub, tmp_path, stage, capfd, caplog):
    sz.publish(exported(tmp_path, OLD), REPO)
    exported(tmp_path, NEW)
    for fault, message in FAULTS.items():
        hub.fault = lambda method, path, fault=fault: fault if stage in path else None
        assert main(["publish", str(tmp_path), REPO]) == 1
        output = capfd.readouterr()
        assert message in output.err.splitlines()[-1]
        assert TOKEN not in output.out + output.err + caplog.text
    assert len(hub.repos[REPO].commits) == 2

    hub.fault = lambda method, path: None
    sz.publish(tmp_path, REPO)
    assert {path for path, data in contents(tmp_path).items() if hub.repos[REPO].files[path] != data} == {"README.md"}
    assert NEW.fingerprint().encode() in hub.repos[REPO].files["README.md"]
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("stage", ["/repos/create", "/commit/"])
@pytest.mark.parametrize("fault", [429, 503, "drop", "drop after"])
def test_a_passing_failure_ends_in_one_commit(hub, tmp_path, stage, fault):
    hits = itertools.count()
    hub.fault = lambda method, path: fault if stage in path and next(hits) == 0 else None
    sz.publish(exported(tmp_path, OLD), REPO)
    assert next(hits) > 0
    assert len(hub.repos[REPO].commits) == 2


@pytest.mark.parametrize(("seconds", "waits"), [(240, [241] * 4), (86_400, [])])
def test_a_rate_limit_is_waited_out_and_quoted(hub, tmp_path, monkeypatch, seconds, waits):
    answer = 429, {"error": "Only 128 commits an hour."}, {"RateLimit": f'"api";r=0;t={seconds}'}
    hub.fault = lambda method, path: answer if "/commit/" in path else None
    exported(tmp_path, OLD)
    monkeypatch.setattr(time, "sleep", (slept := []).append)
    with pytest.raises(ConnectionError, match=f"Only 128 commits an hour.* in {seconds + 1:,} s"):
        sz.publish(tmp_path, REPO)
    assert slept == waits


def test_a_card_that_the_hub_rejects_stops_before_any_upload(hub, tmp_path):
    answer = 400, {"errors": [{"message": '"license" must be one of [mit]'}]}, {}
    hub.fault = lambda method, path: answer if "validate-yaml" in path else None
    with pytest.raises(OSError, match='"license" must be one of'):
        sz.publish(exported(tmp_path, OLD), REPO)
    assert (hub.uploads, len(hub.repos[REPO].commits)) == ([], 1)


@pytest.mark.parametrize("failing", [0, 1], ids=["our call", "the client's"])
def test_a_502_page_from_validating_is_retried(hub, tmp_path, failing):
    hits, page = itertools.count(), (502, b"<html>Bad gateway</html>", {"Content-Type": "text/html"})
    hub.fault = lambda method, path: page if "validate-yaml" in path and next(hits) == failing else None
    sz.publish(exported(tmp_path, OLD), REPO)
    assert (next(hits), len(hub.repos[REPO].commits)) == (failing + 3, 2)


def test_a_concurrent_commit_is_kept(hub, tmp_path):
    sz.publish(exported(tmp_path, OLD), REPO)
    repo = hub.repos[REPO]

    def race(method, path):
        if "/commit/" in path and len(repo.commits) == 2:
            repo.commit({"README.md": repo.files["README.md"] + b"Meanwhile.\n"})

    hub.fault = race
    sz.publish(exported(tmp_path, NEW), REPO)
    assert repo.files["README.md"].endswith(b"Meanwhile.\n")
    assert NEW.fingerprint().encode() in repo.files["README.md"]


def test_no_token_and_a_wrong_token(hub, tmp_path, monkeypatch):
    exported(tmp_path, OLD)
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(PermissionError, match="did not accept"):
        sz.publish(tmp_path, REPO)
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "none"))
    with pytest.raises(PermissionError, match="not logged in"):
        sz.publish(tmp_path, REPO)


def test_files_that_the_hub_would_ignore_are_not_published_as_missing(hub, tmp_path):
    hub.ignored = (".parquet",)
    with pytest.raises(ValueError, match="gitignore"):
        sz.publish(exported(tmp_path, OLD), REPO)
    assert len(hub.repos[REPO].commits) == 1


@pytest.mark.slow
def test_a_refused_xet_upload_is_one_message_and_no_commit(hub, tmp_path):
    hub.fault = lambda method, path: 403 if "xet-write-token" in path else None
    environment = {**os.environ, "HF_HOME": str(tmp_path / "home"), "HF_HUB_DISABLE_XET": "0"}
    command = [sys.executable, "-m", "synthetic_zipf", "publish", exported(tmp_path / "data", OLD), REPO]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stderr.splitlines()[-1].startswith("synthetic-zipf: No permission to write")
    assert (TOKEN in done.stderr, len(hub.repos[REPO].commits)) == (False, 1)
