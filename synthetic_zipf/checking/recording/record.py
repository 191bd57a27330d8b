"""What is kept of a run. It is plain data, so processes can exchange it. Nothing edits it later."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.rows.ledger import SeenRows
from synthetic_zipf.sampling.draws import Floats

NO_GRADIENT = -1.0
"""Stands in an array of gradient norms for a tensor whose `.grad` is None."""
MAX_LOGGED_STEPS = 1 << 18
"""For this many steps, a run's learning rates and modes are kept.

Its figures are kept for fewer, the ledger's `TABULATED_STEPS`. `StepLog` keeps only a sample of steps in detail.
"""


@dataclass(frozen=True, eq=False)
class MicroBatch:
    """A call of the model that got a gradient."""

    call: Call
    readings: tuple[LossReading, ...]
    """One for each result that might be logits and got a gradient, in the order of the results."""
    result_gradients: Mapping[str, Tensor]
    """The gradients at its small results, such as a loss that the model computed."""


@dataclass(frozen=True)
class BackwardPass:
    batches: tuple[MicroBatch, ...]
    norms_before: Floats
    """The norm of each trainable tensor's gradient, in the order of `Step.tensor_names`.

    Under a gradient scaler, these and `norms_after` are still multiplied by `Update.loss_scale`.
    """
    norms_after: Floats


@dataclass(frozen=True)
class Update:
    """The gradients as an optimizer got them: unscaled, and clipped if the loop clips."""

    norms: Floats
    gradient_edits: int
    """The most times that any gradient was changed or replaced after the last backward pass, as by clipping."""
    loss_scale: float
    """That of a gradient scaler, or 1."""


@dataclass(frozen=True)
class Step:
    """The backward passes between one update of the weights and the next."""

    number: int
    tensor_names: tuple[str, ...]
    """Of the trainable tensors."""
    updated_before: frozenset[str]
    """The tensors that an optimizer updated just before this step."""
    follows_manual_update: bool
    """Whether the step before ended because the weights changed, and not because an optimizer stepped."""
    passes: tuple[BackwardPass, ...]
    update: Update | None = None
    """None if no optimizer stepped, or if the step had too many passes to keep."""
    calls: int = 0
    """How many calls it made with gradients on, whether or not they got one."""

    @property
    def batches(self) -> list[MicroBatch]:
        return [batch for backward in self.passes for batch in backward.batches]


class LateEdit(NamedTuple):
    """What became of some gradients between the optimizer's step and the next call of the model."""

    step: int
    factor: float
    """Their norm then, over their norm just after the step."""
    edits: int
    """The most times that any of them was changed in place."""


@dataclass(frozen=True)
class StepFigures:
    """One process's figures for each of the first steps. NaN stands for one that could not be measured.

    The mean of a sum of squares over the processes is that of the whole model, whether it is replicated or sharded.
    """

    weight_squares: Floats
    gradient_squares: Floats
    gradient_sums: Floats
    """Of the absolute values."""
    update_squares: Floats
    loss_sums: Floats
    """Of the cross-entropy of the logits, over `loss_tokens` tokens."""
    loss_tokens: Floats
    returned_losses: Floats
    """Where no logits are seen: the sum of the losses that the model returns, as the loop weighted them."""
    rounding: float
    """The epsilon of the coarsest arithmetic in the first step."""


class Checksums(NamedTuple):
    """Of one tensor, at the first gradient and at the end."""

    first: int
    last: int
    is_shard: bool


class OptimizerStart(NamedTuple):
    """An optimizer took its first step, or its first since `load_state_dict`."""

    step: int
    same_weights_at: int | None
    """The latest earlier step that began with the same weights as this one, if there is any."""
    has_history: bool
    """Whether its state shows that it had already taken steps."""


class LeftOut(NamedTuple):
    """Code of the user's that `check` did not run: a callback, or the Trainer's own `train`."""

    name: str
    runs_before_steps: bool
    """Such code can set up the collator or the loss."""
    replaces_training: bool = False


@dataclass(frozen=True)
class TrainerFacts:
    """What `check` learns from a Trainer besides its steps."""

    logged_losses: tuple[tuple[int, float], ...] = ()
    """The step and training loss of each entry in its log, from before the check."""
    collator: str = ""
    dataset_rows: int | None = None
    draws_each_index_once: bool = False
    """Whether its sampler gave no index twice, in the part of the first epoch that was read."""
    other_processes: int = 0
    """How many more processes it trains with. The check saw none of their rows."""
    logged_loss_ratio: float | None = None
    """The loss that it logs, divided by the loss that it differentiates."""
    evaluation: MicroBatch | None = None
    """One batch through its `compute_loss` in evaluation mode."""
    left_out: tuple[LeftOut, ...] = ()


@dataclass(frozen=True)
class Record:
    steps: tuple[Step, ...] = ()
    """The first few steps and some later ones, in order. With several processes, each has its own `Step`."""
    step_count: int = 0
    held_tensors: frozenset[str] = frozenset()
    """The trainable tensors that are in an optimizer which stepped."""
    tensors_with_rate: frozenset[str] = frozenset()
    """Those of them whose learning rate was not always 0."""
    checksums: tuple[Mapping[str, Checksums], ...] = ()
    """For each process, those of its trainable tensors."""
    rates: Floats = field(default_factory=lambda: np.zeros(0))
    """The highest learning rate of each step, or NaN."""
    steps_in_eval_mode: tuple[int, ...] = ()
    """The steps in which every call that got a gradient was made in evaluation mode."""
    late_edits: tuple[LateEdit, ...] = ()
    figures: tuple[StepFigures, ...] = ()
    """One for each process."""
    has_optimizer: bool = False
    """Whether an optimizer that holds any of the model's weights was seen."""
    optimizer_starts: tuple[OptimizerStart, ...] = ()
    seen_rows: tuple[SeenRows, ...] = ()
    """One for each process."""
    evaluated_rows: tuple[SeenRows, ...] = ()
    """The same for the calls without gradients in evaluation mode, of the processes that made any."""
    foreign_steps: int = 0
    """The steps of optimizers that hold none of the model's weights."""
    has_unseen_gradients: bool = False
    """Whether the first optimizer step found gradients, though no hook had seen a call get one."""
    error: str = ""
    """The traceback, if recording failed."""
    why_no_steps: str = "no gradient reached the model while it was watched"
    trainer: TrainerFacts | None = None
    """Only `check(trainer)` gives these."""

    @property
    def changed_tensors(self) -> frozenset[str]:
        return frozenset(name for sums in self.checksums for name, (first, last, _) in sums.items() if first != last)

    @property
    def batches(self) -> list[MicroBatch]:
        return [batch for step in self.steps for batch in step.batches]
