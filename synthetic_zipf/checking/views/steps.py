"""The view of the steps: what happened to each tensor's gradient between the backward pass and the optimizer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
from torch import nn

from synthetic_zipf.checking.model.weights import has_unmarked_shards, sharded_modules
from synthetic_zipf.checking.recording.record import NO_GRADIENT, Checksums, LateEdit, Record, Step
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.sampling.draws import Floats


@dataclass(frozen=True)
class StepsView:
    detailed: tuple[Step, ...]
    """The steps that were kept, in order. There are none if an optimizer stepped but no gradient ever came."""
    count: int
    """Of all steps, kept or not."""
    is_long_run: bool
    has_optimizer: bool
    """Whether an optimizer that holds the model's weights was seen."""
    held_tensors: frozenset[str]
    """The trainable tensors that such an optimizer updated."""
    tensors_with_rate: frozenset[str]
    """Those of them whose learning rate was not always 0."""
    changed_tensors: frozenset[str]
    checksums: tuple[Mapping[str, Checksums], ...]
    """For each process, those of the tensors that all should hold alike."""
    rates: Floats
    """The highest learning rate of each step, or NaN."""
    update_norms: Floats
    """Of the first steps, or NaN."""
    processes_kept_in_step: bool
    """Whether every step is known to have made an update of the very same size in all processes."""
    steps_in_eval_mode: tuple[int, ...]
    late_edits: tuple[LateEdit, ...]
    is_sharded: bool
    foreign_steps: int
    """The steps of optimizers that hold none of the model's weights."""
    logged_loss_ratio: float | None
    """Under `check(trainer)`: the loss that is logged, divided by the loss that is differentiated."""
    expert_prefixes: Callable[[], set[str]]
    """Gives the names of the model's lists of experts, at the cost of one pass."""
    has_dropout: Callable[[], bool]
    """Tells whether the two modes give different logits, at the cost of one pass."""

    @classmethod
    def of(cls, record: Record, model: ModelView, module: nn.Module) -> "StepsView":
        replicas = [{name: sums[name] for name in sums if not sums[name].is_shard} for sums in record.checksums]
        if has_unmarked_shards(module):
            replicas = [{} for _ in replicas]
        known = min((len(figures.update_squares) for figures in record.figures), default=0)
        update_squares = [figures.update_squares[:known] for figures in record.figures] or [np.zeros(0)]
        knows_every_update = known == len(record.rates) and known > 1
        updates_are_alike = bool((np.ptp(update_squares, axis=0) == 0).all())
        return cls(
            detailed=record.steps,
            count=record.step_count,
            is_long_run=model.history.is_long,
            has_optimizer=record.has_optimizer,
            held_tensors=record.held_tensors,
            tensors_with_rate=record.tensors_with_rate,
            changed_tensors=record.changed_tensors,
            checksums=tuple(replicas),
            rates=record.rates,
            update_norms=np.sqrt(np.mean(update_squares, axis=0)),
            processes_kept_in_step=knows_every_update and updates_are_alike,
            steps_in_eval_mode=record.steps_in_eval_mode,
            late_edits=record.late_edits,
            is_sharded=bool(sharded_modules(module)),
            foreign_steps=record.foreign_steps,
            logged_loss_ratio=record.trainer.logged_loss_ratio if record.trainer else None,
            expert_prefixes=model.expert_prefixes,
            has_dropout=model.has_dropout,
        )

    def stale_tensors(self, step: Step) -> list[str]:
        """The tensors that had just been updated, and in which this step's first gradient was added to an old one.

        At the first step, any tensor counts.
        """
        # Beside an optimizer, a change in the weights is no update. An embedding with max_norm makes one, for example.
        is_manual = step.follows_manual_update and not self.has_optimizer
        updated = frozenset(step.tensor_names) if is_manual or step.number == 0 else step.updated_before
        for backward in step.passes:
            was_added_to = backward.norms_after != backward.norms_before
            if was_added_to.any():
                had_gradient = compress(step.tensor_names, was_added_to & (backward.norms_before > 0))
                return [name for name in had_gradient if name in updated]
        return []

    def largest_gradient_norms(self) -> dict[str, float]:
        """For each tensor that is trainable at the end, its largest norm after any backward pass, or `NO_GRADIENT`."""
        largest = dict.fromkeys(self.detailed[-1].tensor_names, NO_GRADIENT)
        for step in self.detailed:
            norms = np.nan_to_num([backward.norms_after for backward in step.passes], nan=np.inf).max(axis=0)
            for name, norm in zip(step.tensor_names, norms.tolist(), strict=True):
                if name in largest:
                    largest[name] = max(largest[name], norm)
        return largest
