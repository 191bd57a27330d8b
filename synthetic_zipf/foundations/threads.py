"""Runs independent blocks of work on threads, except inside a worker process or thread."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MAX_THREADS = 8

MAX_NUM_PROC = 1024
"""The most threads that a user may ask for."""


def thread_count() -> int:
    """How many threads one call may use: 1 inside a worker process or thread, and at most `OMP_NUM_THREADS`."""
    if multiprocessing.parent_process() is not None or threading.current_thread() is not threading.main_thread():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, _MAX_THREADS, int(limit) if limit.isdecimal() else cores))


def run_each(work: Callable[[int], None], items: Sequence[int], threads: int) -> None:
    """Calls `work` on every item, on this thread and others. After an error or Ctrl-C, no further item is started.

    No thread outlives the call, so a later fork is safe.
    """
    if min(threads, len(items)) <= 1:
        for item in items:
            work(item)
        return
    # Each thread gets a contiguous range of items, because neighbouring items write to the same memory pages. A thread
    # that finishes early takes items from the ends of the other ranges.
    shares = [deque(items[i * len(items) // threads : (i + 1) * len(items) // threads]) for i in range(threads)]

    def drain(own: deque[int]) -> None:
        try:
            for take in (own.popleft, *(share.pop for share in shares)):
                while (item := _next(take)) is not None:
                    work(item)
        finally:
            for share in shares:
                share.clear()

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(drain, share) for share in shares[1:]]
        drain(shares[0])
    for other in others:
        other.result()


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, but `threads` threads compute the next results while the caller uses one. With 0, it is `map`."""
    if not threads:
        yield from map(work, items)
        return
    ahead: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _next(take: Callable[[], int]) -> int | None:
    try:
        return take()
    except IndexError:
        return None
