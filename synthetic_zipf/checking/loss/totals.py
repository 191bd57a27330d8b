"""Sums a plain cross-entropy from the logits and their gradient. Unlike a fit, it is cheap enough for every step.

At a scored position, the gradient of a cross-entropy is negative at the target, and nowhere else.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

CHUNK_LOGITS = 1 << 20
"""A softmax takes this many at a time, to save memory."""


class LossTotals(NamedTuple):
    """Single numbers, which are still on their device."""

    nats: Tensor
    targets: Tensor
    squared_targets: Tensor
    """The same, with each position's number of targets squared.

    The two are equal unless a position has several targets, as under label smoothing or distillation.
    """

    def plus(self, other: "LossTotals") -> "LossTotals":
        return LossTotals(*map(torch.add, self, other))


def loss_totals(logits: Tensor, gradient: Tensor) -> LossTotals:
    """The vocabulary must be the last axis. Neither tensor may need a gradient of its own."""
    if logits.numel() <= CHUNK_LOGITS:
        return _totals(logits, gradient)
    size = logits.shape[-1]
    scores, gradients = (x.reshape(-1, size).split(max(1, CHUNK_LOGITS // size)) for x in (logits, gradient))
    return reduce(LossTotals.plus, map(_totals, scores, gradients))


def _totals(scores: Tensor, gradients: Tensor) -> LossTotals:
    minus_one_hot = gradients.clamp(max=0).sign_()
    targets = minus_one_hot.sum(-1, dtype=torch.float32).neg_().ravel()
    # An id that is masked out has the logit -inf, and its product with 0 is NaN.
    nats = scores.log_softmax(-1, dtype=torch.float32).mul_(minus_one_hot).nansum()
    return LossTotals(nats, targets.sum(), targets.dot(targets))
