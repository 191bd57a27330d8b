"""Saves the state of live objects, and puts it back in place."""

import operator
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from synthetic_zipf.checking.model.weights import local_part
from synthetic_zipf.checking.torch_internals import hook_tables, keeping_edit_count

# Exact types only: a subclass, such as transformers' ModelOutput, may refuse to be refilled.
_DICTS = (dict, OrderedDict, defaultdict, Counter)
_COLLECTIONS = (list, set, deque)

_SHARED_PACKAGES = ("numba.", "torch._", "torch.distributed.")
"""Their objects belong to the process, or must stay in step with other processes."""

_MAX_SEARCHED_ITEMS = 10_000
"""A longer list is taken for data. It is restored, but its items are not searched for more state."""


class Snapshot:
    """At the end of its `with` block, restores what could be reached from `roots` at its start.

    That is the attributes of the roots, the contents of plain containers, and the state of random generators. A `deep`
    snapshot also restores the attributes of other objects, and tensors, whose values it copies to the CPU. The objects
    in `leave` are not looked into.
    """

    def __init__(self, roots: Iterable[Any], *, deep: bool = False, leave: Iterable[Any] = ()) -> None:
        self._roots, self._is_deep, self._leave = roots, deep, leave
        self._undo = ExitStack()

    def __enter__(self) -> None:
        seen = {id(thing): thing for thing in self._leave}  # Holds each object, so that no new one can take its id.
        waiting = [vars(root) for root in self._roots if hasattr(root, "__dict__")]
        while waiting:
            thing = waiting.pop()
            if id(thing) not in seen:
                seen[id(thing)] = thing
                waiting.extend(self._save(thing))

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def _save(self, thing: Any) -> Iterable[Any]:
        """Notes how to restore one object, and returns the objects that it holds."""
        if type(thing) in _DICTS:
            self._undo.callback(refill_dict, thing, dict(thing))
            return list(thing.values())
        if type(thing) in _COLLECTIONS:
            self._undo.callback(_refill_collection, thing, list(thing))
            return thing if len(thing) <= _MAX_SEARCHED_ITEMS else ()
        if type(thing) is tuple:
            return thing
        if restore := _generator_restorer(thing):
            self._undo.callback(restore)
        elif self._is_deep and isinstance(thing, Tensor):
            self._save_tensor(thing)
        elif self._is_deep and _has_own_state(thing):
            return [vars(thing)]
        return ()

    def _save_tensor(self, tensor: Tensor) -> None:
        """This also takes a leaf's gradient away until the end, since a backward pass would add to it in place."""
        if tensor.is_meta or is_lazy(tensor):
            return
        self._undo.enter_context(keeping_edit_count(tensor))
        self._undo.callback(_refill_tensor, tensor, local_part(tensor).to("cpu", copy=True))
        if tensor.is_leaf:
            hook_ids = {key for table in hook_tables(tensor) for key in table}
            self._undo.callback(_reset_leaf, tensor, tensor.requires_grad, tensor.grad, hook_ids)
            tensor.grad = None


def _has_own_state(thing: Any) -> bool:
    """False for what the whole process shares, such as a class, a module, a logger or a process group."""
    if isinstance(thing, SimpleNamespace | nn.Module):
        return True
    origin = type(thing).__module__ or ""
    is_shared = origin.partition(".")[0] in sys.stdlib_module_names or origin.startswith(_SHARED_PACKAGES)
    return not is_shared and not isinstance(thing, type | ModuleType) and type(getattr(thing, "__dict__", None)) is dict


def _reset_leaf(tensor: Tensor, requires_grad: bool, gradient: Tensor | None, hook_ids: set[int]) -> None:
    tensor.requires_grad, tensor.grad = requires_grad, gradient
    for table in hook_tables(tensor):
        for key in table.keys() - hook_ids:
            del table[key]


def refill_dict(table: dict[Any, Any], saved: dict[Any, Any]) -> None:
    """An unchanged dict is left alone, since other code may be iterating over it."""
    if not (_are_same(table, saved) and _are_same(table.values(), saved.values())):
        table.clear()
        table.update(saved)


def _refill_collection(collection: Any, saved: list[Any]) -> None:
    if not _are_same(collection, saved):
        collection.clear()
        add_all = collection.update if isinstance(collection, set) else collection.extend
        add_all(saved)


def _refill_tensor(tensor: Tensor, saved: Tensor) -> None:
    """An unchanged tensor is left alone, since not every tensor may be written to."""
    current = local_part(tensor)
    if current.is_sparse or not torch.equal(current.cpu(), saved):
        current.copy_(saved)


def _generator_restorer(thing: Any) -> Callable[[], object] | None:
    """What sets a random generator back to its present state. None for any other object."""
    if isinstance(thing, torch.Generator | np.random.RandomState):
        return partial(thing.set_state, thing.get_state())  # type: ignore[arg-type]
    if isinstance(thing, np.random.Generator):
        return partial(setattr, thing.bit_generator, "state", thing.bit_generator.state)
    if type(thing) is random.Random:
        return partial(thing.setstate, thing.getstate())
    return None


def _are_same(first: Any, second: Any) -> bool:
    """Whether two collections hold the very same objects, in the same order."""
    return len(first) == len(second) and all(map(operator.is_, first, second))
