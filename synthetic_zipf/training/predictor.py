"""Gets logits out of any language model without changing it."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.sources.base import Rows

Batch = Mapping[str, Any]


class Predictor:
    """Calls a model as its training loop does. Every call starts from the same random state, and restores it."""

    def __init__(self, model: torch.nn.Module, collate: Callable[[Rows], Batch | None] | None = None) -> None:
        """`collate` makes the loop's batch out of rows, or gives None where its tokens would not line up with them."""
        while isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            model = model.module
        self.model: torch.nn.Module = getattr(model, "_orig_mod", model)  # Unwraps torch.compile.
        self.device = next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
        self._collate = collate
        self._parameters = inspect.signature(self.model.forward).parameters

    def __call__(self, rows: Rows) -> Tensor:
        """Logits for `rows`. A collator may have dropped the last position, which predicts nothing."""
        batch = self._collate(rows) if self._collate else None
        if batch is None:
            batch = {name: torch.from_numpy(array).long() for name, array in rows.items() if array.ndim == 2}
            if hasattr(getattr(self.model, "config", None), "use_cache"):
                batch["use_cache"] = False  # With a cache, transformers attends across packed documents.
        return self.on_batch(batch)[:, : rows["input_ids"].shape[1]]

    def on_batch(self, batch: Batch) -> Tensor:
        """Float32 logits of shape (rows, positions, vocabulary) for a collated batch."""
        inputs = {
            name: value.to(self.device, copy=True) if isinstance(value, Tensor) else value
            for name, value in batch.items()
            if name == "input_ids" or self._wants(name)
        }
        ids = inputs["input_ids"]
        positional = [] if "input_ids" in self._parameters else [inputs.pop("input_ids")]
        with self.same_randomness(), torch.no_grad():
            output = self.model(*positional, **inputs)
        parts = [output["logits"]] if isinstance(output, Mapping) and "logits" in output else output
        for logits in parts if isinstance(parts, list | tuple) else [getattr(parts, "logits", parts)]:
            if isinstance(logits, Tensor) and logits.ndim == 3 and logits.shape[:2] == ids.shape:
                return logits.float()
        raise ValueError(
            f"{type(self.model).__name__} gave no logits of shape (rows, positions, vocabulary) for ids of shape "
            f"{tuple(ids.shape)}: pass a causal language model."
        )

    def _wants(self, name: str) -> bool:
        parameter = self._parameters.get(name)
        if name == "labels":
            return parameter is not None and parameter.default is parameter.empty
        return parameter is not None or any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())

    @contextmanager
    def same_randomness(self) -> Iterator[None]:
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type):
            yield

    @contextmanager
    def leaving_no_trace(self, *, training: bool = False) -> Iterator[None]:
        """Puts the model in one mode, then restores its modes, its buffers and every global random state."""
        modes = [(module, module.training) for module in self.model.modules()]
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            with self.same_randomness(), torch.no_grad():
                self.model.train(training)
                yield
        finally:
            for module, mode in modes:
                module.training = mode
            for buffer, saved in buffers:
                if not torch.equal(buffer, saved):
                    buffer.data.copy_(saved)
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
