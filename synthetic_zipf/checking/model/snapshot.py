"""Saves the state of live objects, and puts it back in place."""

import operator
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from synthetic_zipf.checking.model.weights import local_part

# Exact types only: a subclass, such as transformers' ModelOutput, may refuse to be refilled.
_DICTS = (dict, OrderedDict, defaultdict, Counter)
_COLLECTIONS = (list, set, deque)

_MAX_SEARCHED_ITEMS = 10_000
"""A longer list is taken for data. It is restored, but its items are not searched for more state."""


class Snapshot:
    """At the end of its `with` block, restores what could be reached from `roots` when it was made.

    That is the contents of plain containers, the state of random generators, and the attributes of the roots and of
    objects whose type is in `follow`. With `tensors`, it is also the values of tensors, which are copied to the CPU.
    The objects in `leave` are not looked into.
    """

    def __init__(
        self, roots: Iterable[Any], *, follow: tuple[type, ...] = (), tensors: bool = False, leave: Iterable[Any] = ()
    ) -> None:
        self._follow, self._saves_tensors = follow, tensors
        self._restorers: list[Callable[[], object]] = []
        # Holds each object, so that no new one can take its id.
        self._seen = {id(thing): thing for thing in leave}
        waiting = [vars(root) for root in roots if hasattr(root, "__dict__")]
        while waiting:
            thing = waiting.pop()
            if id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                waiting.extend(self._save(thing))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        for restore in self._restorers:
            restore()

    def _save(self, thing: Any) -> Iterable[Any]:
        """Notes how to restore one object, and returns the objects that it holds."""
        if type(thing) in _DICTS:
            self._restorers.append(partial(refill_dict, thing, dict(thing)))
            return list(thing.values())
        if type(thing) in _COLLECTIONS:
            self._restorers.append(partial(_refill_collection, thing, list(thing)))
            return thing if len(thing) <= _MAX_SEARCHED_ITEMS else ()
        if type(thing) is tuple:
            return thing
        if isinstance(thing, self._follow):
            return [vars(thing)]
        if isinstance(thing, Tensor):
            if self._saves_tensors and not thing.is_meta and not is_lazy(thing):
                self._restorers.append(partial(_refill_tensor, thing, local_part(thing).to("cpu", copy=True)))
        elif restore := _generator_restorer(thing):
            self._restorers.append(restore)
        return ()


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
