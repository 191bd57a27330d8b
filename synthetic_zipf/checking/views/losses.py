"""The view of the losses: each position's target and weight, in the recorded batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
from torch import nn

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import ahead, holds_ahead
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.model.weights import sharded_modules
from synthetic_zipf.checking.recording.record import MicroBatch, Record, Step, TrainerFacts, Update
from synthetic_zipf.checking.rows.layout_finder import LayoutFinder
from synthetic_zipf.checking.views.accumulation import counted_batches, norm_after_backward, total_norm, wasted_batches
from synthetic_zipf.checking.views.loss_reader import LossReader, live_reading
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.documents.conversations import Conversations
from synthetic_zipf.sources.language import LanguageSource

_MAX_REPLAYS = 12
"""Once this many batches have needed a replay, the losses of later steps are not read."""
TARGET_DISTANCES = range(-1, 4)
"""How many places ahead of its position a target is looked for."""


@dataclass(frozen=True)
class BatchLoss:
    """The cross-entropy of one micro-batch."""

    reading: LossReading
    layout: Layout

    def comparable(self, distance: int) -> Mask:
        """The scored positions at which both the next token and the one `distance` places ahead are real."""
        real = self.layout.real
        return self.reading.scored & real & holds_ahead(real, distance) & holds_ahead(real, 1)

    def hits(self, distance: int) -> Mask:
        """The comparable positions whose target is the token `distance` places ahead."""
        hits: Mask = self.comparable(distance) & (self.reading.targets == ahead(self.layout.ids, distance))
        return hits


@dataclass(frozen=True)
class StepLoss:
    """One optimizer step in which every loss that reached the optimizer was read, and weights its tokens evenly."""

    by_process: list[list[BatchLoss]]
    """The micro-batches that reached the optimizer."""
    micro_batches: int
    """How many a process ran. One that it ran again counts once."""
    wasted_batches: int
    """How many of those had their gradient cleared."""
    idle_calls: int
    """How many more calls it made with gradients on, which had no backward pass."""
    update: Update
    gradient_factor: float
    """What the loop multiplied the gradient by after the last backward pass. Unscaling does not count."""

    @property
    def batches(self) -> list[BatchLoss]:
        return [loss for losses in self.by_process for loss in losses]

    @property
    def tokens(self) -> int:
        """Those that are scored."""
        return sum(loss.reading.tokens for loss in self.batches)

    @property
    def documents(self) -> int:
        return sum(int(loss.layout.starts.sum()) for loss in self.batches)

    @property
    def total_weight(self) -> float:
        """The sum of the tokens' weights, averaged over the processes as DDP averages gradients. A mean gives 1."""
        total = sum(loss.reading.total_weight for loss in self.batches)
        return total / len(self.by_process) / self.update.loss_scale

    @property
    def total_error(self) -> float:
        """The relative error of `total_weight`."""
        return max(weight_error(loss.reading) for loss in self.batches)


def weight_error(reading: LossReading) -> float:
    """How far from 1 the total weight of an honest mean may be read."""
    return tolerances.WEIGHT_NOISE + reading.total_error + reading.weight_spread


@dataclass(frozen=True)
class LossView:
    source: LanguageSource
    batches: list[BatchLoss]
    """The recorded micro-batches whose loss is a cross-entropy. There is at least one."""
    steps: list[StepLoss]
    is_sharded: bool
    transformers_loss_type: str | None
    """The model's `loss_type`. It is "" if that is unset, and None if the model is not from transformers."""

    # Only `check(trainer)` gives these.
    evaluation: BatchLoss | None
    logged_loss_ratio: float | None
    """The loss that the Trainer logs, divided by the loss that it differentiates."""
    collator: str

    @classmethod
    def of(
        cls, record: Record, source: LanguageSource, model: nn.Module, reader: LossReader, layouts: LayoutFinder
    ) -> "LossView":
        @cache
        def loss_of(batch: MicroBatch, training: bool = True) -> BatchLoss | None:
            read = reader.read(batch, training=training)
            return None if read is None else BatchLoss(read.reading, layouts.of(read.call))

        is_sharded = bool(sharded_modules(model))
        steps = _steps_to_read(record)
        batches = [batch for of_processes in steps for step in of_processes for batch in step.batches]
        step_losses = [_step_loss(of_processes, loss_of, is_sharded) for of_processes in steps]
        trainer = record.trainer or TrainerFacts()
        return cls(
            source=source,
            batches=list(filter(None, map(loss_of, batches))),
            steps=list(filter(None, step_losses)),
            is_sharded=is_sharded,
            transformers_loss_type=str(model.loss_type or "") if hasattr(model, "loss_type") else None,
            evaluation=None if trainer.evaluation is None else loss_of(trainer.evaluation, training=False),
            logged_loss_ratio=trainer.logged_loss_ratio,
            collator=trainer.collator,
        )

    def conversations(self) -> list[tuple[BatchLoss, Conversations]]:
        """Each batch that holds conversations, and where they lie. Only those of a `chat` source do."""
        if not isinstance(self.source, ChatDocuments):
            return []
        return [(loss, found) for loss in self.batches if len(found := self.source.conversations(loss.layout.ids))]

    def scores_token_at(self, distance: int) -> bool:
        """Whether whole rows are scored on the token `distance` places ahead, in place of the next one.

        `distance` must be one of `TARGET_DISTANCES`.
        """
        wrong_targets = 0
        for loss in self.batches:
            misses = {other: (loss.comparable(other) & ~loss.hits(other)).sum(axis=1) for other in TARGET_DISTANCES}
            own_misses = misses.pop(distance)
            fits_row = own_misses <= (1 - tolerances.NEARLY_ALL) * loss.comparable(distance).sum(axis=1)
            # Where tokens repeat, several distances fit. Then the row shows nothing.
            fits_best = own_misses < np.min(list(misses.values()), axis=0)
            wrong_targets += int((loss.hits(distance) & ~loss.hits(1))[fits_row & fits_best].sum())
        return wrong_targets >= tolerances.MIN_TOKENS


def _steps_to_read(record: Record) -> list[list[Step]]:
    """For each step that we can afford to read, its record from every process."""
    chosen, replays = [], 0
    for _, group in groupby(record.steps, lambda step: step.number):
        if replays >= _MAX_REPLAYS:
            break
        chosen.append(of_processes := list(group))
        replays += sum(live_reading(batch) is None for step in of_processes for batch in step.batches)
    return chosen


def _step_loss(
    of_processes: list[Step], loss_of: Callable[[MicroBatch], BatchLoss | None], is_sharded: bool
) -> StepLoss | None:
    by_process = []
    for step in of_processes:
        counted = counted_batches(step, is_sharded=is_sharded)
        losses = [loss for loss in map(loss_of, counted) if loss and loss.reading.has_even_weights]
        if step.update is None or not losses or len(losses) < len(counted):
            return None
        by_process.append(losses)
    first = of_processes[0]
    assert first.update is not None
    after_backward = norm_after_backward(first, first.update.loss_scale)
    gradient_factor = total_norm(first.update.norms) / after_backward if after_backward else 0.0
    distinct = len({batch.call.ids.tobytes() for batch in first.batches})
    idle_calls = max(0, first.calls - len(first.batches))
    return StepLoss(by_process, distinct, len(wasted_batches(first)), idle_calls, first.update, gradient_factor)
