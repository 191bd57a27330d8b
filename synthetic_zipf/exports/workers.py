"""Writes an export's shards in parallel, on threads or on the caller's executor."""

from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext

from synthetic_zipf.exports.manifest import Shard
from synthetic_zipf.exports.shards import Job, PlannedShard, write_shard
from synthetic_zipf.foundations.refusals import needs_extra


def write_shards(
    job: Job, shards: list[PlannedShard], executor: Executor | None, threads: int
) -> Generator[Shard, None, None]:
    """Yields each shard's record as it is finished, in any order. Drawing and encoding both release the GIL."""
    futures = []
    job.running.touch()
    with ThreadPoolExecutor(threads) if executor is None else nullcontext(executor) as pool:
        try:
            for shard in shards:
                futures.append(pool.submit(write_shard, job, shard))
            for future in as_completed(futures):
                yield future.result()
        except BrokenExecutor as error:
            raise OSError(f"A worker died ({error}) Run the export again: finished shards are kept.") from None
        finally:
            job.running.unlink(missing_ok=True)
            for future in futures:
                future.cancel()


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
