"""What compiling must not cost."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import ROOT, python

import synthetic_zipf as sz

pytestmark = pytest.mark.slow

DRAW = "import synthetic_zipf as sz; print(sz.Zipf(seq_len=4).rows('test', [5])['input_ids'].tolist())"
DRAWN = f"{sz.Zipf(seq_len=4).rows('test', [5])['input_ids'].tolist()}\n"


def test_no_index_leaves_its_table(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    tests = ["tests/sources/test_extremes.py", "tests/sampling/test_sampling.py", "tests/entropy/test_measure.py"]
    python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-m",
        "not slow and not downloads",
        *tests,
        env=checked,
        cwd=ROOT,
    )
    beyond = "import numpy as np; from synthetic_zipf.sources.laws.copying import _look_up_in_place as f; "
    with pytest.raises(AssertionError, match="IndexError"):
        python("-c", beyond + "f(np.zeros(1, 'i4'), np.ones(1, 'i4'))", env=checked)


def test_processes_may_start_at_once_and_later_ones_compile_nothing(tmp_path):
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    racing = [
        subprocess.Popen([sys.executable, "-c", DRAW], env=fresh, stdout=subprocess.PIPE, text=True) for _ in "abc"
    ]
    assert [process.communicate()[0] for process in racing] == [DRAWN] * 3
    log = python("-c", DRAW, env=fresh | {"NUMBA_DEBUG_CACHE": "1"})
    assert log.endswith(DRAWN)
    assert "data loaded" in log
    assert "data saved" not in log


def test_it_works_where_nothing_can_be_written_and_with_numba_switched_off(tmp_path):
    package = shutil.copytree(
        ROOT / "synthetic_zipf", tmp_path / "synthetic_zipf", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {file.parent for file in package.rglob("*.py")}:
        (folder / "__pycache__").touch()  # A file in the folder's place stops root too.
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    nowhere["NUMBA_DISABLE_JIT"] = "1"
    assert (
        python("-c", f"{DRAW}; assert {str(package)!r} in sz.__file__", env=os.environ | nowhere, cwd=tmp_path) == DRAWN
    )
    assert not list(tmp_path.rglob("*.nbi"))


def test_ctrl_c_reaches_a_long_call():
    """Scoring this row would take many minutes."""
    program = """
import signal, numpy as np, synthetic_zipf as sz
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
source = sz.Recall(max_lag=65_536)
source.log_prob([1, 1])
print(flush=True)
source.log_prob(np.ones(2**24, np.int32))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert b"in _score_rows" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
