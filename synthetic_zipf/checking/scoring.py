"""Scores a model, the true distribution and the unigram law on the same tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from synthetic_zipf.checking.predictor import Batch
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.boundaries import continues_document, real_tokens
from synthetic_zipf.sources.language import LanguageSource

MIN_GAP_NATS = 0.05


@dataclass(frozen=True)
class Score:
    """Mean losses in nats over `tokens` tokens."""

    tokens: int
    model: float
    true: float
    unigram: float

    @classmethod
    def of(cls, row_totals: Floats) -> "Score":
        tokens, *totals = row_totals.sum(axis=0).tolist()
        return cls(int(tokens), *(total / max(tokens, 1) for total in totals))

    def gap_closed(self, source: LanguageSource) -> float | None:
        """The share of the way from the unigram loss to the floor; None where the two all but coincide."""
        if unigram_nats(source) - source.metrics()["loss_floor_nats"] < MIN_GAP_NATS or self.unigram <= self.true:
            return None
        return (self.unigram - self.model) / (self.unigram - self.true)


def language_source(source: Any) -> LanguageSource:
    if not isinstance(source, LanguageSource):
        raise ValueError(f"source={brief(source)} has no next-token law: pass a Markov or Zipf source.")
    if source.seq_len < 2:
        raise ValueError("seq_len=1 leaves no token to predict: use 2 or more.")
    return source


def check_vocabulary(model_ids: int, source: LanguageSource) -> None:
    if model_ids <= source.vocabulary.ids[-1]:
        raise ValueError(
            f"The model has {model_ids:,} ids, but the source has vocab_size={source.vocab_size}: match them."
        )


def unigram_nats(source: LanguageSource) -> float:
    return float(source.metrics()["unigram_entropy_bits"] * np.log(2))


def layout(batch: Batch) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """A batch's ids, attention mask and position ids, with all ones for what it lacks."""
    ids = integer_array(batch["input_ids"], "input_ids")
    mask, positions = (
        integer_array(batch[name], name) if getattr(batch.get(name), "shape", None) == ids.shape else np.ones_like(ids)
        for name in ("attention_mask", "position_ids")
    )
    return ids, mask, positions


def predicts_next(batch: Batch) -> NDArray[np.bool_]:
    """Whether the token after each position, the last one aside, belongs to the same document."""
    ids, mask, positions = layout(batch)
    scored = continues_document(real_tokens(ids, mask), positions)[:, 1:]
    # Trainer drops the columns that a model does not take, and then only the labels show padding and boundaries.
    if getattr(batch.get("labels"), "shape", None) == ids.shape:
        labels = integer_array(batch["labels"], "labels")
        for aligned in (labels[:, 1:], labels[:, :-1]):
            if ((aligned < 0) | (aligned == ids[:, 1:])).all():
                return scored & (aligned >= 0)
    return scored


def other_tokens(source: LanguageSource, ids: NDArray[Any]) -> NDArray[Any]:
    """For each id, a different usable one."""
    vocabulary = source.vocabulary
    steps = np.random.default_rng(0).integers(1, len(vocabulary), ids.shape)
    others: NDArray[Any] = vocabulary.ids[(vocabulary.ranks_of(ids) + steps) % len(vocabulary)]
    return others


def token_losses(logits: Tensor, targets: Any) -> Floats:
    """The loss of each position's logits on its target, for as many positions as there are targets."""
    index = torch.as_tensor(targets, device=logits.device).long()
    logits = logits[:, : index.shape[1]]
    losses: Floats = (logits.logsumexp(-1) - logits.gather(-1, index[..., None])[..., 0]).cpu().double().numpy()
    return losses


def row_totals(source: LanguageSource, batch: Batch, logits: Tensor) -> Floats:
    """Per row: the scored tokens, and the summed losses of the model, the true distribution and the unigram law."""
    check_vocabulary(logits.shape[-1], source)
    ids, mask, positions = layout(batch)
    scored = predicts_next(batch)
    losses = (
        np.ones(scored.shape),
        token_losses(logits, np.where(scored, ids[:, 1:], 0)),
        -source.log_prob(ids, mask, positions)[:, 1:],
        -source.unigram_log_prob(ids)[:, 1:],
    )
    return np.stack([np.where(scored, loss, 0).sum(axis=1) for loss in losses], axis=1)
