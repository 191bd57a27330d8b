"""Proofs about a Trainer's loss: recompute it from logits, and see which targets and which scale it matches.

Two training rows go through the real collator and loss many times, with their tokens renamed at random each time. The
layout never changes, so the reported loss is a fixed linear function of the cross-entropy on the targets that it really
uses, and of no other targets. That holds before any training, and beside label smoothing or an auxiliary loss.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from synthetic_zipf.arrays import IGNORE_INDEX, integer_array
from synthetic_zipf.sampling import Floats
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.pipeline import Pipeline, Row, in_format_of
from synthetic_zipf.training.predictor import Batch, Predictor
from synthetic_zipf.training.report import Finding, Outcome, Skipped
from synthetic_zipf.training.scoring import layout

_TRIALS = 16
_MIN_USABLE_IDS = 8
_ROUNDING = 1e-7
_SCALE_TOLERANCE = 5e-4
_SOURCES = ("labels", "masked labels", "masked input_ids", "input_ids")
_SHIFTS = (1, 0, 2)

Targets = NDArray[np.int64]
Reading = tuple[str, int]
"""One way to get targets out of a batch: which tensor, and shifted how far."""


@dataclass(frozen=True)
class _Trial:
    ids: NDArray[Any]
    padding: NDArray[np.bool_]
    later_starts: NDArray[np.bool_]
    targets: dict[Reading, Targets]

    def lookahead(self, reading: Reading) -> int | None:
        """How far ahead of its position each target stands in the row."""
        targets = self.targets[reading]
        for distance in (1, 0, 2, 3):
            ahead = _shifted(self.ids, distance)
            comparable = (targets != IGNORE_INDEX) & (ahead != IGNORE_INDEX)
            if comparable.any() and (targets == ahead)[comparable].all():
                return distance
        return None

    def scored_among(self, reading: Reading, places: NDArray[np.bool_]) -> int:
        ahead = _shifted(places.astype(np.int64), self.lookahead(reading) or 0) == 1
        return int((ahead & (self.targets[reading] != IGNORE_INDEX)).sum())


def recomputed(pipeline: Pipeline, predictor: Predictor, source: LanguageSource) -> Iterator[Outcome]:
    """Judges the collator and the loss, in the model's present mode."""
    if len(source.vocabulary) < _MIN_USABLE_IDS:
        yield Skipped("loss-misreported", f"it needs at least {_MIN_USABLE_IDS} usable ids")
        return
    pair = _telling_pair(pipeline.rows)
    generator = np.random.default_rng(0)
    reported, losses = [], []
    for _ in range(_TRIALS):
        renaming = generator.permutation(source.vocabulary.ids)
        rows = [_renamed(row, source, renaming) for row in pair]
        batch = pipeline.collate(rows)
        trial = _trial(batch, rows, source)
        with predictor.same_randomness():
            reported.append(pipeline.reported_loss(batch))
        losses.append(_losses(predictor.on_batch(batch), trial))

    y = torch.stack(reported).double().cpu().numpy()
    if not np.isfinite(y).all():
        yield Finding("non-finite", f"The Trainer's loss on training rows is {y[~np.isfinite(y)][0]}.")
        return
    readings = [r for r in trial.targets if all(np.isfinite(one.get(r, np.nan)).all() for one in losses)]
    expected = next((r for r in readings if trial.lookahead(r) == 1), None)
    if expected is None:
        yield Skipped("loss-misreported", "the batches hold no next-token targets")
        return

    # What the collator asks for stands unless other targets explain the reported loss ten times better.
    terms = {r: np.array([one[r] for one in losses]) for r in readings}
    misfit = {r: _misfit(np.column_stack([terms[r], np.ones(_TRIALS)]), y) for r in readings}
    best = min(readings, key=misfit.__getitem__)
    used = best if misfit[best] < misfit[expected] / 10 else expected
    yield from _target_faults(trial, used, pipeline)

    smoothing = pipeline.args.label_smoothing_factor
    tolerance = max(_SCALE_TOLERANCE, 4 * torch.finfo(reported[0].dtype).eps)
    yield from _scale_fault(y, terms[used] @ [1 - smoothing, smoothing], tolerance, pipeline)


def _telling_pair(rows: list[Row]) -> list[Row]:
    """The rows with the most and the least padding, or document boundaries."""

    def structure(row: Row) -> int:
        tokens = np.count_nonzero(np.asarray(row.get("attention_mask", np.ones(len(row["input_ids"])))))
        return int(np.count_nonzero(np.asarray(row.get("position_ids", [])) == 0) - tokens)

    ordered = sorted(rows, key=structure)
    return [ordered[-1], ordered[0]]


