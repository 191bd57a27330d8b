"""How Numba compiles a kernel, and keeps it on disk. All that we use of Numba's internals is here."""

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
    # Numba names a cache file after the function, and by itself notices no change in what the function calls.
    version = repr((code_digest, _OPTIONS, numba.__version__, numba.config.BOUNDSCHECK))
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(version.encode()).hexdigest()[:12]}"
    dispatcher = _Dispatcher(function, targetoptions=dict(_OPTIONS))
    with suppress(RuntimeError, OSError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def inner_dispatcher(function: Callable[..., Any]) -> Any:
    """Compiles `function` for other kernels to call. That is quicker with no way in from Python."""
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
    """Damage inside the machine code leaves a valid pickle, and would crash the process that loads it."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        content = dumps(super().reduce(compiled))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, content = stored
        if hashlib.sha256(content).digest() != checksum:
            raise ValueError("This compiled kernel is damaged.")
        return super().rebuild(target_context, pickle.loads(content))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache whose failures cost only the time to compile again."""

    _impl_class = _WithChecksum

    def load_overload(self, argument_types: Any, target_context: Any) -> Any:
        try:
            compiled = super().load_overload(argument_types, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # Saving reads the index first, so a damaged one would never be replaced.
            return None
        # The index is saved before the code. If only that succeeded, it may name a file for other argument types.
        return compiled if compiled and compiled.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        with suppress(Exception):  # The disk is full, or the index is damaged and cannot be replaced.
            super().save_overload(argument_types, compiled)
