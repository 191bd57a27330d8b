"""Proofs about a Trainer's loss: recompute it from logits, and see which targets and which scale it matches.

Two training rows go through the real collator and loss many times, with their tokens renamed at random each time. The
layout never changes, so the reported loss is a fixed linear function of the cross-entropy on the targets that it really
uses, and of no other targets. That holds before any training, and beside label smoothing or an auxiliary loss.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from synthetic_zipf.checking.predictor import LABEL_NAMES
from synthetic_zipf.checking.report import Finding, Outcome, Skipped
from synthetic_zipf.checking.targets import Targets, possible_targets
from synthetic_zipf.checking.training_rows import Row, in_format_of
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.pipeline import Pipeline

_TRIALS = 24
_MIN_USABLE_IDS = 8
_ROUNDING = 1e-7
_SCALE_TOLERANCE = 5e-4
_DECISIVE = 10
"""One explanation of the reported loss beats another only by fitting it this many times better."""

_PROBE = "the recomputed loss"


def recomputed(pipeline: Pipeline, source: LanguageSource) -> Iterator[Outcome]:
    """Judges the collator and the loss, in the model's present mode."""
    if len(source.vocabulary) < _MIN_USABLE_IDS:
        yield Skipped(_PROBE, f"it needs at least {_MIN_USABLE_IDS} usable ids")
        return
    reported, losses = _trials(pipeline, source)
    y = reported.double().cpu().numpy()
    if not np.isfinite(y).all():
        yield Finding("non-finite", f"The Trainer's loss on training rows is {y[~np.isfinite(y)][0]}.")
        return
    expected = next((targets for targets in losses if targets.lookahead == 1), None)
    if expected is None:
        yield Skipped(_PROBE, "the batches hold no next-token targets")
        return

    misfit = {
        t: _misfit(np.column_stack([terms.reshape(_TRIALS, -1), np.ones(_TRIALS)]), y) for t, terms in losses.items()
    }
    best = min(misfit, key=misfit.__getitem__)
    used = best if misfit[best] * _DECISIVE < misfit[expected] else expected
    smoothing = pipeline.args.label_smoothing_factor
    means = {t: terms.sum(axis=1) @ [1 - smoothing, smoothing] / (t.ids >= 0).sum() for t, terms in losses.items()}
    distance = {t: np.abs(mean - y).max() + _ROUNDING * np.abs(y).mean() for t, mean in means.items()}

    def beats_every_right_choice(errors: dict[Targets, Any], factor: float) -> bool:
        return all(errors[used] * factor < error for targets, error in errors.items() if targets.are_right)

    # A loss of the user's own may skip what the labels leave in, so there the labels alone prove nothing.
    if (
        pipeline.has_stock_loss
        or beats_every_right_choice(misfit, _DECISIVE)
        or beats_every_right_choice(distance, 1000)
    ):
        yield from _target_faults(used, pipeline)
    if misfit[used] * 3 > y.std() and not pipeline.model.training:
        yield Skipped(_PROBE, "the Trainer's loss does not follow the cross-entropy on any usual targets")
    yield from _scale_fault(y, means[used], max(_SCALE_TOLERANCE, 4 * torch.finfo(reported.dtype).eps), pipeline)


def _trials(pipeline: Pipeline, source: LanguageSource) -> tuple[torch.Tensor, dict[Targets, Floats]]:
    """Each trial's reported loss, and for each choice of targets the `_row_losses` of each trial."""
    pair = _telling_pair(pipeline.examples)
    generator = np.random.default_rng(0)
    reported, losses = [], []
    for _ in range(_TRIALS):
        renaming = generator.permutation(source.vocabulary.ids)
        rows = [_renamed(row, source, renaming) for row in pair]
        batch = pipeline.collate(rows)
        reported.append(pipeline.reported_loss(batch))
        choices = possible_targets(batch, rows, source)
        losses.append(dict(zip(choices, _row_losses(pipeline.on_batch(batch), list(choices.values())), strict=True)))
    complete = {key: np.array([one[key] for one in losses]) for key in choices if all(key in one for one in losses)}
    return torch.stack(reported), {choices[key]: terms for key, terms in complete.items() if np.isfinite(terms).all()}


