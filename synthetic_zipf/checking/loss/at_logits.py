"""Reads a loss from the gradient at the logits."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking.calls.call import Grid
from synthetic_zipf.checking.calls.logits import by_position
from synthetic_zipf.checking.calls.tensors import floats
from synthetic_zipf.checking.loss.fit import Candidate, LossReading, fit_gradient
from synthetic_zipf.checking.loss.totals import CHUNK_LOGITS

_SAMPLED_IDS = 14
"""Three unknowns need only a few of the vocabulary's columns."""


def read_at_logits(logits: Tensor, gradient: Tensor, grid: Grid, *, is_intact: bool = True) -> LossReading:
    """`is_intact` is false if the logits were changed in place after the model returned them."""
    rounding = max(torch.finfo(logits.dtype).eps, torch.finfo(gradient.dtype).eps)
    scores = by_position(logits.detach(), grid)
    gradients = by_position(_laid_out_like(logits, gradient.detach()), grid)
    assert scores is not None
    assert gradients is not None
    vocab_size = scores.shape[-1]

    # The target has the lowest gradient, unless the model is already sure of it. Then it has the highest logit.
    likely_targets = torch.stack([gradients.argmin(-1), scores.argmax(-1)], -1)
    sample = torch.linspace(0, vocab_size - 1, min(vocab_size, _SAMPLED_IDS), device=scores.device).long()
    columns = torch.cat([likely_targets, sample.expand(grid.rows, grid.width, -1)], -1)
    ids = columns.cpu().numpy()
    chunks = scores.split(max(1, CHUNK_LOGITS // scores[0].numel()))
    normalisers = torch.cat([chunk.float().logsumexp(-1, keepdim=True) for chunk in chunks])
    log_softmax = floats(scores.gather(-1, columns)) - floats(normalisers)

    reading = fit_gradient(
        floats(gradients.gather(-1, columns)),
        np.exp(log_softmax),
        np.full(ids.shape, 1 / vocab_size),
        [Candidate(ids[..., index], (ids == ids[..., index, None]).astype(np.float64)) for index in (0, 1)],
        has_gradient=((gradients.amax(-1) != 0) | (gradients.amin(-1) != 0)).cpu().numpy(),
        rounding=rounding,
        is_complete=is_intact and scores.numel() == logits.numel(),
    )
    if not reading.tokens:
        return reading
    losses = -np.where(reading.targets == ids[..., 0], log_softmax[..., 0], log_softmax[..., 1])
    return replace(reading, loss_nats=float(losses[reading.scored].mean()))


def _laid_out_like(logits: Tensor, gradient: Tensor) -> Tensor:
    """`by_position` goes by a tensor's strides, so the two must have the same."""
    gradient = gradient.reshape(logits.shape)
    if gradient.stride() == logits.stride():
        return gradient
    return torch.empty_like(logits, dtype=gradient.dtype).copy_(gradient)
