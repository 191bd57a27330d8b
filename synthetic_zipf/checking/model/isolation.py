"""Uses a model, and leaves it and the global random state as they were."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from synthetic_zipf.checking.model.snapshot import Snapshot, refill_dict
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.pausing import watches_paused
from synthetic_zipf.checking.torch_internals import buffer_table, parameter_table, without_compilation


@contextmanager
def restoring_model(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards the model has the modes, buffers, hooks and settings that it had. No `watch` sees the calls.

    The values of the weights are not saved.
    """
    modules = list(model.modules())
    configs = [vars(module).get(name) for module in modules for name in ("config", "generation_config")]
    sharded = sharded_modules(model)
    # FSDP swaps parameters in and out, and keeps its own account of which are in.
    swapped = [parameter_table(module) for module in modules] if sharded else []
    try:
        with (
            watches_paused(),
            torch.inference_mode(False),
            without_compilation(),
            _own_random_state(device),
            Snapshot([*modules, *configs], leave=swapped),
            restoring_attributes(modules),
        ):
            yield
    finally:
        for module in sharded:
            module.reshard()


@contextmanager
def restoring_attributes(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Afterwards the modules have the attributes and buffers that they had. It is cheap enough for every pass."""
    saved = []
    try:
        for module in modules:
            buffers = buffer_table(module)
            saved += [(vars(module), dict(vars(module))), (buffers, dict(buffers))]
            buffers.update({name: buffer.detach().clone() for name, buffer in buffers.items() if buffer is not None})
        yield
    finally:
        for table, contents in saved:
            refill_dict(table, contents)


def seed_everything(device: torch.device, seed: int) -> None:
    """Seeds the generators that `restoring_model` restores. `torch.manual_seed` would seed every other device too."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def _own_random_state(device: torch.device) -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
