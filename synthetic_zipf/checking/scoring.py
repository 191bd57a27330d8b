"""Scores a model, the true distribution and the unigram law on the same tokens, each document alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from synthetic_zipf.checking.calls import LABEL_NAMES, Call, Ids, ahead
from synthetic_zipf.checking.gradients import floats
from synthetic_zipf.checking.layout import Layout
from synthetic_zipf.checking.replay import MODEL_ERRORS, Replayer
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sampling.information import NATS_PER_BIT
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

MIN_GAP_NATS = 0.05

_BATCH_TOKENS, _BATCH_LOGITS, _BATCH_ROWS = 1 << 12, 1 << 25, 32


@dataclass(frozen=True)
class Score:
    """Mean losses in nats over `tokens` tokens."""

    tokens: int
    model: float
    true: float
    unigram: float

    @classmethod
    def of(cls, totals: Floats) -> "Score":
        """From rows of (tokens, and the summed losses of the model, the truth and the unigram law)."""
        tokens, *sums = totals.sum(axis=0).tolist()
        return cls(int(tokens), *(total / max(tokens, 1) for total in sums))

    def gap_closed(self, source: LanguageSource) -> float | None:
        """The share of the way from the unigram loss to the floor; None where the two all but coincide."""
        if unigram_nats(source) - source.metrics()["loss_floor_nats"] < MIN_GAP_NATS or self.unigram <= self.true:
            return None
        return (self.unigram - self.model) / (self.unigram - self.true)


class Mould:
    """A call of the run, with a place in each row into which another document can be poured.

    Whatever else the call holds stays valid: a BOS token, a mask of the user's own making, the batch size.
    """

    def __init__(self, replayer: Replayer, source: LanguageSource, call: Call, layout: Layout) -> None:
        self._replayer, self._pad = replayer, source.pad_token_id
        rows, width = call.ids.shape
        # Each row's longest run of drawn tokens within one document.
        runs = Layout(
            call.ids, layout.drawn, ~layout.drawn, layout.continues & (ahead(layout.drawn, -1) == 1), layout.drawn
        )
        lengths = (runs.places + 1) * layout.drawn
        self._room = lengths.max(axis=1)
        self._starts = lengths.argmax(axis=1) + 1 - self._room
        if call.is_understood:
            row = self._room.argmax()
            start = self._starts[row]
            prefix = call.ids[row, start - layout.places[row, start] : start]
            prefix = prefix if not layout.drawn[row, start - len(prefix) : start].any() else prefix[:0]
            width = min(width, len(prefix) + source.seq_len)
            ids = np.full((rows, width), source.vocabulary.ids[0], np.int64)
            ids[:, : len(prefix)] = prefix
            call = call.with_rows(ids, np.ones(ids.shape, np.bool_))
            self._starts, self._room = np.full(rows, len(prefix)), np.full(rows, width - len(prefix))
        self.call = call
        self.rows, self.width = rows, min(int(self._room.max()), source.seq_len)

    @classmethod
    def plain(cls, replayer: Replayer, source: LanguageSource) -> "Mould":
        call = plain_call(replayer, source)
        return cls(replayer, source, call, Layout.of_call(source, call))

    def pour(self, ids: Ids, real: Mask | None = None) -> tuple[Call, Ids, Mask]:
        """The call with a document in each row, the columns at which their tokens stand, and which of those fit."""
        places = np.arange(min(ids.shape[1], self.width))
        fits = places < self._room[:, None]
        columns = np.where(fits, self._starts[:, None] + places, 0)
        poured = fits if real is None else fits & real[:, places]
        filled = self.call.ids.copy()
        filled[np.nonzero(poured)[0], columns[poured]] = ids[:, places][poured]
        if real is None or not self.call.is_understood:
            return self.call.with_ids(filled), columns, fits
        inside = np.arange(filled.shape[1]) < (self._starts + poured.sum(axis=1))[:, None]
        return self.call.with_rows(np.where(inside, filled, self._pad), inside), columns, fits

    def logits(self, ids: Ids, real: Mask | None = None, **mode: Any) -> tuple[Tensor, Mask]:
        """For one document a row: the logits after each of their first tokens, and which of those fit."""
        call, columns, fits = self.pour(ids, real)
        logits = self._replayer.logits(call, **mode)
        return logits[torch.arange(self.rows)[:, None], torch.from_numpy(columns)], fits

    def batches(self, ids: Ids, real: Mask) -> Iterator[tuple[slice, Tensor, Mask]]:
        """`logits` for any number of documents."""
        for start in range(0, len(ids), self.rows):
            chosen = np.arange(start, start + self.rows) % len(ids)
            logits, fits = self.logits(ids[chosen], real[chosen])
            yield slice(start, start + self.rows), logits[: len(ids) - start], fits[: len(ids) - start]


def language_source(source: Any) -> LanguageSource:
    if not isinstance(source, LanguageSource):
        raise ValueError(f"source={brief(source)} has no next-token law: pass a Recall, Markov or Zipf source.")
    if source.seq_len < 2:
        raise ValueError("seq_len=1 leaves no token to predict: use 2 or more.")
    return source


def unigram_nats(source: LanguageSource) -> float:
    return float(source.metrics()["unigram_entropy_bits"] * NATS_PER_BIT)


def plain_call(replayer: Replayer, source: LanguageSource) -> Call:
    """The first training rows as they are, for a model whose own calls were not seen. Fewer for a large vocabulary."""
    count = min(_BATCH_TOKENS, _BATCH_LOGITS // replayer.logits_a_token) // source.seq_len
    numbers = np.arange(np.clip(count, 2, _BATCH_ROWS)) % source.num_samples
    names = source.columns().keys() & {"input_ids", "attention_mask", "position_ids"}
    rows = source.arrays("train", numbers, dict.fromkeys(sorted(names), "int64"))
    return replayer.giving_logits(replayer.plain_call(rows))


def layout_of(source: LanguageSource, rows: Rows) -> Layout:
    """Of rows as the source gave them."""
    ids = rows["input_ids"].astype(np.int64)
    return Layout.of(source, ids, rows.get("attention_mask", np.ones_like(ids)), rows.get("position_ids"))


def token_losses(logits: Tensor, targets: Ids) -> Floats:
    """The loss of each position's logits on its target, for as many positions as there are targets; 0 at -100."""
    index = torch.as_tensor(targets, device=logits.device).long()
    rows = logits[:, : index.shape[1]].flatten(0, 1).float()
    return floats(F.cross_entropy(rows, index.flatten(), reduction="none")).reshape(targets.shape)


