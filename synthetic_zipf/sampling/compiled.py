"""`kernel`: functions that Numba compiles on first use, and keeps on disk."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class kernel(Generic[P, R]):
    """Decorates a function that runs compiled, without the GIL. Declaring one does not import Numba.

    A kernel checks no index, and cannot be interrupted: hand it checked input, a block at a time. It may call the
    kernels of its own file and of this package, and read their constants.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._dispatcher(*args, **kwargs)  # type: ignore[no-any-return]

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        # Numba names a cache file after the function, and notices edits to that function's own file only.
        checked = os.environ.get("NUMBA_BOUNDSCHECK", "")
        self._function.__qualname__ = f"{self._function.__name__}_{_shared_code_digest()}{checked}"
        dispatcher = numba.njit(self._function, **_OPTIONS)
        with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
            dispatcher.enable_caching()
        return dispatcher

    @cached_property
    def _numba_type_(self) -> Any:
        """How Numba sees this object inside another kernel. It compiles sooner with no way in from Python."""
        import numba

        self._inner = numba.njit(self._function, no_cpython_wrapper=True, **_OPTIONS)
        return numba.typeof(self._inner)


@cache
def _shared_code_digest() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
