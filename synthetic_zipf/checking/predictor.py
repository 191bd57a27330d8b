"""Gets logits out of any language model without changing it."""

import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.sources.base import Rows

Batch = Mapping[str, Any]

LABEL_NAMES = ("labels", "targets")


class Predictor:
    """Calls a model. Every call starts from the same random state, and restores it."""

    def __init__(self, model: torch.nn.Module) -> None:
        while isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            model = model.module
        self.model: torch.nn.Module = getattr(model, "_orig_mod", model)  # Unwraps torch.compile.
        self.device = next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))
        self._parameters = inspect.signature(self.model.forward).parameters

    def __call__(self, rows: Rows) -> Tensor:
        """Logits for each position of `rows`; the last, which predicts nothing, may be missing."""
        batch: dict[str, Any] = {
            name: torch.from_numpy(rows[name]).long()
            for name in ("input_ids", "attention_mask", "position_ids")
            if name in rows
        }
        if any(hasattr(getattr(module, "config", None), "use_cache") for module in self.model.modules()):
            batch["use_cache"] = False  # With a cache, transformers attends across packed documents.
        return self.on_batch(batch)

    def on_batch(self, batch: Batch) -> Tensor:
        """Float32 logits of shape (rows, positions, vocabulary) for a collated batch."""
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters.values())
        inputs = {
            name: value
            for name, value in batch.items()
            if name == "input_ids" or (name not in LABEL_NAMES and (takes_any or name in self._parameters))
        }
        labels = {name: batch.get(name, batch["input_ids"]) for name in LABEL_NAMES if name in self._parameters}
        try:
            return self._logits(inputs)
        except ValueError:
            if not labels:
                raise
        return self._logits(inputs | labels)  # Some models fail without labels, or give only the last logits.

    def _logits(self, inputs: dict[str, Any]) -> Tensor:
        inputs = {name: v.to(self.device, copy=True) if isinstance(v, Tensor) else v for name, v in inputs.items()}
        ids = inputs["input_ids"]
        positional = [] if "input_ids" in self._parameters else [inputs.pop("input_ids")]
        given = f"ids of shape {tuple(ids.shape)} up to {int(ids.max())}"
        try:
            with self.same_randomness(), torch.no_grad():
                output = self.model(*positional, **inputs)
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"{type(self.model).__name__} failed on {given} ({error}): "
                "see that it fits the source's vocab_size and seq_len."
            ) from error
        parts = [output["logits"]] if isinstance(output, Mapping) and "logits" in output else output
        for logits in parts if isinstance(parts, list | tuple) else [getattr(parts, "logits", parts)]:
            if isinstance(logits, Tensor) and logits.ndim == 3 and logits.shape[:2] == ids.shape:
                return logits.float()
        raise ValueError(
            f"{type(self.model).__name__} gave no logits of shape (rows, positions, vocabulary) for {given}: "
            "pass a causal language model."
        )

    @contextmanager
    def same_randomness(self) -> Iterator[None]:
        """Restores every global random state afterwards."""
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            with torch.random.fork_rng(
                [] if self.device.type == "cpu" else [self.device], device_type=self.device.type
            ):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002

    @contextmanager
    def leaving_no_trace(self, *, training: bool = False) -> Iterator[None]:
        """Puts the model in one mode, then restores its modes, its buffers and the random state."""
        modes = [(module, module.training) for module in self.model.modules()]
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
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
