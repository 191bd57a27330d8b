"""The view of the rows: which documents got a gradient, and at which steps."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from torch import nn

from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.model.weights import is_tensor_parallel
from synthetic_zipf.checking.recording.record import OptimizerStart, Record, TrainerFacts
from synthetic_zipf.checking.rows.ledger import SeenRows
from synthetic_zipf.checking.rows.repeats import Repeats
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource


def rows_of_processes(record: Record, model: nn.Module) -> tuple[SeenRows, ...]:
    """Under tensor parallelism, processes are meant to share their rows. Then the first stands for all."""
    return record.seen_rows[:1] if is_tensor_parallel(model) else record.seen_rows


@dataclass(frozen=True)
class RowsView:
    by_process: tuple[SeenRows, ...]
    evaluated: tuple[SeenRows, ...]
    """What the model got in evaluation mode and without gradients, in each process that evaluated."""
    optimizer_starts: tuple[OptimizerStart, ...]
    follows_unseen_steps: bool
    """Whether the optimizer had taken steps before the watch began."""
    epoch_rows: int
    """The length of a Trainer's dataset, or else of the source's train split."""
    is_epoch_known: bool
    """False where the loop might train on a subset of the split."""
    draws_each_index_once: bool
    """Whether the rows are from one epoch in which the sampler gave no index twice."""
    unseen_processes: int

    @classmethod
    def of(cls, record: Record, source: LanguageSource, model: nn.Module) -> "RowsView":
        trainer = record.trainer or TrainerFacts()
        began_earlier = bool(record.optimizer_starts) and record.optimizer_starts[0].has_history
        return cls(
            by_process=rows_of_processes(record, model),
            evaluated=record.evaluated_rows,
            optimizer_starts=record.optimizer_starts,
            # check reads a Trainer's first epoch, however far it has trained.
            follows_unseen_steps=began_earlier and not record.trainer,
            epoch_rows=trainer.dataset_rows or source.num_samples,
            is_epoch_known=bool(trainer.dataset_rows),
            draws_each_index_once=trainer.draws_each_index_once,
            unseen_processes=trainer.other_processes,
        )

    @property
    def hashed_share(self) -> float:
        """The share of the documents that `repeats` covers. The others are so short that they agree by chance."""
        return fmean(rows.hashed_share for rows in self.by_process)

    def repeats(self, *, first_process_only: bool = False) -> Repeats:
        """Without the steps that a resume undid, whose rows may rightly come again."""
        processes = self.by_process[:1] if first_process_only else self.by_process
        hashes = np.concatenate([rows.hashes for rows in processes])
        steps = np.concatenate([rows.steps for rows in processes])
        counts = ~self._is_undone(steps)
        return Repeats.of(hashes[counts], steps[counts])

    def _is_undone(self, steps: Ids) -> Mask:
        """A resume that goes back to the weights of an earlier step undoes the steps since."""
        is_undone = np.zeros(len(steps), np.bool_)
        for start in self.optimizer_starts:
            if start.same_weights_at is not None:
                is_undone |= (start.same_weights_at <= steps) & (steps < start.step)
        return is_undone