def true_losses(source: LanguageSource, layout: Layout) -> Floats:
    """At each token, (1, 0, the true law's loss, the unigram law's loss): `Score.of`'s columns, without the model's."""
    true = -source.log_prob(layout.ids, layout.real, layout.places)
    return np.stack(np.broadcast_arrays(1.0, 0.0, true, -source.unigram_log_prob(layout.ids)), axis=-1)


def document_losses(mould: Mould, source: LanguageSource, layout: Layout) -> Floats:
    """`Score.of`'s columns for each document and each of its tokens; all 0 at a token that is not scored."""
    ids, real = layout.unpacked(layout.ids, source.pad_token_id), layout.unpacked(layout.real)
    losses = np.stack([layout.unpacked(part) for part in np.moveaxis(true_losses(source, layout), -1, 0)], axis=-1)
    scored = np.zeros_like(real)
    width = min(mould.width, ids.shape[1] - 1)
    for rows, logits, fits in mould.batches(ids, real):
        scored[rows, 1 : width + 1] = counted = real[rows, 1 : width + 1] & fits[:, :width]
        losses[rows, 1 : width + 1, 1] = token_losses(logits, np.where(counted, ids[rows, 1 : width + 1], -100))
    return np.where(scored[..., None], losses, 0)


def row_totals(replayer: Replayer, source: LanguageSource, batch: Mapping[str, Any]) -> Floats:
    """`Score.of`'s columns for each row of a collated batch, as the model gets it."""
    whole = Call("", {}, dict(batch))
    layout = Layout.of_call(source, whole)
    scored = ahead(layout.continues, 1) == 1
    for name, distance in whole.labels.items():
        if name in LABEL_NAMES and distance in (0, 1):
            has_label = ahead(whole.per_token[name], 1 - distance) >= 0
            # Trainer drops the columns that a model does not take, and then only the labels show padding and starts.
            if not (whole.masks or whole.positions):
                continues = ahead(has_label, -1) == 1
                layout = replace(layout, real=layout.real | continues, continues=continues)
                scored = has_label
            scored &= has_label
    losses = np.roll(true_losses(source, layout), -1, axis=1)
    call = replayer.plain_call(batch)
    try:
        logits = replayer.logits(call)
    except MODEL_ERRORS:
        logits = replayer.logits(replayer.giving_logits(call))
    losses[..., 1] = token_losses(logits, np.where(scored, ahead(layout.ids, 1), -100))
    totals: Floats = np.where(scored[..., None], losses, 0).sum(axis=1)
    return totals
