"""Whatever happens to the cache on disk, a kernel gives the result of the code that was imported."""

import errno
import runpy

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

KERNELS = """
import numpy as np
from synthetic_zipf.sampling.compiled import kernel

TABLE = np.array([10, 20])

@kernel
def inner(x):
    return x + TABLE[1] + 100

@kernel
def outer(x):
    return inner(x) * 2
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


def imported(file):
    """The kernel as a new process has it."""
    return runpy.run_path(str(file), run_name="__main__")["outer"]


def was_loaded(kernel):
    return bool(kernel._dispatcher.stats.cache_hits)


def with_a_hole(data):
    eighth = len(data) // 8
    return data[:eighth] + bytes(3 * eighth) + data[4 * eighth :]


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), with_a_hole],
    ids=["empty", "cut", "zeroed", "holed"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(suffix, damage, file):
    imported(file)(1)
    (cached,) = file.parent.rglob(f"*.{suffix}")
    cached.write_bytes(damage(cached.read_bytes()))
    first, second = imported(file), imported(file)
    assert (first(1), second(1)) == (242, 242)
    assert (was_loaded(first), was_loaded(second)) == (False, True)


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_failed_save_fails_no_call_and_misleads_no_later_one(step, file, monkeypatch):
    imported(file)(1)
    next(file.parent.rglob("*.nbi")).write_bytes(b"")
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, step, full_disk)
        assert imported(file)(0.25) == 240.5
    assert imported(file)(0.25) == 240.5


@pytest.mark.parametrize(("old", "new", "result"), [("+ 100", "+ 101", 244), ("20]", "22]", 246), ("* 2", "* 3", 363)])
def test_code_imported_before_an_upgrade_is_not_served_after_it(old, new, result, file):
    in_a_notebook = imported(file)
    file.write_text(KERNELS.replace(old, new))
    assert in_a_notebook(1) == 242
    assert imported(file)(1) == result
