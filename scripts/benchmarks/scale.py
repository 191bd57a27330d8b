"""Times export, streaming and `measure` at 10^8 and 10^9 tokens, each in a fresh process. Needs 4 GB of disk."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import datasets

import synthetic_zipf as sz

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def run(work: str, tokens: int) -> tuple[float, float]:
    """Seconds, and the process's peak memory in MB."""
    datasets.disable_progress_bars()
    source = sz.Zipf(seq_len=2000, num_samples=tokens // 2000, num_eval_samples=0)
    export, export_bin, measure = sz.export, sz.export_bin, sz.measure
    stream = sz.load_dataset(source, split="train", streaming=True)
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        if work == "export":
            export(source, folder)
        elif work == "export_bin":
            export_bin(source, folder)
        elif work == "stream":
            sum(len(batch) for batch in stream.with_format("arrow").iter(256))
        else:
            measure(stream)
        elapsed = time.perf_counter() - start
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_BYTES / 1e6


if __name__ == "__main__":
    print("| Work | Seconds, 10^8 | Seconds, 10^9 | Growth | Peak MB, 10^8 | Peak MB, 10^9 | Growth |")
    print("|---|---|---|---|---|---|---|")
    for work in ("export", "export_bin", "stream", "measure"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            (t1, m1), (t2, m2) = pool.map(run, [work] * 2, [10**8, 10**9])
        print(f"| {work} | {t1:.1f} | {t2:.1f} | {t2 / t1:.1f} | {m1:.0f} | {m2:.0f} | {m2 / m1:.2f} |", flush=True)
