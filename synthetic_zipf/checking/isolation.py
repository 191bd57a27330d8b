"""Ways to use a model or a trainer and leave it as it was."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from synthetic_zipf.checking.hooks import unwatched
from synthetic_zipf.checking.weights import sharded_modules


@contextmanager
def own_randomness(device: torch.device) -> Iterator[None]:
    """Restores every global random state afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def seed(device: torch.device, number: int) -> None:
    """Seeds what `own_randomness` restores, and no other device."""
    random.seed(number)
    np.random.seed(number)  # noqa: NPY002
    torch.default_generator.manual_seed(number)
    if device.type != "cpu":
        backend = torch.get_device_module(device)
        backend.set_rng_state(torch.Generator(device).manual_seed(number).get_state(), device)


@contextmanager
def restored(things: Iterable[Any], *, containers: bool = True) -> Iterator[None]:
    """Undoes changes to the attributes of each thing, to a module's buffers, and to lists and dicts among them."""
    saved = [(vars(thing), dict(vars(thing))) for thing in {id(thing): thing for thing in things}.values()]
    try:
        for attributes, _ in saved:
            if containers:
                # FSDP swaps parameters in and out, and keeps its own account of which are in.
                attributes |= {k: _copied(v) for k, v in attributes.items() if k not in ("_parameters", "_modules")}
            if buffers := attributes.get("_buffers"):
                attributes["_buffers"] = {k: v if v is None else v.detach().clone() for k, v in buffers.items()}
        yield
    finally:
        for attributes, original in saved:
            attributes.clear()
            attributes |= original


@contextmanager
def untouched(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards the model has the modes, buffers, hooks and settings that it had, and so has the random state."""
    modules = list(model.modules())
    configs = [vars(m)[name] for m in modules for name in ("config", "generation_config") if name in vars(m)]
    try:
        with unwatched(), own_randomness(device), restored([*modules, *(c for c in configs if hasattr(c, "__dict__"))]):
            yield
    finally:
        for module in sharded_modules(model):
            module.reshard()


def device_of(model: nn.Module) -> torch.device:
    """Where the model takes its input. Weights that are offloaded stand on the meta device."""
    devices = (tensor.device for tensor in (*model.parameters(), *model.buffers()) if not tensor.is_meta)
    return next(devices, torch.device("cpu"))


def _copied(value: Any) -> Any:
    """Nested lists, sets and dicts anew, around the same contents."""
    if not isinstance(value, list | set | dict):
        return value
    twin = copy.copy(value)
    if isinstance(twin, dict):
        twin.update({key: _copied(item) for key, item in twin.items() if isinstance(item, list | set | dict)})
    return twin
