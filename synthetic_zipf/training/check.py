"""`check`: is this training pipeline right?"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from synthetic_zipf.checking.predictor import Predictor
from synthetic_zipf.checking.report import Finding, Outcome, Report, Skipped
from synthetic_zipf.checking.scoring import Score, check_vocabulary, language_source, row_totals, unigram_nats
from synthetic_zipf.checking.trained_behaviour import signs
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.parameters.numbers import check_real
from synthetic_zipf.sources.base import Rows, Source
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training import leaks, loss
from synthetic_zipf.training.pipeline import Pipeline

_SCORED_TOKENS, _SCORED_LOGITS = 1 << 14, 1 << 28
_BATCH_TOKENS, _BATCH_LOGITS = 1 << 12, 1 << 25
_PERTURBED_ROWS = 16
_SIGN_CODES = "labels-not-shifted, labels-shifted-twice and padding-scored"


def check(trainer_or_model: Any, source: Source, *, trained: bool | None = None, min_gap_closed: float = 0.8) -> Report:
    """Scores a model on rows that no split of `source` holds, and probes it for the usual faults of a pipeline.

    Takes a `Trainer`, whose collator and loss are then judged too, or any torch module that maps ids to logits.
    `trained=True` lets the model's behaviour count as evidence; by default it counts once a Trainer's logged loss has
    fallen below the unigram entropy. The model, the trainer and the random state are left as they were.
    """
    source = language_source(source)
    min_gap_closed = check_real("min_gap_closed", min_gap_closed, 0, 1)
    is_trainer = hasattr(trainer_or_model, "compute_loss") and hasattr(trainer_or_model, "data_collator")
    model = trainer_or_model.model if is_trainer else trainer_or_model
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"{brief(trainer_or_model)} cannot be checked: pass a Trainer or a torch module.")
    if isinstance(size := getattr(getattr(model, "config", None), "vocab_size", None), int):
        check_vocabulary(size, source)  # Now, since a missing embedding would fail without saying why.

    predictor = Pipeline(trainer_or_model, source) if is_trainer else Predictor(model)
    with predictor.leaving_no_trace():
        batches = _held_out_batches(source)
        score = Score.of(np.concatenate([row_totals(source, rows, predictor(rows)) for rows in batches]))
        if trained is None:
            trained = isinstance(predictor, Pipeline) and _has_learnt(predictor, source)
        outcomes = list(_probe(predictor, source, score, batches[0], trained))

    findings: dict[str, Finding] = {}
    for finding in (outcome for outcome in outcomes if isinstance(outcome, Finding)):
        findings.setdefault(finding.code, finding)
    return Report(
        tokens=score.tokens,
        loss_nats=score.model,
        floor_nats=score.true,
        unigram_nats=score.unigram,
        gap_closed=score.gap_closed(source),
        min_gap_closed=min_gap_closed,
        findings=list(findings.values()),
        skipped={s.probe: s.reason for s in outcomes if isinstance(s, Skipped) and s.probe not in findings},
    )


def _probe(predictor: Predictor, source: LanguageSource, score: Score, rows: Rows, trained: bool) -> Iterator[Outcome]:
    """Proofs come before signs, since the first finding of each code is the one reported."""
    if not math.isfinite(score.model):
        yield Finding("non-finite", f"The loss from the model's logits is {score.model}.")
        yield Skipped("every other probe", "they need finite logits")
        return

    count = min(max(2, len(rows["input_ids"])), _PERTURBED_ROWS)
    yield from leaks.future(predictor, source, count)
    yield from leaks.likelihood_bound(score)
    yield from leaks.documents(predictor, source, count)
    if source.packed or source.min_seq_len in (None, source.seq_len):
        yield Skipped("padding-scored", "this source has no padding")

    if not isinstance(predictor, Pipeline):
        yield Skipped("loss-misreported", "it needs a Trainer")
    elif not predictor.examples:
        yield Skipped("the collator and the loss", "they need training rows that can be read again, with input_ids")
    else:
        yield from loss.recomputed(predictor, source)
        with predictor.leaving_no_trace(training=True):
            yield from leaks.future(predictor, source, count)
            yield from loss.recomputed(predictor, source)
            yield from loss.logged(predictor)
        if predictor.bypassed_collator:
            yield Skipped("leaks through the collator", "it changes the tokens, so rows went straight to the model")

    if trained:
        yield from signs(predictor, source, rows)
    else:
        yield Skipped(f"the signs of {_SIGN_CODES}", "the model is not known to be trained")


def _held_out_batches(source: LanguageSource) -> list[Rows]:
    """Fewer tokens for a large vocabulary, so that time and memory stay small."""
    size = max(1, min(_BATCH_TOKENS, _BATCH_LOGITS // source.vocab_size) // source.seq_len)
    count = max(2, min(_SCORED_TOKENS, _SCORED_LOGITS // source.vocab_size) // source.seq_len)
    rows = source.held_out(count)
    return [{name: array[start : start + size] for name, array in rows.items()} for start in range(0, count, size)]


def _has_learnt(pipeline: Pipeline, source: LanguageSource) -> bool:
    """Steps alone do not tell: at too low a learning rate, a model keeps the habits of its initial weights."""
    logged = [entry[key] for entry in pipeline.state.log_history for key in ("loss", "train_loss") if key in entry]
    return any(0 < float(value) < unigram_nats(source) for value in logged[-2:])
