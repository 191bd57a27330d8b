"""Sums a plain cross-entropy from the logits and their gradient. Unlike a fit, it is cheap enough for every step.

At a scored position, the gradient of a cross-entropy is negative at the target, and nowhere else.
"""

import torch
from torch import Tensor

_CHUNK_LOGITS = 1 << 22


def loss_totals(logits: Tensor, gradient: Tensor) -> Tensor:
    """The summed loss in nats, the number of targets, and the number of positions that have any, as one tensor.

    The last two differ if the loss is not a plain cross-entropy over the last axis, as with label smoothing.
    """
    size = logits.shape[-1]
    scores, gradients = logits.reshape(-1, size), gradient.detach().reshape(-1, size)
    if scores.numel() <= _CHUNK_LOGITS:
        return _totals(scores, gradients)
    positions = max(1, _CHUNK_LOGITS // size)
    return torch.stack(list(map(_totals, scores.split(positions), gradients.split(positions)))).sum(0)


def _totals(scores: Tensor, gradients: Tensor) -> Tensor:
    minus_one_hot = gradients.clamp(max=0).sign_().float()
    targets = minus_one_hot.sum(-1).neg_()
    # An id that is masked out has the logit -inf, and its product with 0 is NaN.
    loss = scores.log_softmax(-1, dtype=torch.float32).mul_(minus_one_hot).nansum()
    return torch.stack([loss, targets.sum(), targets.sign().sum()])
