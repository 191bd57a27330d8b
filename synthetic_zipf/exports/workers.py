"""Runs an export's shards: here, in a pool of processes, or on the caller's executor."""

import multiprocessing
import os
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager

from synthetic_zipf.exports.manifest import Shard
from synthetic_zipf.exports.shards import Job, PlannedShard, write_shard
from synthetic_zipf.foundations.refusals import needs_extra


def write_shards(
    job: Job, shards: list[PlannedShard], num_proc: int | None, executor: Executor | None
) -> Generator[Shard, None, None]:
    """Yields each shard's record as it is finished, in any order."""
    processes = min(num_proc or 1, len(shards))
    if executor is not None:
        yield from _on_executor(job, shards, executor)
    elif processes > 1:
        with ProcessPoolExecutor(processes, initializer=_die_with_parent) as pool:
            yield from _on_executor(job, shards, pool)
    else:
        yield from (write_shard(job, shard) for shard in shards)


def _on_executor(job: Job, shards: list[PlannedShard], executor: Executor) -> Iterator[Shard]:
    futures = []
    try:
        for shard in shards:
            futures.append(executor.submit(write_shard, job, shard))
        for future in as_completed(futures):
            yield future.result()
    except BrokenExecutor as error:
        raise OSError(f"A worker died ({error}) Run the export again: finished shards are kept.") from None
    finally:
        for future in futures:
            future.cancel()


def _die_with_parent() -> None:
    """Without this, the workers of a killed export would wait for more work for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """An executor on the Dask cluster whose scheduler listens at `address`."""
    with needs_extra("dask"):
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port

    try:
        get_address_host_port(address)  # A client that is given a bad address takes a minute to shut down.
    except ValueError:
        raise ValueError(f"{address!r} is not a scheduler's address: write it as tcp://HOST:PORT.") from None
    with Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)
