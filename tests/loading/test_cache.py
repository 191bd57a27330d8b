import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import numpy as np
import psutil
import pytest
from support import records

import synthetic_zipf as sz
from synthetic_zipf.sources import SOURCES, base

SMALL = sz.Markov(num_samples=50, num_eval_samples=5, seq_len=8)


OTHER_VALUES = {"min_seq_len": 25, "excluded_token_ids": [3], "domains": "tech", "vocab_size": 999}
OTHER_VALUES |= {"curve": [(1, 1), (9, 0.1)], "eos_token_id": 7, "num_words": 20, "style": "prompt-completion"}
NEEDS = {"packed": {"min_seq_len": 25}, "min_lag": {"max_lag": 9}}


@pytest.mark.slow
@pytest.mark.parametrize("config", SOURCES)
def test_the_cache_is_keyed_on_every_resolved_parameter_and_the_data_version(config, monkeypatch):
    def place(**params):
        return sz.SyntheticZipf(config, **params).cache_dir

    places = [place()]
    for parameter in SOURCES[config].parameters():
        default = parameter.default
        assert place(**{parameter.name: default}) == places[0]
        if parameter.name in ("tokenizer", "text"):  # They go together: see tests/sources/text/test_text.py.
            continue
        step = 0.01 if isinstance(default, float) else 1
        other = OTHER_VALUES.get(parameter.name) or (True if default is False else default + step)
        places.append(place(**NEEDS.get(parameter.name, {}), **{parameter.name: other}))
    monkeypatch.setattr(base.Source, "data_version", 2)
    assert len({*places, place()}) == len(places) + 1


def test_a_second_load_draws_nothing(monkeypatch):
    first = sz.load_dataset("zipf", num_samples=9, split="train")
    monkeypatch.delattr(base.Source, "arrays")
    assert sz.load_dataset("zipf", num_samples=9, seed=42, split="train").cache_files == first.cache_files


@pytest.mark.parametrize(
    ("split", "stored"),
    [
        ("train", {"train"}),
        ("test[:2]", {"test"}),
        (datasets.Split.VALIDATION, {"validation"}),
        (datasets.ReadInstruction("test", to=50, unit="%"), {"test"}),
        ("test+train[:10%]", {"train", "test"}),
        (["test", "validation"], {"validation", "test"}),
        ({"small": "train[:5]"}, {"train"}),
        ("all", {"train", "validation", "test"}),
        (None, {"train", "validation", "test"}),
    ],
)
def test_only_the_splits_that_are_asked_for_are_stored(split, stored, tmp_path):
    sz.load_dataset(SMALL, split=split, cache_dir=tmp_path)
    assert {file.stem.removeprefix("synthetic_zipf-") for file in tmp_path.rglob("*.arrow")} == stored


def test_splits_loaded_one_by_one_are_those_of_the_whole_dataset(monkeypatch):
    for split in SMALL.split_sizes:
        loaded = sz.load_dataset(SMALL, split=split)
        assert (list(loaded), sz.source_of(loaded)) == (records(SMALL, split), SMALL)
        assert {name: info.num_examples for name, info in loaded.info.splits.items()} == SMALL.split_sizes
    sz.load_dataset(SMALL)
    monkeypatch.delattr(base.Source, "arrays")
    assert len(sz.load_dataset(SMALL, split="train+test")) == 55


def test_a_small_split_of_a_dataset_that_no_disk_holds_loads():
    assert len(sz.load_dataset("zipf", num_samples=7 * 10**10, split="test")) == 1000


@pytest.mark.parametrize("mode", ["force_redownload", "reuse_cache_if_exists"])
def test_a_download_mode_draws_again(mode):
    stale = Path(sz.load_dataset(SMALL, split="train").cache_files[0]["filename"]).with_name("stale")
    stale.touch()
    sz.load_dataset(SMALL, download_mode="reuse_dataset_if_exists")
    assert stale.exists()
    assert list(sz.load_dataset(SMALL, split="train", download_mode=mode)) == records(SMALL)
    assert not stale.exists()


def test_what_the_disk_cannot_hold_is_refused():
    with pytest.raises(OSError, match=r"Not enough disk space.*streaming=True"):
        sz.load_dataset("zipf", num_samples=7 * 10**10)


def test_a_cache_of_the_first_release_is_not_served(tmp_path):
    other = sz.SyntheticZipf(SMALL.replace(seed=1), tmp_path)
    other.download_and_prepare()
    shutil.move(other.cache_dir, tmp_path / "synthetic_zipf/markov/0.0.0" / SMALL.fingerprint())
    assert list(sz.load_dataset(SMALL, split="train", cache_dir=tmp_path)) == records(SMALL)


def test_leftovers_of_a_killed_load_are_not_kept(tmp_path):
    (tmp_path / "out.incomplete").mkdir()
    (tmp_path / "out.incomplete/synthetic_zipf-train-00000-00007-of-NNNNN.parquet").touch()
    sz.SyntheticZipf(SMALL).download_and_prepare(str(tmp_path / "out"), file_format="parquet")
    assert sorted(path.stem for path in tmp_path.glob("out/*.parquet")) == [
        f"synthetic_zipf-{split}" for split in ("test", "train", "validation")
    ]


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 999)]
)
def test_a_cache_with_a_lost_or_short_file_is_built_again(damage):
    builder = sz.SyntheticZipf(SMALL)
    builder.download_and_prepare()
    damage(Path(builder.cache_dir, "synthetic_zipf-train.arrow"))
    assert list(sz.load_dataset(SMALL, split="train")) == records(SMALL)


def test_a_cache_of_several_files_is_served_while_it_has_them_all(monkeypatch):
    source = sz.Zipf(num_samples=3, seq_len=2**19, num_eval_samples=0)
    builder = sz.SyntheticZipf(source)
    builder.download_and_prepare(max_shard_size=1)
    with monkeypatch.context() as patch:
        patch.delattr(base.Source, "arrays")
        files = sz.load_dataset(source, split="train").cache_files
    Path(files[1]["filename"]).unlink()
    assert len(sz.load_dataset(source, split="train")) == len(files) == 3


def test_loads_at_the_same_time_get_the_same_rows():
    with ThreadPoolExecutor(3) as pool:
        loads = list(pool.map(lambda threads: sz.load_dataset(SMALL, split="train", num_proc=threads), [1, 2, 3]))
    assert [list(loaded) for loaded in loads] == [records(SMALL)] * 3


# Stands still once some rows are on disk, so that the signal always finds it at work.
STALLING_LOAD = """
import signal, sys, time
import datasets, synthetic_zipf as sz

signal.signal(signal.SIGINT, signal.default_int_handler)
write = datasets.arrow_writer.ArrowWriter.write_table
def stall(*args):
    write(*args)
    print(flush=True)
    time.sleep(60)
datasets.arrow_writer.ArrowWriter.write_table = stall
sz.SyntheticZipf("markov", num_samples=20_000).download_and_prepare(num_proc=4)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_load_leaves_no_process_and_no_wrong_row(stop):
    source = sz.Markov(num_samples=20_000)
    with subprocess.Popen([sys.executable, "-c", STALLING_LOAD], stdout=subprocess.PIPE) as job:
        assert job.stdout.readline()
        children = psutil.Process(job.pid).children(recursive=True)
        job.send_signal(stop)
    assert (job.returncode, children) == (-stop, [])
    loaded = sz.load_dataset(source, split="train", num_proc=2).with_format("numpy")[:]
    assert np.array_equal(loaded["input_ids"], source.rows("train", range(20_000))["input_ids"])
