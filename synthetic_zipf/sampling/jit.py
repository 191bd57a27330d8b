"""Compiles kernels with Numba, and caches them on disk. Every use of Numba's internals is in this file."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def cached_dispatcher(function: Callable[..., Any], code_digest: str) -> Any:
    """Compiles `function` when it is called from Python, or loads what an earlier process compiled from that code."""
    # Numba does not notice a change in the functions that this one calls. It names the cache file after the function,
    # so put the digest in that name.
    version = repr((code_digest, _OPTIONS, numba.__version__, numba.config.BOUNDSCHECK))
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(version.encode()).hexdigest()[:12]}"
    dispatcher = _Dispatcher(function, targetoptions=dict(_OPTIONS))
    with suppress(RuntimeError, OSError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def inner_dispatcher(function: Callable[..., Any]) -> Any:
    """Compiles `function` for other kernels to call. Leaving out the Python wrapper makes compiling faster."""
    return _Dispatcher(function, targetoptions={**_OPTIONS, "no_cpython_wrapper": True})


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles even under `NUMBA_DISABLE_JIT`: as plain Python, a kernel's integers would not wrap at 64 bits."""

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock:
            was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
            try:
                return super().compile(signature)
            finally:
                numba.config.DISABLE_JIT = was_disabled


class _WithChecksum(CompileResultCacheImpl):  # type: ignore[misc]
    """Stores a checksum with each kernel. Damaged machine code can still unpickle, and would crash the process."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        content = dumps(super().reduce(compiled))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, content = stored
        if hashlib.sha256(content).digest() != checksum:
            raise ValueError("This compiled kernel is damaged.")
        return super().rebuild(target_context, pickle.loads(content))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache that never raises. After any failure, the kernel is compiled again."""

    _impl_class = _WithChecksum

    def load_overload(self, argument_types: Any, target_context: Any) -> Any:
        try:
            compiled = super().load_overload(argument_types, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so a damaged one would never be replaced.
            return None
        # Numba saves the index before the code. If saving the code failed, the index may point to an old file that was
        # compiled for other argument types.
        return compiled if compiled and compiled.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or the index is damaged and cannot be replaced.
            super().save_overload(argument_types, compiled)
