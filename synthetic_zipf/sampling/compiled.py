"""The `kernel` decorator: functions that Numba compiles on first use, and caches on disk."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from types import CodeType, ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


class kernel(Generic[P, R]):
    """Decorates a function that runs compiled, without the GIL. Declaring one does not import Numba.

    A kernel has no bounds checks and cannot be interrupted, so pass it validated input, one block at a time. It may
    call other kernels, and read numbers, tuples and arrays from its module.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._dispatcher(*args, **kwargs)  # type: ignore[no-any-return]

    @cached_property
    def _dispatcher(self) -> Any:
        from synthetic_zipf.sampling.jit import cached_dispatcher

        return cached_dispatcher(self._function, self._digest)

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba reads this attribute when another kernel calls this one."""
        from synthetic_zipf.sampling.jit import inner_dispatcher

        self._inner = inner_dispatcher(self._function)  # Keep it alive: Numba's type has only a weak reference.
        return self._inner._numba_type_

    @cached_property
    def _digest(self) -> str:
        """A digest of the loaded bytecode, and of the kernels and constants that it uses.

        Hashing the source files would be wrong, because an upgrade may have replaced them since they were imported.
        """
        return hashlib.sha256(_stable_repr(self._function.__code__, self._function.__globals__).encode()).hexdigest()


def _stable_repr(value: Any, module_globals: dict[str, Any]) -> str:
    """Text that changes when `value` does, and is the same in every process."""
    if isinstance(value, kernel):
        return value._digest
    if isinstance(value, CodeType):
        used = tuple(module_globals.get(name) for name in value.co_names)
        return _stable_repr((value.co_code, value.co_consts, value.co_names, used), module_globals)
    if isinstance(value, tuple):
        return repr([_stable_repr(item, module_globals) for item in value])
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
    return value.__name__ if isinstance(value, ModuleType) else repr(value)
