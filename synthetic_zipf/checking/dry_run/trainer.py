"""Watches a few of a Trainer's own steps, in a sandbox."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer, TrainerCallback

from synthetic_zipf.checking.calls.tensors import map_tensors
from synthetic_zipf.checking.dry_run.first_epoch import read_first_epoch
from synthetic_zipf.checking.dry_run.sandbox import sandboxed
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.progress import Progress
from synthetic_zipf.checking.recording.record import LeftOut, MicroBatch, Record, TrainerFacts
from synthetic_zipf.checking.recording.recorder import Recorder
from synthetic_zipf.sources.language import LanguageSource

_STEPS = 3
_MAX_ATTEMPTS = 20
"""A gradient scaler skips steps until its scale has come down, which takes at most 16."""

_HARMLESS_PACKAGES = ("transformers", "synthetic_zipf")
"""Their callbacks log, save and stop. They change no gradient, weight or row."""
_SET_UP_EVENTS = ("on_train_begin", "on_epoch_begin")


def record_trainer(trainer: Any, source: LanguageSource, dataset: Any) -> Record:
    """The record of a few steps on `dataset`. In a distributed run, each process records them by itself."""
    facts = TrainerFacts(logged_losses=_logged_losses(trainer), left_out=_left_out(trainer))
    if reason := _why_no_steps(trainer, dataset):
        return Record(trainer=facts, why_no_steps=f"{reason}, so watch the training")
    try:
        return _record_steps(trainer, source, dataset, facts)
    except Exception as error:
        if not facts.left_out:
            raise
        # That code may set something up that the steps need.
        names = " or ".join(code.name for code in facts.left_out)
        reason = f"the steps raised {type(error).__name__}, and check does not run {names}"
        return Record(trainer=facts, why_no_steps=f"{reason}, so watch the training")


def _record_steps(trainer: Any, source: LanguageSource, dataset: Any, facts: TrainerFacts) -> Record:
    facts = replace(
        facts,
        collator=getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__),
        dataset_rows=len(dataset) if hasattr(dataset, "__len__") else None,
        other_processes=trainer.accelerator.num_processes - 1,
    )
    with Progress("Training a few steps", _STEPS) as progress, sandboxed(trainer):
        trainer.train_dataset = copy.deepcopy(dataset) if _is_datasets_stream(dataset) else dataset
        record, logged_loss_ratio = _train(trainer, source, progress)
        epoch = read_first_epoch(trainer.get_train_dataloader(), source, trainer.args.gradient_accumulation_steps)
        evaluation = _evaluate(trainer, source, epoch.first_batch)
    facts = replace(
        facts,
        logged_loss_ratio=logged_loss_ratio,
        evaluation=evaluation,
        draws_each_index_once=epoch.draws_each_index_once,
    )
    return replace(record, trainer=facts, seen_rows=(epoch.seen_rows,) if epoch.seen_rows else record.seen_rows)


def _train(trainer: Any, source: LanguageSource, progress: Progress) -> tuple[Record, float | None]:
    """The record, and the loss that the Trainer would log divided by the loss that it differentiates.

    That ratio is None if the Trainer's steps do not call `accelerator.backward`.
    """
    logged: list[float] = []
    differentiated: list[float] = []
    training_step, backward = trainer.training_step, trainer.accelerator.backward

    def noting_training_step(*args: Any, **kwargs: Any) -> Any:
        if len(logged) == _MAX_ATTEMPTS * trainer.args.gradient_accumulation_steps:
            raise _EnoughSteps  # Every step was skipped, or the Trainer's own loop calls no callbacks.
        loss = training_step(*args, **kwargs)
        logged.append(loss.item())
        progress.refresh()
        return loss

    def noting_backward(loss: Tensor, **options: Any) -> None:
        differentiated.append(loss.item() / trainer.accelerator.gradient_accumulation_steps)
        backward(loss, **options)

    trainer.training_step, trainer.accelerator.backward = noting_training_step, noting_backward
    # The run keeps its length, on which a schedule may depend, unless it is too short.
    if trainer.args.max_steps > 0:
        trainer.args.max_steps = max(trainer.args.max_steps, _STEPS)
    trainer.args.num_train_epochs = max(trainer.args.num_train_epochs, _STEPS)
    trainer.add_callback(_StopAfterSteps(trainer.accelerator, progress.advance))
    with Recorder(trainer.model, source) as recorder, suppress(_EnoughSteps):
        Trainer.train(trainer)  # Not a subclass's train(), which may save over the user's files.
    return recorder.record(), sum(logged) / sum(differentiated) if sum(differentiated) else None


class _EnoughSteps(Exception):
    """Ends the run at once, so that nothing runs which would follow training, such as saving the model."""


class _StopAfterSteps(TrainerCallback):
    def __init__(self, accelerator: Any, after_step: Callable[[], None]) -> None:
        self._accelerator, self._after_step = accelerator, after_step
        self._steps = 0

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if not self._accelerator.optimizer_step_was_skipped:
            self._steps += 1
            self._after_step()
        if self._steps == _STEPS:
            raise _EnoughSteps


def _evaluate(trainer: Any, source: LanguageSource, batch: Any) -> MicroBatch | None:
    """Records the loss of one batch as evaluation computes it, which may differ from the loss in training."""
    batch = map_tensors(batch, lambda _, tensor: tensor.to(trainer.args.device))
    # Some losses have no gradient in evaluation mode.
    with Recorder(trainer.model, source) as recorder, suppress(*MODEL_ERRORS):
        trainer.compute_loss(trainer.model.eval(), batch).mean().backward()
    return next(iter(recorder.record().batches), None)


def _why_no_steps(trainer: Any, dataset: Any) -> str | None:
    if trainer.is_deepspeed_enabled or (trainer.is_fsdp_enabled and not sharded_modules(trainer.model)):
        return "training would shard this model, which could not be undone"
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    reads_a_copy = _is_datasets_stream(dataset) or trainer.args.dataloader_num_workers > 0
    if is_stream and not reads_a_copy:
        return "reading this training set might use it up"
    return None


def _is_datasets_stream(dataset: Any) -> bool:
    """Such a stream can be copied, and remembers how far it was read."""
    return hasattr(dataset, "state_dict") and hasattr(dataset, "take")


def _logged_losses(trainer: Any) -> tuple[tuple[int, float], ...]:
    """A run that is shorter than `logging_steps` logs only its mean."""
    for key in ("loss", "train_loss"):
        if losses := [(entry["step"], float(entry[key])) for entry in trainer.state.log_history if key in entry]:
            return tuple(losses)
    return ()


def _left_out(trainer: Any) -> tuple[LeftOut, ...]:
    found = []
    for kind in map(type, trainer.callback_handler.callbacks):
        if kind.__module__.partition(".")[0] not in _HARMLESS_PACKAGES:
            sets_up = any(getattr(kind, event, None) is not getattr(TrainerCallback, event) for event in _SET_UP_EVENTS)
            found.append(LeftOut(kind.__name__, runs_before_steps=sets_up))
    if getattr(trainer.train, "__func__", None) is not Trainer.train:
        found.append(LeftOut("the Trainer's own train()", runs_before_steps=True, replaces_training=True))
    return tuple(found)
