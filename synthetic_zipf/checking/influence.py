"""Whether some tokens of a call have an effect on the logits of others.

The tokens are changed and the call keeps its shape, so an honest dense model gives the very same numbers. A mixture of
experts or an FFT rounds differently, and a rounding can tip a router. So a large change must recur with other tokens,
and a small one must show in the gradient, which rounding leaves at zero.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from synthetic_zipf.checking.calls import Call, Ids, by_position
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.gradients import floats
from synthetic_zipf.checking.layout import Layout
from synthetic_zipf.checking.replay import MODEL_ERRORS
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

_WATCHED_IDS = 512
_SUSPECTS, _DRAWS = 3, 4


@dataclass(frozen=True)
class Leak:
    training: bool
    position: int
    change: float

    def __str__(self) -> str:
        mode = " in training mode" if self.training else ""
        return f"moved the logits at position {self.position} by {self.change:.2g} of their spread{mode}"


def tolerance(case: Case, *, reshaped: bool = False) -> float:
    """The relative change in logits that rounding stays under. Calls of different shapes round differently."""
    return max(1e-4, (32 if reshaped else 8) * case.rounding)


def watched_ids(case: Case) -> Ids:
    """The commonest ids. Only they are put into calls, and only their logits are compared."""
    return case.source.vocabulary.ids[:_WATCHED_IDS].astype(np.int64)


def watched(case: Case, logits: Tensor) -> Floats:
    """The logits of those ids, less their mean, which a softmax ignores."""
    values = np.nan_to_num(floats(logits[..., torch.from_numpy(watched_ids(case))]), posinf=0, neginf=0)
    centred: Floats = values - values.mean(axis=-1, keepdims=True)
    return centred


def change(before: Floats, after: Floats) -> Floats:
    """At each position, how far the logits moved, over the spread of all of them."""
    spread = np.sqrt(np.mean(before**2))
    if spread == 0:
        raise Skip("the logits are all alike so far")
    moved: Floats = np.sqrt(np.mean((after - before) ** 2, axis=-1)) / spread
    return moved


def other_tokens(case: Case, ids: Ids, where: Mask | bool = True, draw: int = 0) -> Ids:
    choices = watched_ids(case)
    picks = np.random.default_rng(draw).integers(len(choices), size=ids.shape)
    return np.where(where, choices[(picks + (choices[picks] == ids)) % len(choices)], ids)


def find_leak(
    case: Case, call: Call, layout: Layout, trials: Iterable[tuple[Mask, Mask]], *, within_row: bool = True
) -> Leak | None:
    """Each trial names tokens to change, and positions that must not notice. Both modes are tried."""
    trials = [
        (changed, blind & layout.real) for changed, blind in trials if changed.any() and (blind & layout.real).any()
    ]
    for training in (False, True):
        subject = _Subject(case, call, layout, training)
        before = subject.logits(call.ids)
        suspects = []
        for changed, blind in trials:
            moved = (change(before, subject.logits(other_tokens(case, call.ids, changed))) * blind).max(axis=1)
            suspects += [(moved[row], row, changed, blind) for row in np.argsort(-moved)[:_SUSPECTS] if moved[row] > 0]
        for _, row, changed, blind in sorted(suspects, key=lambda suspect: -suspect[0])[:_SUSPECTS]:
            in_row = (np.arange(len(call.ids)) == row)[:, None]
            if leak := subject.confirm(changed & in_row if within_row else changed, blind & in_row):
                return leak
    return None


@dataclass(frozen=True)
class _Subject:
    case: Case
    call: Call
    layout: Layout
    training: bool

    def logits(self, ids: Ids) -> Floats:
        return watched(self.case, self.case.replayer.logits(self.call.with_ids(ids), training=self.training))

    def confirm(self, changed: Mask, blind: Mask) -> Leak | None:
        draws = []
        for draw in range(_DRAWS):
            ids = other_tokens(self.case, self.call.ids, self.layout.drawn & (draw > 0), 2 * draw + 1)
            before = self.logits(ids)
            draws.append(change(before, self.logits(other_tokens(self.case, ids, changed, 2 * draw)))[blind])
        moved = np.array(draws)
        is_large = moved > tolerance(self.case) + 10 * change(before, self.logits(ids))[blind].max()
        recurs = is_large.all(axis=0).any() or (self.case.is_precise and is_large.any(axis=1).sum() > 1)
        if recurs or self._has_gradient(changed, blind):
            worst = moved.mean(axis=0).argmax()
            return Leak(self.training, int(np.nonzero(blind)[1][worst]), float(moved[:, worst].max()))
        return None

    def _has_gradient(self, changed: Mask, blind: Mask) -> bool:
        replayer, shape = self.case.replayer, self.call.ids.shape
        embeddings: list[Tensor] = []

        def tap(name: str, module: nn.Module, args: Any, output: Any) -> Tensor | None:
            if isinstance(module, nn.Embedding) and args and np.array_equal(args[0].cpu(), self.call.ids):
                embeddings.append(output.detach().requires_grad_())
                return embeddings[-1].clone()
            return None

        try:
            with replayer.mode(self.call, training=self.training, grad=True), replayer.tapping(tap):
                logits = replayer.logits_of(replayer.output(self.call), self.call)[torch.from_numpy(blind)]
                logits = logits[:, torch.from_numpy(watched_ids(self.case))]
                gradient = torch.autograd.grad(logits, embeddings[0], torch.randn_like(logits))[0]
        except MODEL_ERRORS:
            return False
        sizes = np.linalg.norm(floats(by_position(gradient, shape)), axis=-1)  # type: ignore[arg-type]
        return bool(sizes[changed].max(initial=0) > max(1e-5, self.case.rounding / 8) * sizes.max())
