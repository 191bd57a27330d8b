"""Prints how long a new process waits for its first rows: with nothing compiled, and then again."""

import os
import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory

from synthetic_zipf.sources import SOURCES

PROGRAM = """
from time import perf_counter as now
start = now()
from synthetic_zipf.sources import as_source
as_source({config!r}).rows("train", range(16))
print(now() - start)
"""


def seconds(config: str, cache: str) -> float:
    command = [sys.executable, "-c", PROGRAM.format(config=config)]
    return float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))


if __name__ == "__main__":
    print("| Config | Seconds, first ever | Seconds, later |\n|---|---|---|")
    for config in SOURCES:
        with TemporaryDirectory() as cache:
            first, *later = (seconds(config, cache) for _ in range(4))
        print(f"| {config} | {first:.1f} | {median(later):.2f} |", flush=True)
