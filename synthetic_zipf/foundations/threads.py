"""Runs independent blocks of work on threads, where that would not crowd other workers."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

_MAX_THREADS = 8


def thread_count() -> int:
    """How many threads one request may use: 1 inside anybody's worker, and never more than `OMP_NUM_THREADS`."""
    if multiprocessing.parent_process() is not None or threading.current_thread() is not threading.main_thread():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, _MAX_THREADS, int(limit) if limit.isdecimal() else cores))


def run_each(work: Callable[[int], None], items: Sequence[int], threads: int) -> None:
    """Calls `work` on every item. No thread outlives the call, so a later fork is safe."""
    if threads == 1:
        for item in items:
            work(item)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, items))
