"""Reads a loss that the model computed itself, where the run's gradient never passed through logits that we saw.

The call is made again, and the gradients that its results got in the run are sent back through it.

Dropout stays on, and repeats through the seed. Activation checkpointing runs a layer again in the backward pass, where
we could not turn its dropout off, and fails if the two passes differ.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.logits import by_position
from synthetic_zipf.checking.calls.tensors import Ids, floats, tensors_in
from synthetic_zipf.checking.loss.at_logits import read_at_logits
from synthetic_zipf.checking.loss.fit import Candidate, LossReading, fit_gradient
from synthetic_zipf.checking.loss.gradient_hooks import on_gradient
from synthetic_zipf.checking.model.precision import rounding_of
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.sampling.draws import Floats

_LAST_MODULES = 4
"""The loss depends on one of the last few modules that ran. Not always the very last: that may come after the loss."""


def read_by_replay(
    replayer: Replayer, call: Call, logits_call: Call, result_gradients: Mapping[str, Tensor], *, training: bool
) -> LossReading | None:
    """`call` is the one that the run made. `logits_call` is the nearest to it that gives logits."""
    call = replace(call, convention=logits_call.convention)
    at_logits: list[LossReading] = []
    with replayer.mode(call, training=training, grad=True), _hidden_states(replayer, call) as states:
        output = replayer.run(call, dropout=True)
        logits = replayer.find_logits(output, call)
        if logits is not None and logits.requires_grad:
            on_gradient(
                logits,
                lambda gradient: at_logits.append(read_at_logits(logits, gradient, call.grid)),
                before_casts=True,
            )
        results = tensors_in(output.returned)
        terms = [(results[name] * gradient.to(results[name])).sum() for name, gradient in result_gradients.items()]
        names = list(states)[-_LAST_MODULES:]
        gradients = torch.autograd.grad(torch.stack(terms).sum(), [states[name] for name in names], allow_unused=True)
    if at_logits:
        return at_logits[0]
    for name, gradient in reversed(list(zip(names, gradients, strict=True))):
        if gradient is not None:
            return _read_at_module(replayer, logits_call, name, gradient, call.likely_targets(), training)
    return None


def _read_at_module(
    replayer: Replayer, call: Call, name: str, gradient: Tensor, likely_targets: list[Ids], training: bool
) -> LossReading | None:
    """For a fused loss, which makes no logits: fits the `gradient` that it gave to the result of module `name`."""

    def as_array(tensor: Tensor) -> Floats:
        positions = by_position(tensor, call.grid)
        assert positions is not None
        return floats(positions)

    with replayer.mode(call, training=training, grad=True), _hidden_states(replayer, call) as states:
        logits = replayer.logits_in(replayer.run(call, dropout=True), call)
        if name not in states:
            return None

        def passed_back(at_logits: Tensor) -> Floats:
            return as_array(torch.autograd.grad(logits, states[name], at_logits.to(logits), retain_graph=True)[0])

        softmax = passed_back(logits.detach().float().softmax(-1))
        uniform = passed_back(torch.full_like(logits, 1 / logits.shape[-1]))
        candidates = [Candidate(ids, passed_back(_one_hot(ids, logits))) for ids in likely_targets]
    seen = as_array(gradient)
    return fit_gradient(
        seen,
        softmax,
        uniform,
        candidates,
        has_gradient=abs(seen).max(axis=-1) != 0,
        rounding=rounding_of(replayer, call),
        is_complete=seen.size == gradient.numel(),
    )


def _one_hot(ids: Ids, logits: Tensor) -> Tensor:
    index = torch.as_tensor(ids, device=logits.device).clamp(0, logits.shape[-1] - 1)
    return torch.zeros_like(logits).scatter(-1, index[..., None], 1)


@contextmanager
def _hidden_states(replayer: Replayer, call: Call) -> Iterator[dict[str, Tensor]]:
    """Collects the results that have a vector for each position, by the module that made them, oldest first."""
    states: dict[str, Tensor] = {}

    def note(name: str, module: nn.Module, args: Any, result: Any) -> None:
        if not (isinstance(result, Tensor) and result.requires_grad):
            return
        is_passed_on = any(result is state for state in states.values())  # From an inner module.
        if by_position(result, call.grid) is not None and not is_passed_on:
            states.pop(name, None)  # A module that runs again moves to the end.
            states[name] = result

    with replayer.tapping(note):
        yield states
