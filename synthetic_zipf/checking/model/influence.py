"""Finds out whether some tokens of a call have an effect on the logits at other positions.

The tokens are changed and the call keeps its shape, so an honest dense model gives the very same numbers. But a
mixture of experts or an FFT rounds differently, and one rounding can send a token to another expert. So a change in
the logits is only a suspect. It is a leak if it is large and comes back with other tokens, or if it shows in the
gradient, which rounding leaves at zero.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids, floats
from synthetic_zipf.checking.model.comparer import Comparer, change
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask

# Confirming a suspect takes two passes for each draw.
_MAX_SUSPECTS = 3
_CONFIRMING_DRAWS = 4


class Trial(NamedTuple):
    """One pass, in which the tokens at `changed` are replaced, and the logits at `protected` must stay the same."""

    changed: Mask
    protected: Mask


@dataclass(frozen=True)
class Leak:
    training: bool
    position: int
    change: float

    def __str__(self) -> str:
        mode = " in training mode" if self.training else ""
        return f"moved the logits at position {self.position} by {self.change:.2g} of their spread{mode}"


def find_leak(
    comparer: Comparer, call: Call, layout: Layout, trials: Iterable[Trial], *, across_rows: bool = False
) -> Leak | None:
    """Runs the trials in evaluation mode, and again in training mode if the logits differ there in any bit.

    Only a leak from a row into itself counts, unless `across_rows`.
    """
    trials = [Trial(trial.changed, trial.protected & layout.real) for trial in trials]
    trials = [trial for trial in trials if trial.changed.any() and trial.protected.any()]
    if not trials:
        return None
    modes_differ = not np.array_equal(comparer.logits(call), comparer.logits(call, training=True))
    for training in (False, True) if modes_differ else (False,):
        search = _Search(comparer, call, layout, training)
        for row, trial in search.suspects(trials):
            in_row = (np.arange(len(call.ids)) == row)[:, None]
            changed = trial.changed if across_rows else trial.changed & in_row
            if leak := search.confirm(Trial(changed, trial.protected & in_row)):
                return leak
    return None


@dataclass(frozen=True)
class _Search:
    """The search in one mode."""

    comparer: Comparer
    call: Call
    layout: Layout
    training: bool

    def suspects(self, trials: list[Trial]) -> list[tuple[int, Trial]]:
        """The rows and trials in which protected logits moved most, if any moved at all."""
        before = self.comparer.logits(self.call, training=self.training)
        found = []
        for trial in trials:
            after = self._logits(self.comparer.other_tokens(self.call.ids, trial.changed))
            moved_in_row = (change(before, after) * trial.protected).max(axis=1)
            found += [(moved, row, trial) for row, moved in enumerate(moved_in_row) if moved > 0]
        found.sort(key=lambda suspect: -suspect[0])
        return [(row, trial) for _, row, trial in found[:_MAX_SUSPECTS]]

    def confirm(self, trial: Trial) -> Leak | None:
        """Repeats a trial on the call's own tokens, and then on random ones."""
        draws = []
        for draw in range(_CONFIRMING_DRAWS):
            ids = self.call.ids
            if draw > 0:
                ids = self.comparer.other_tokens(ids, self.layout.drawn, seed=2 * draw + 1)
            before = self._logits(ids)
            after = self._logits(self.comparer.other_tokens(ids, trial.changed, seed=2 * draw))
            draws.append(change(before, after)[trial.protected])
        moved = np.array(draws)  # (draws, protected positions)

        noise = change(before, self._logits(ids))[trial.protected].max()  # Of the very same call, made twice.
        is_large = moved > self.comparer.same_shape_tolerance + tolerances.NOISE_MARGIN * noise
        in_every_draw = is_large.all(axis=0).any()
        in_several_draws = is_large.any(axis=1).sum() > 1  # Float32 seldom tips a router even once.
        if in_every_draw or (in_several_draws and self.comparer.is_float32) or self._shows_in_gradient(trial):
            worst = moved.mean(axis=0).argmax()
            position = np.nonzero(trial.protected)[1][worst]
            return Leak(self.training, int(position), float(moved[:, worst].max()))
        return None

    def _logits(self, ids: Ids) -> Floats:
        return self.comparer.logits(self.call.with_ids(ids), training=self.training)

    def _shows_in_gradient(self, trial: Trial) -> bool:
        """Whether the protected logits have a gradient with respect to the embeddings of the changed tokens."""
        try:
            sizes = np.linalg.norm(floats(self._gradient_at_embeddings(trial.protected)), axis=-1)
        except MODEL_ERRORS:
            return False
        least = max(tolerances.MIN_GRADIENT_SHARE, tolerances.GRADIENT_ROUNDINGS * self.comparer.rounding)
        return bool(sizes[trial.changed].max(initial=0) > least * sizes.max())

    def _gradient_at_embeddings(self, positions: Mask) -> Tensor:
        """Of a random mix of the logits at `positions`."""
        replayer = self.comparer.replayer
        ids = self.call.ids.T if self.call.transposed else self.call.ids
        embeddings: list[Tensor] = []

        def detach_embeddings(name: str, module: nn.Module, args: Any, result: Any) -> Tensor | None:
            if isinstance(module, nn.Embedding) and args and np.array_equal(args[0].cpu(), ids):
                embeddings.append(result.detach().requires_grad_())
                return embeddings[-1].clone()  # The model may change it in place.
            return None

        with replayer.mode(self.call, training=self.training, grad=True), replayer.tapping(detach_embeddings):
            logits = replayer.logits_in(replayer.run(self.call), self.call)
            logits = logits[torch.from_numpy(positions)][:, torch.from_numpy(self.comparer.common_ids)]
            gradient = torch.autograd.grad(logits, embeddings[0], torch.randn_like(logits))[0]
        return gradient.transpose(0, 1) if self.call.transposed else gradient
