"""Watches a few of a Trainer's own steps, in a sandbox."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from synthetic_zipf.checking.calls.tensors import map_tensors
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.progress import Progress
from synthetic_zipf.checking.recording.record import MicroBatch, Record, TrainerFacts
from synthetic_zipf.checking.recording.recorder import Recorder
from synthetic_zipf.checking.trial.first_epoch import read_first_epoch
from synthetic_zipf.checking.trial.sandbox import sandboxed
from synthetic_zipf.sources.language import LanguageSource

_STEPS = 3
_MAX_ATTEMPTS = 20
"""A gradient scaler skips steps until its scale has come down, which takes at most 16."""

_HARMLESS_PACKAGES = ("transformers", "synthetic_zipf")
"""Their callbacks log, save and stop. They change no gradient, weight or row."""


def record_trainer(trainer: Any, source: LanguageSource, dataset: Any) -> Record:
    """The record of a few steps on `dataset`. In a distributed run, each process records them by itself."""
    facts = TrainerFacts(logged_losses=_logged_losses(trainer))
    if reason := _why_no_steps(trainer, dataset):
        return Record(trainer=facts, why_no_steps=f"{reason}, so watch the training")
    facts = replace(
        facts,
        collator=getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__),
        dataset_rows=len(dataset) if hasattr(dataset, "__len__") else None,
        other_processes=trainer.accelerator.num_processes - 1,
        callbacks_left_out=_users_callbacks(trainer),
        has_own_train_method=getattr(trainer.train, "__func__", None) is not Trainer.train,
    )
    with Progress("Training a few steps", _STEPS) as progress, sandboxed(trainer):
        trainer.train_dataset = copy.deepcopy(dataset) if _is_datasets_stream(dataset) else dataset
        record, logged_share = _train(trainer, source, progress)
        epoch = read_first_epoch(trainer.get_train_dataloader(), source, trainer.args.gradient_accumulation_steps)
        evaluation = _evaluate(trainer, source, epoch.first_batch)
    facts = replace(
        facts, logged_share=logged_share, evaluation=evaluation, draws_each_index_once=epoch.draws_each_index_once
    )
    return replace(record, trainer=facts, seen_rows=(epoch.seen_rows,) if epoch.seen_rows else record.seen_rows)


def _train(trainer: Any, source: LanguageSource, progress: Progress) -> tuple[Record, float]:
    """The record, and the loss that the Trainer would log divided by the loss that it differentiates."""
    logged: list[float] = []
    differentiated: list[float] = []
    training_step, backward = trainer.training_step, trainer.accelerator.backward

    def noting_training_step(*args: Any, **kwargs: Any) -> Any:
        loss = training_step(*args, **kwargs)
        logged.append(loss.item())
        progress.refresh()
        return loss

    def noting_backward(loss: Tensor, **options: Any) -> None:
        differentiated.append(loss.item() / trainer.accelerator.gradient_accumulation_steps)
        backward(loss, **options)

    trainer.training_step, trainer.accelerator.backward = noting_training_step, noting_backward
    trainer.args.max_steps = _MAX_ATTEMPTS
    trainer.add_callback(_StopAfterSteps(trainer.accelerator, progress.advance))
    with Recorder(trainer.model, source) as recorder:
        Trainer.train(trainer)  # Not a subclass's train(), which may save over the user's files.
    return recorder.record(), sum(logged) / sum(differentiated) if sum(differentiated) else 1.0


class _StopAfterSteps(TrainerCallback):
    def __init__(self, accelerator: Any, after_step: Callable[[], None]) -> None:
        self._accelerator, self._after_step = accelerator, after_step
        self._steps = 0

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if not self._accelerator.optimizer_step_was_skipped:
            self._steps += 1
            self._after_step()
        control.should_training_stop = self._steps >= _STEPS or state.global_step >= _MAX_ATTEMPTS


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


def _users_callbacks(trainer: Any) -> tuple[str, ...]:
    kinds = map(type, trainer.callback_handler.callbacks)
    return tuple(kind.__name__ for kind in kinds if kind.__module__.partition(".")[0] not in _HARMLESS_PACKAGES)
