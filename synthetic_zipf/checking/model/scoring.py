"""Scores a model, the true distribution and the unigram law on the same tokens."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids, ahead, floats, holds_ahead
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.template import BatchTemplate
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sampling.information import NATS_PER_BIT
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

# A report scores between these many tokens: fewer for a large model, a large vocabulary or a small batch.
MIN_SCORED_TOKENS, _MAX_SCORED_TOKENS = 1 << 11, 1 << 14
_MAX_LOGITS = 1 << 26
_MAX_MULTIPLICATIONS = 1 << 37
MAX_PASSES = 384


@dataclass(frozen=True)
class Score:
    """Mean losses in nats over `tokens` tokens."""

    tokens: int
    model: float
    true: float
    unigram: float

    @classmethod
    def of_row_totals(cls, totals: Floats) -> "Score":
        """From the result of `TokenLosses.row_totals`."""
        tokens, model, true, unigram = totals.sum(axis=0).tolist()
        count = max(tokens, 1)
        return cls(int(tokens), model / count, true / count, unigram / count)

    def gap_closed(self, source: LanguageSource) -> float | None:
        """The share of the way from the unigram loss to the floor. None where the two are nearly the same."""
        source_gap = unigram_nats(source) - source.metrics()["loss_floor_nats"]
        if source_gap < tolerances.MIN_GAP_NATS or self.unigram <= self.true:
            return None
        return (self.unigram - self.model) / (self.unigram - self.true)


@dataclass(frozen=True)
class TokenLosses:
    """Arrays of (rows, positions), with each position's loss on its next token, in nats."""

    scored: Mask
    """Where the losses count. Elsewhere they mean nothing."""
    model: Floats
    true: Floats
    unigram: Floats

    @classmethod
    def of(cls, logits: Tensor, ids: Ids, scored: Mask, log_prob: Floats, unigram_log_prob: Floats) -> "TokenLosses":
        """From the logits of `ids`, and the log-probability of each of them."""
        targets = np.where(scored, ahead(ids, 1), IGNORE_INDEX)
        return cls(scored, token_losses(logits, targets), of_next_token(-log_prob), of_next_token(-unigram_log_prob))

    def row_totals(self) -> Floats:
        """For each row: its scored tokens, and the summed losses of the model, the truth and the unigram law."""
        parts = np.ones(self.scored.shape), self.model, self.true, self.unigram
        return np.stack([part.sum(axis=1, where=self.scored) for part in parts], axis=1)

    def score(self) -> Score:
        return Score.of_row_totals(self.row_totals())


def unigram_nats(source: LanguageSource) -> float:
    return float(source.metrics()["unigram_entropy_bits"] * NATS_PER_BIT)


def affordable_tokens(replayer: Replayer) -> int:
    affordable = min(_MAX_LOGITS // replayer.logits_per_token, _MAX_MULTIPLICATIONS // (replayer.weight_count + 1))
    return int(np.clip(affordable, MIN_SCORED_TOKENS, _MAX_SCORED_TOKENS))


def held_out_score(replayer: Replayer, template: BatchTemplate, source: LanguageSource) -> Score:
    """On rows that no split holds, at the places that the run's loss scores."""
    rows = max(2, min(affordable_tokens(replayer) // source.seq_len, MAX_PASSES * template.rows))
    losses = document_losses(replayer, template, source, Layout.of_rows(source, source.held_out(rows)))
    scored = losses.scored.copy()
    scored[:, : template.width] &= ~template.unscored[np.arange(len(scored)) % template.rows]
    # If that leaves no position, as when the loss is on each row's last alone, score them all.
    return (replace(losses, scored=scored) if scored.any() else losses).score()


def document_losses(replayer: Replayer, template: BatchTemplate, source: LanguageSource, layout: Layout) -> TokenLosses:
    """With a row for each document of `layout`. The model sees each document alone."""
    ids = layout.by_document(layout.ids, source.pad_token_id)
    real = layout.by_document(layout.real)
    has_next = holds_ahead(real, 1)
    [model], had_room = target_losses(replayer, template, ids, real, [np.where(has_next, ahead(ids, 1), IGNORE_INDEX)])
    true = layout.by_document(-source.log_prob(layout.ids, layout.real, layout.places))
    unigram = layout.by_document(-source.unigram_log_prob(layout.ids))
    return TokenLosses(had_room & has_next, model, of_next_token(true), of_next_token(unigram))


def target_losses(
    replayer: Replayer, template: BatchTemplate, ids: Ids, real: Mask, targets: list[Ids]
) -> tuple[Floats, Mask]:
    """The model's losses on each array of `targets`, and the positions for which the template had room.

    `ids` has a document in each row, and is at least as wide as the template.
    """
    losses = np.zeros((len(targets), *ids.shape))
    had_room = np.zeros(ids.shape, np.bool_)
    no_targets = np.full_like(template.call.ids, IGNORE_INDEX)
    places = slice(template.width)
    for first in range(0, len(ids), template.rows):
        rows = np.arange(first, first + template.rows) % len(ids)  # The last batch is filled up from the start.
        new = slice(len(ids) - first)
        logits = replayer.logits(template.fill(ids[rows, places], real[rows, places]))
        had_room[rows[new], places] = template.has_room[new]
        for number, target in enumerate(targets):
            in_call = token_losses(logits, template.spread(target[rows, places], template.has_room, no_targets))
            losses[number, rows[new], places] = np.take_along_axis(in_call, template.columns, axis=1)[new]
    return losses, had_room


def token_losses(logits: Tensor, targets: Ids) -> Floats:
    """The loss of each position's logits on its target. It is 0 where the target is -100."""
    index = torch.as_tensor(targets, device=logits.device).long()
    losses = F.cross_entropy(logits.flatten(0, 1).float(), index.flatten(), reduction="none")
    return floats(losses).reshape(targets.shape)


def of_next_token(values: Floats) -> Floats:
    """Moves each token's figure to the position before it, which predicts that token."""
    return np.roll(values, -1, axis=1)
