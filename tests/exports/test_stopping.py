"""Exports that are killed, interrupted, short of disk, or run side by side."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import count

import pytest
from support import contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import checksums, shards
from synthetic_zipf.exports.folder import ExportFolder

OLD = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
NEW = OLD.replace(seed=1, num_samples=50)
OTHER = sz.DomainText(num_samples=9, num_eval_samples=2)


forks = pytest.mark.filterwarnings("ignore:.*fork")


def run_until(step, action, stop):
    """Runs `action` in a child process that `stop`s just before its `step`-th change to the file system."""
    if (child := os.fork()) == 0:
        changes = count()

        def guard(event, arguments):
            is_write = event == "open" and isinstance(arguments[1], str) and set(arguments[1]) & set("w+")
            is_change = is_write or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
            # Between two changes to scratch files, the folder's state is the same.
            is_scratch = is_change and ".partial-" in str(arguments[0]) and event != "os.rename"
            if is_change and not is_scratch and next(changes) == step:
                stop()

        try:
            sys.addaudithook(guard)
            action()
            os._exit(int(next(changes) > step))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] != 0


def stopped_copies(start, action, stop):
    """Copies of the folder `start`, in which `action` was stopped at each step in turn."""
    for step in count():
        folder = shutil.copytree(start, start.with_name(str(step)))
        if not run_until(step, partial(action, folder), stop):
            return
        yield folder


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def streamed(folder, name):
    try:
        return stock(folder, name, streaming=True)
    except (FileNotFoundError, ValueError):
        return None


@pytest.mark.slow
@forks
@pytest.mark.parametrize(("earlier", "stop"), [([], kill), ([OTHER, OLD], kill), ([OLD], fill_the_disk)])
def test_a_stopped_export_loads_as_old_or_new_and_a_rerun_gives_the_same_bytes(earlier, stop, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 2)
    (tmp_path / "start").mkdir()
    for source in earlier:
        sz.export(source, tmp_path / "start")
    sz.export(NEW, shutil.copytree(tmp_path / "start", tmp_path / "unbroken"))

    outcomes = set()
    for folder in stopped_copies(tmp_path / "start", partial(sz.export, NEW), stop):
        rows = streamed(folder, "markov" if earlier else None)
        outcomes.add([records(OLD) if earlier else None, records(NEW)].index(rows))
        finished = {path.name: path.stat().st_ino for path in folder.rglob(f"{NEW.fingerprint()}/*.parquet")}
        sz.export(NEW, folder)
        assert contents(folder) == contents(tmp_path / "unbroken")
        assert finished.items() <= {path.name: path.stat().st_ino for path in folder.glob("markov/*/*")}.items()
        assert [path.name for path in (folder / ".synthetic-zipf").rglob("*") if path.is_file()] in ([], ["lock"])
    assert outcomes == {0, 1}


@pytest.mark.slow
@forks
@pytest.mark.parametrize("others", [[], [OTHER]])
def test_a_stopped_removal_loads_whole_or_not_at_all_and_a_rerun_finishes(others, tmp_path, three_shards):
    for source in (OLD, *others):
        sz.export(source, tmp_path / "start")
    for source in others:
        sz.export(source, tmp_path / "unbroken")

    outcomes = set()
    for folder in stopped_copies(tmp_path / "start", lambda folder: ExportFolder(folder).remove("markov"), kill):
        outcomes.add([records(OLD), records(OTHER) if others else None].index(streamed(folder, None)))
        main(["remove", str(folder), "markov"])
        assert contents(folder) == contents(tmp_path / "unbroken")
    assert outcomes == {0, 1}


@pytest.mark.slow
@forks
def test_stopped_flat_files_are_whole_and_of_one_export(tmp_path):
    sz.export_bin(OLD.replace(num_eval_samples=2), tmp_path / "start")
    sz.export_bin(NEW, tmp_path / "unbroken")
    old, new = contents(tmp_path / "start").items(), contents(tmp_path / "unbroken").items()
    outcomes = set()
    for folder in stopped_copies(tmp_path / "start", partial(sz.export_bin, NEW), kill):
        outcomes.add((contents(folder).items() <= old, contents(folder).items() <= new))
        sz.export_bin(NEW, folder)
        assert contents(folder).items() == new
    assert outcomes == {(True, False), (False, True)}


@pytest.fixture
def staged(tmp_path, three_shards, monkeypatch):
    """The shards of an export that was stopped just before it could show them."""
    with monkeypatch.context() as patch:
        patch.setattr(ExportFolder, "install", lambda *_: fill_the_disk())
        with pytest.raises(OSError, match="The disk is full"):
            sz.export(NEW, tmp_path)
    return sorted(tmp_path.rglob("*.parquet"))


def test_a_damaged_staged_shard_is_written_again(staged, tmp_path):
    content = bytearray(staged[0].read_bytes())
    content[60] ^= 1
    staged[0].write_bytes(content)
    shutil.copy(staged[2], staged[1])
    sz.export(NEW, tmp_path)
    sz.export(NEW, tmp_path / ".unbroken")
    assert contents(tmp_path) == contents(tmp_path / ".unbroken")


def test_a_damaged_staged_shard_does_not_replace_a_sound_one(staged, tmp_path):
    folder = tmp_path / ".finished"
    sz.export(NEW, folder)
    staged[0].write_bytes(b"damaged")
    shutil.copytree(tmp_path / ".synthetic-zipf", folder / ".synthetic-zipf", dirs_exist_ok=True)
    sz.export(NEW, folder)
    sz.verify(folder)


def test_remove_frees_an_export_that_never_finished(staged, tmp_path):
    ExportFolder(tmp_path).remove("markov")
    assert [path.exists() for path in staged] == [False] * 3


def test_a_failure_stops_the_shards_that_are_being_written(tmp_path, monkeypatch):
    endless, tables = threading.Event(), shards.tables

    def one_fails_and_one_never_ends(source, split, rows, schema):
        table = next(tables(source, split, rows, schema))
        if split == "validation":
            assert endless.wait(30)
            raise KeyboardInterrupt
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            yield table
            endless.set()
        ran_out.append(split)

    ran_out = []
    monkeypatch.setattr(shards, "tables", one_fails_and_one_never_ends)
    with pytest.raises(KeyboardInterrupt):
        sz.export(OLD.replace(num_eval_samples=1), tmp_path, num_proc=2)
    assert (ran_out, contents(tmp_path)) == ([], {})


def test_a_stopped_verify_does_not_wait_for_a_large_file(tmp_path, monkeypatch):
    sz.export(OLD.replace(num_eval_samples=1), tmp_path)
    reading, ran_out = threading.Event(), []

    def sha256_of(path, is_wanted):
        if path.name.startswith("train"):
            assert reading.wait(30)
            raise KeyboardInterrupt
        deadline = time.monotonic() + 30
        while is_wanted() and time.monotonic() < deadline:
            reading.set()
        ran_out.append(is_wanted())

    monkeypatch.setattr(checksums, "thread_count", lambda: 2)
    monkeypatch.setattr(checksums, "sha256_of", sha256_of)
    with pytest.raises(KeyboardInterrupt):
        sz.verify(tmp_path)
    assert set(ran_out) == {False}


def command(folder, *flags):
    arguments = [sys.executable, "-m", "synthetic_zipf", "export", "zipf", folder, "--num-eval-samples", "0", *flags]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.slow
def test_exports_into_one_folder_take_turns(tmp_path):
    flags = [("--seed", "1"), ("--seed", "2"), ("--name", "other")]
    for process in [command(tmp_path, "--num-samples", "20000", *each) for each in flags]:
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
    assert set(sz.verify(tmp_path).configs) == {"zipf", "other"}


@pytest.mark.slow
def test_ctrl_c_is_one_line(tmp_path):
    process = command(tmp_path, "--num-samples", "2000000", "--num-proc", "2")
    while not any(tmp_path.glob(".synthetic-zipf/scratch/*/running")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.splitlines()[-1], contents(tmp_path)) == (
        130,
        b"synthetic-zipf: interrupted.",
        {},
    )


UNGUARDED = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import synthetic_zipf as sz

multiprocessing.set_start_method("spawn", force=True)
sz.export(sz.Zipf(num_samples=9), "data", num_proc=2)
print("exported")
sz.export(sz.Markov(num_samples=9), "data", executor=ProcessPoolExecutor(1))
"""


@pytest.mark.slow
def test_a_script_with_no_main_guard_exports_and_its_own_process_pool_fails_with_the_reason(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("exported\n", 1)
    assert 'put the export under `if __name__ == "__main__":`' in done.stderr
