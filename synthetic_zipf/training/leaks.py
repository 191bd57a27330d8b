"""Proofs of a leak: change tokens that a position must not see, and watch its logits."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from synthetic_zipf.checking.predictor import Predictor
from synthetic_zipf.checking.report import Finding, Outcome, Skipped
from synthetic_zipf.checking.scoring import Score, layout, other_tokens
from synthetic_zipf.checking.training_rows import unknown_columns
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.pipeline import Pipeline

_BOUND_NATS = 25
_WATCHED_IDS = 512
_ROUNDING = 1e-4

Mask = NDArray[np.bool_]


def likelihood_bound(score: Score) -> Iterator[Outcome]:
    """Whatever a causal model has learnt, it beats the truth by t nats in total with probability at most exp(-t)."""
    if (lead := (score.true - score.model) * score.tokens) > _BOUND_NATS:
        yield Finding(
            "sees-future",
            f"The model beats the true distribution by {lead:,.0f} nats on {score.tokens:,} tokens it has never seen. "
            f"A causal model does that with probability below exp(-{_BOUND_NATS}).",
        )


def future(predictor: Predictor, source: LanguageSource, count: int) -> Iterator[Outcome]:
    """Padded and unpadded batches take different paths through most models, so both are tried."""
    if source.packed:
        variants = {"packed": source}
    else:
        shortest = max(2, source.min_seq_len or source.seq_len // 2)
        variants = {"unpadded": source.replace(min_seq_len=None), "padded": source.replace(min_seq_len=shortest)}
    for name, variant in variants.items():
        rows = variant.held_out(count)
        real = layout(rows)[1] != 0
        cuts = 1 + (real.sum(axis=1) - 1) * (2 * np.arange(count) + 1) // (2 * count)
        earlier = np.arange(source.seq_len) < cuts[:, None]
        if change := _influence(predictor, source, rows, changed=real & ~earlier, watched=earlier):
            yield Finding("sees-future", f"In {name} rows, changing later tokens moved earlier logits by {change:.3g}.")
            return


def documents(predictor: Predictor, source: LanguageSource, count: int) -> Iterator[Outcome]:
    if not source.packed or source.min_seq_len == source.seq_len:
        yield Skipped("documents-leak", "this source does not pack several documents into a row")
        return
    pipeline = predictor if isinstance(predictor, Pipeline) and predictor.examples else None
    if pipeline and (unknown := unknown_columns(pipeline.examples)):
        yield Skipped("documents-leak", f"the training rows' own column {unknown[0]!r} may be what marks documents")
        return
    # Shorter documents where need be, so that most rows hold several.
    rows = source.replace(min_seq_len=min(source.min_seq_len or 1, max(1, source.seq_len // 2))).held_out(count)
    first = rows["position_ids"] == np.arange(source.seq_len)
    if change := _influence(predictor, source, rows, changed=first, watched=~first):
        evidence = f"Changing a row's first document moved the logits of later ones by {change:.3g}."
        yield Finding("documents-leak", evidence + (_culprit(pipeline, rows) if pipeline else ""))


def _culprit(pipeline: Pipeline, rows: Rows) -> str:
    example, batch = pipeline.examples[0], pipeline.batch_of(rows)
    collator = f" The collator {pipeline.collator_name}"
    if "position_ids" not in example:
        return " The training rows have no position_ids."
    if "attention_mask" in batch:
        origin = " The training rows have" if "attention_mask" in example else f"{collator} adds"
        return f"{origin} an attention_mask, which hides the boundaries."
    if "position_ids" not in batch:
        return f"{collator} drops position_ids, or the model takes none."
    if (batch["position_ids"] == 0).sum() < (rows["position_ids"] == 0).sum():
        return f"{collator} gives position_ids that do not restart with each document."
    return ""


def _influence(predictor: Predictor, source: LanguageSource, rows: Rows, changed: Mask, watched: Mask) -> float:
    """How far the `watched` logits move when the `changed` tokens do; 0 if rounding could explain it.

    Rounding is measured by changing other rows of the batch, which in a mixture of experts regroups the arithmetic.
    """
    ids, mask, _ = layout(rows)
    others = other_tokens(source, ids)
    columns = torch.tensor(source.vocabulary.ids[:_WATCHED_IDS], dtype=torch.long)

    def logits_with(replaced: Mask) -> NDArray[np.float32]:
        logits = predictor({**rows, "input_ids": np.where(replaced, others, ids)})
        return logits[..., columns.to(logits.device)].nan_to_num(neginf=0, posinf=0).cpu().numpy()

    base = logits_with(np.zeros_like(changed))

    def movement(replaced: Mask) -> NDArray[np.float32]:
        moved = np.abs(logits_with(replaced) - base).max(axis=2)
        per_row: NDArray[np.float32] = np.where(watched[:, : moved.shape[1]], moved, 0).max(axis=1)
        return per_row

    is_odd = np.arange(len(ids)) % 2 == 1
    noise = max(movement((mask != 0) & half[:, None])[~half].max() for half in (is_odd, ~is_odd))
    change = float(np.quantile(movement(changed), 0.8, method="higher"))
    return change if change > 5 * noise + _ROUNDING * max(1.0, float(np.median(np.abs(base)))) else 0.0