def _renamed(row: Row, source: LanguageSource, renaming: NDArray[Any]) -> Row:
    renamed = dict(row)
    for name in row.keys() & {"input_ids", "labels", "shift_labels"}:
        ids = integer_array(row[name], name)
        ranks = source.vocabulary.ranks_of(ids)
        is_pad = ids == source.pad_token_id
        renamed[name] = in_format_of(row[name], np.where((ranks < 0) | is_pad, ids, renaming[ranks]))
    return renamed


def _trial(batch: Batch, rows: list[Row], source: LanguageSource) -> _Trial:
    ids, mask, positions = layout(batch)
    padding = mask == 0
    if source.vocabulary.ranks_of(np.array(source.pad_token_id)) < 0:  # One such id may be an end-of-text token.
        padding[:, 1:] |= (ids[:, 1:] == source.pad_token_id) & (ids[:, :-1] == source.pad_token_id)
    if all(len(row.get("position_ids", [])) == ids.shape[1] for row in rows) and len(rows) == len(ids):
        positions = np.array([np.asarray(row["position_ids"]) for row in rows])
    later_starts = (positions == 0) & ~padding
    later_starts[:, 0] = False

    skipped = padding | later_starts
    tensors = {"masked input_ids": np.where(skipped, IGNORE_INDEX, ids), "input_ids": ids}
    if getattr(batch.get("labels"), "shape", None) == ids.shape:
        labels = integer_array(batch["labels"], "labels")
        tensors |= {"labels": labels, "masked labels": np.where(padding, IGNORE_INDEX, labels)}
    targets = {(name, by): _shifted(tensors[name], by) for name in _SOURCES if name in tensors for by in _SHIFTS}
    return _Trial(ids, padding, later_starts, targets)


def _shifted(values: NDArray[Any], distance: int) -> Targets:
    padded = np.pad(values.astype(np.int64), ((0, 0), (0, distance)), constant_values=IGNORE_INDEX)
    return padded[:, distance:]


def _losses(logits: torch.Tensor, trial: _Trial) -> dict[Reading, tuple[float, float]]:
    """Per reading, the mean cross-entropy and the mean loss on uniform targets, which label smoothing mixes in."""
    log_chances = logits.log_softmax(-1)
    on_uniform = -log_chances.nan_to_num(neginf=0).mean(-1).cpu().double().numpy()
    losses = {}
    for reading, targets in trial.targets.items():
        if (scored := targets != IGNORE_INDEX).any():
            index = torch.from_numpy(np.where(scored, targets, 0)).to(logits.device)
            on_targets = -log_chances.gather(-1, index[..., None])[..., 0].cpu().double().numpy()
            losses[reading] = on_targets[scored].mean(), on_uniform[scored].mean()
    return losses


def _misfit(columns: Floats, y: Floats) -> float:
    """The root mean square error of the best linear fit, and never less than rounding allows."""
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    return max(float(np.sqrt(np.mean(residuals**2))), _ROUNDING * float(np.abs(y).mean()))


def _target_faults(trial: _Trial, used: Reading, pipeline: Pipeline) -> Iterator[Finding]:
    distance = trial.lookahead(used)
    matches = "The reported loss is the cross-entropy of each position's logits on"
    if distance == 0:
        yield Finding("labels-not-shifted", f"{matches} its own input token.")
    elif distance is not None and distance > 1:
        yield Finding("labels-shifted-twice", f"{matches} the token {distance} places ahead.")
    if distance is None:
        return
    origin = (
        f"The labels from the collator {pipeline.collator_name} score" if used[0] == "labels" else "The loss scores"
    )
    if count := trial.scored_among(used, trial.padding):
        yield Finding("padding-scored", f"{origin} {count} padded positions in two training rows.")
    if distance == 1 and (count := trial.scored_among(used, trial.later_starts)):
        yield Finding("documents-leak", f"{origin} {count} document starts from the end of the document before.")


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
    batches = [pipeline.collate(pipeline.rows[i : i + size]) for i in range(0, len(pipeline.rows), size)]
    now = np.mean([pipeline.reported_loss(batch).item() for batch in batches])
    if abs(last - before) < 0.1 * last and now > 0.5 and not 0.6 < last / now < 1.7:
        evidence = f"The logged training loss settled at {last:.3f}, but the loss on training rows is {now:.3f}."
        yield Finding("loss-misreported", evidence, is_proof=False)
