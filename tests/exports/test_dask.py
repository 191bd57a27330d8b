"""A real cluster on loopback."""

import dataclasses
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import pytest
from support import contents

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import shards

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_a_killed_worker_changes_no_byte(client, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 24)
    victim = min(client.run(os.getpid).values())
    arguments = ["export", "markov", str(tmp_path / "cluster"), "--num-samples", "100000"]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(main, [*arguments, "--scheduler", client.scheduler.address])
        while len(list(tmp_path.glob("cluster/.synthetic-zipf/staging/*/*/*.parquet"))) < 3 and not running.done():
            time.sleep(0.005)
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        assert running.result(timeout=120) == 0
    sz.export(sz.Markov(num_samples=100_000), tmp_path / "local")
    assert contents(tmp_path / "cluster") == contents(tmp_path / "local")


def test_a_client_is_pointed_to_its_executor(client, tmp_path):
    with pytest.raises(ValueError, match="get_executor"):
        sz.export("zipf", tmp_path, executor=client)


def test_workers_that_cannot_see_the_folder(client, tmp_path):
    class OnAnotherMachine:
        """There, the folder's path leads nowhere."""

        def submit(self, work, job, shard):
            elsewhere = dataclasses.replace(job, scratch=Path(str(job.scratch).replace("shared", "unmounted")))
            return client.get_executor(pure=False).submit(work, elsewhere, shard)

    with pytest.raises(FileNotFoundError, match=r"A worker cannot see .*unmounted: mount"):
        sz.export(sz.Zipf(), tmp_path / "shared", executor=OnAnotherMachine())
    assert not contents(tmp_path / "shared")
