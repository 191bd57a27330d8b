"""Reads each position's target and weight off a gradient.

At the logits, the gradient of a cross-entropy is w (softmax - target). A z-loss adds a multiple of the softmax, and
label smoothing a constant, so three numbers fit it exactly. Any layer below sees the same three parts, each passed
back through the layers between.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from synthetic_zipf.checking.calls import Call, Ids, by_position
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

_COLUMNS = 32
_MAX_MISFIT = 0.25
_TINY = 1e-300


@dataclass(frozen=True)
class Reading:
    """What one batch's loss did at each position."""

    scored: Mask
    """Where there is a target. A z-loss alone has a gradient, but no target."""
    is_clear: Mask
    """Where a cross-entropy on that target explains the gradient."""
    targets: Ids
    weights: Floats
    """Of the target alone, which is less than the position's whole weight under label smoothing."""
    total: float
    """The sum of the whole weights: 1 for a mean."""
    error: float
    """How far off `total` may be, relatively; infinite where the loss is more than a cross-entropy of the logits."""
    rounding: float
    is_cross_entropy: bool
    loss_nats: float | None = None
    """The mean loss on the targets, where the logits were seen."""

    @property
    def tokens(self) -> int:
        return int(self.scored.sum())

    @property
    def is_even(self) -> bool:
        """Whether all the scored tokens weigh alike."""
        return self.is_cross_entropy and self.spread < 0.1

    @property
    def spread(self) -> float:
        weights = self.weights[self.scored]
        return float(np.ptp(weights) / abs(weights.mean())) if self.tokens else 0.0


def on_gradient(tensor: Tensor, note: Callable[[Tensor], None]) -> None:
    """Calls `note` with the gradient of `tensor`, or of what it is a cast of.

    Under mixed precision, accelerate returns a copy of the logits that the model's own loss never used.
    """
    node, index = get_gradient_edge(tensor)[:2]
    while node.name() == "ToCopyBackward0" and node.next_functions[0][0] is not None:
        node, index = node.next_functions[0]  # type: ignore[assignment]

    def hook(gradients: tuple[Tensor | None, ...]) -> None:
        if (gradient := gradients[index]) is not None:
            note(gradient.detach())

    node.register_prehook(hook)


def read_logits(logits: Tensor, gradient: Tensor, shape: tuple[int, ...], *, is_intact: bool = True) -> Reading:
    """The target is the gradient's lowest entry, unless the model is already sure of it."""
    rounding = max(torch.finfo(logits.dtype).eps, torch.finfo(gradient.dtype).eps)
    if (gradient := gradient.reshape(logits.shape)).stride() != logits.stride():
        gradient = torch.empty_like(logits, dtype=gradient.dtype).copy_(gradient)
    z, g = (by_position(tensor.detach(), shape) for tensor in (logits, gradient))
    assert z is not None and g is not None  # noqa: PT018
    size, is_whole = z.shape[-1], is_intact and z.numel() == logits.numel()
    candidates = torch.stack([g.argmin(-1), z.argmax(-1)], -1)
    spread = torch.linspace(0, size - 1, min(size, _COLUMNS), device=z.device).long()
    columns = torch.cat([candidates, spread.expand(*shape, -1)], -1)
    normalisers = torch.stack([row.float().logsumexp(-1, keepdim=True) for row in z])
    log_chances = floats(z.gather(-1, columns)) - floats(normalisers)
    chances = np.exp(log_chances)
    ids = columns.cpu().numpy()
    targets = [(ids[..., i], (ids == ids[..., i, None]) * 1.0) for i in range(2)]
    reached = ((g.amax(-1) != 0) | (g.amin(-1) != 0)).cpu().numpy()
    uniform = np.full(chances.shape, 1 / size)
    reading = fit(reached, floats(g.gather(-1, columns)), chances, uniform, targets, rounding, is_whole)
    losses = -np.where(reading.targets == ids[..., 0], log_chances[..., 0], log_chances[..., 1])[reading.scored]
    return replace(reading, loss_nats=float(losses.mean()) if losses.size else None)


