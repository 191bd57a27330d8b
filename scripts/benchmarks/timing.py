"""Times a piece of work beside its peers, in turns, so that a busy moment hits both sides."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit
from unittest import mock

Work = Callable[[], object]

_SAMPLE_SECONDS = 0.02


@dataclass
class Case:
    name: str
    units: int
    ours: Work
    peers: dict[str, tuple[Work, float | None]]
    """Each peer's work, and how many times as fast ours should be."""
    repeats: int = 11
    one_thread: bool = False


def report(case: Case) -> None:
    """Prints a row for each peer, with the median ratio."""
    with one_thread(case.one_thread):
        for peer, (work, target) in case.peers.items():
            timers = _timer(case.ours), _timer(work)
            pairs = [[timer() for timer in timers] for _ in range(case.repeats)]
            ratio, seconds = median(theirs / ours for ours, theirs in pairs), median(ours for ours, _ in pairs)
            verdict = "" if target is None else f"{target:g}" + (", missed" if ratio < target else "")
            print(f"| {case.name} | {case.units / seconds / 1e6:.1f} | {peer} | {ratio:.2f} | {verdict} |", flush=True)


def _timer(work: Work) -> Callable[[], float]:
    """Gives the seconds of one call, from enough calls to be measurable."""
    work()
    calls = max(1, round(_SAMPLE_SECONDS / timeit(work, number=1)))
    return lambda: timeit(work, "import gc; gc.enable()", number=calls) / calls


@contextmanager
def one_thread(limited: bool) -> Iterator[None]:
    with mock.patch.dict(os.environ, {"OMP_NUM_THREADS": "1"} if limited else {}):
        yield


def in_new_folder(work: Callable[[Path], object]) -> Work:
    def run() -> None:
        with TemporaryDirectory() as folder:
            work(Path(folder))

    return run