def _telling_pair(rows: list[Row]) -> list[Row]:
    """The rows with the most and the least padding, or document boundaries."""

    def structure(row: Row) -> int:
        tokens = np.count_nonzero(np.asarray(row.get("attention_mask", np.ones(len(row["input_ids"])))))
        return int(np.count_nonzero(np.asarray(row.get("position_ids", [])) == 0) - tokens)

    ordered = sorted(rows, key=structure)
    return [ordered[-1], ordered[0]]


def _renamed(row: Row, source: LanguageSource, renaming: NDArray[Any]) -> Row:
    renamed = dict(row)
    for name in row.keys() & {"input_ids", "shift_labels", *LABEL_NAMES}:
        ids = integer_array(row[name], name)
        ranks = source.vocabulary.ranks_of(ids)
        is_pad = ids == source.pad_token_id
        renamed[name] = in_format_of(row[name], np.where((ranks < 0) | is_pad, ids, renaming[ranks]))
    return renamed


def _row_losses(logits: torch.Tensor, choices: list[Targets]) -> Iterator[Floats]:
    """Per row, the summed cross-entropy, and the summed loss on uniform targets, which label smoothing mixes in."""
    log_chances = logits.log_softmax(-1)
    on_uniform = -log_chances.nan_to_num(neginf=0).mean(-1).cpu().double().numpy()
    for targets in choices:
        index = torch.from_numpy(targets.ids.clip(0)).to(logits.device)
        on_targets = -log_chances.gather(-1, index[..., None])[..., 0].cpu().double().numpy()
        yield np.where(targets.ids[..., None] >= 0, np.stack([on_targets, on_uniform], axis=-1), 0).sum(axis=1)


def _misfit(columns: Floats, y: Floats) -> float:
    """The root mean square error of the best linear fit, and never less than rounding allows."""
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    return max(float(np.sqrt(np.mean(residuals**2))), _ROUNDING * float(np.abs(y).mean()))


def _target_faults(used: Targets, pipeline: Pipeline) -> Iterator[Finding]:
    matches = "The reported loss is the cross-entropy of each position's logits on"
    if used.lookahead < 1:
        yield Finding("labels-not-shifted", f"{matches} {'the token before' if used.lookahead else 'its own input'}.")
    elif used.lookahead > 1:
        yield Finding("labels-shifted-twice", f"{matches} the token {used.lookahead} places ahead.")
    origin = f"With the labels from the collator {pipeline.collator_name}, the loss" if used.from_labels else "The loss"
    if used.padded_positions:
        yield Finding("padding-scored", f"{origin} scores {used.padded_positions} padded positions in two rows.")
    if used.document_starts:
        yield Finding("documents-leak", f"{origin} predicts {used.document_starts} documents from the ones before.")


def _scale_fault(reported: Floats, true: Floats, tolerance: float, pipeline: Pipeline) -> Iterator[Finding]:
    """A wrong divisor multiplies the loss, where an auxiliary loss adds to it."""
    scale = float(reported @ true / (true @ true))
    if abs(scale - 1) > tolerance and _misfit(true[:, None], reported) < np.std(reported - true) / 5:
        mode = "training" if pipeline.model.training else "evaluation"
        evidence = f"In {mode}, the Trainer reports {scale:.4f} times the loss recomputed from the logits."
        if scale < 1 and getattr(pipeline.model, "loss_type", "") is None:
            cure = (
                'Set model.loss_type = "ForCausalLM" before building the Trainer. '
                "Without it, the Trainer counts each row's first token, which is never scored."
            )
            yield Finding("loss-misreported", evidence, cure=cure)
        else:
            yield Finding("loss-misreported", evidence)


def logged(pipeline: Pipeline) -> Iterator[Outcome]:
    """A sign, in training mode: a settled training loss should be what the Trainer computes on training rows now."""
    logs = [entry for entry in pipeline.state.log_history if "loss" in entry]
    if len(logs) < 4 or logs[-1]["step"] < 0.9 * pipeline.state.global_step or pipeline.args.load_best_model_at_end:
        return
    before, last = (float(entry["loss"]) for entry in logs[-2:])
    size = pipeline.args.per_device_train_batch_size
    batches = [pipeline.collate(pipeline.examples[i : i + size]) for i in range(0, len(pipeline.examples), size)]
    now = np.mean([pipeline.reported_loss(batch).item() for batch in batches])
    if abs(last - before) < 0.1 * last and now > 0.5 and not 0.6 < last / now < 1.7:
        evidence = f"The logged training loss settled at {last:.3f}, but the loss on training rows is {now:.3f}."
        yield Finding("loss-misreported", evidence, is_proof=False)