def read_hidden(states: Tensor, gradient: Tensor, head: nn.Linear, call: Call) -> Reading | None:
    """From the gradient at the states that go into the output layer, for a loss that applies that layer itself."""
    h, g = (by_position(tensor.detach(), call.ids.shape) for tensor in (states, gradient.reshape(states.shape)))
    if h is None or g is None or h.shape[-1] != head.in_features or hasattr(head.weight, "to_local"):
        return None
    weight, bias = head.weight.detach().float(), 0 if head.bias is None else head.bias.detach().float()
    softmax = floats(torch.stack([(row.float() @ weight.T + bias).softmax(-1) @ weight for row in h]))
    uniform = np.broadcast_to(floats(weight.mean(0)), softmax.shape)
    targets = [(ids, floats(weight[torch.from_numpy(ids.clip(0))])) for ids in call.likely_targets()]
    seen = floats(g)
    return fit(abs(seen).max(axis=-1) != 0, seen, softmax, uniform, targets, torch.finfo(g.dtype).eps, is_whole=True)


def fit(
    reached: Mask,
    gradient: Floats,
    softmax: Floats,
    uniform: Floats,
    candidates: Iterable[tuple[Ids, Floats]],
    rounding: float,
    is_whole: bool,
) -> Reading:
    """Fits gradient = a softmax - c uniform - b target at each position, with the candidate target that fits best."""
    with np.errstate(all="ignore"):
        fits = np.array([(ids, *_least_squares(gradient, softmax, uniform, target)) for ids, target in candidates])
        residuals = np.nan_to_num(fits[:, 4], nan=np.inf)
        best = (residuals > 4 * residuals.min(axis=0)).argmin(axis=0)  # The first that is about as good as any.
        targets, a, b, c, _, misfit, contrast = np.take_along_axis(fits, best[None, None], axis=0)[0]
        typical = float(np.median(misfit[reached])) if reached.any() else np.inf
        scored = reached & ~((abs(b) < 0.1 * abs(a)) & (misfit < 0.05))
        found = scored, scored & (misfit < _MAX_MISFIT), targets.astype(np.int64), np.nan_to_num(b)
        total = float((b + c)[scored].sum())
        if not (np.isfinite(total) and total > 0):
            return Reading(*found, 0.0, np.inf, rounding, False)
        # Beside a flat softmax, smoothing cannot be told from a smaller weight.
        is_exact = is_whole and typical < 2 * rounding + 2e-5 and np.median(contrast[scored]) > 0.01
        error = rounding + 4 * float(c[scored].std()) * scored.sum() ** 0.5 / total if is_exact else np.inf
    return Reading(*found, total, error, rounding, bool(np.median(misfit[scored]) < _MAX_MISFIT))


def floats(tensor: Tensor) -> Floats:
    """Widened by NumPy, since not every device has float64."""
    return tensor.detach().cpu().float().numpy().astype(np.float64)


def _least_squares(gradient: Floats, softmax: Floats, uniform: Floats, target: Floats) -> tuple[Floats, ...]:
    """a, b, c, the residual, its share of what the target leaves to explain, and how uneven the softmax is."""

    def dot(x: Floats, y: Floats) -> Any:
        return np.einsum("...k,...k->...", x, y)[..., None]

    def along(x: Floats, y: Floats) -> Any:
        return dot(x, y) / (dot(y, y) + _TINY)

    g, p, u = (part - along(part, target) * target for part in (gradient, softmax, uniform))
    flatness = u - along(u, p) * p
    c = -dot(g, flatness) / (dot(flatness, flatness) + 1e-10 * dot(u, u) + _TINY)
    a = along(g + c * u, p)
    b = along(a * softmax - c * uniform - gradient, target)
    left = g + c * u - a * p
    residual = dot(left, left) ** 0.5
    contrast = (dot(flatness, flatness) / (dot(u, u) + _TINY)) ** 0.5
    return tuple(x[..., 0] for x in (a, b, c, residual, residual / (dot(g, g) ** 0.5 + _TINY), contrast))
