"""Keeps a few figures for each of a run's first steps: its norms and its loss."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from synthetic_zipf.checking.calls.tensors import floats
from synthetic_zipf.checking.loss.totals import loss_totals
from synthetic_zipf.checking.model.precision import FLOAT32_ROUNDING, coarsest_rounding
from synthetic_zipf.checking.model.weights import device_of, has_unmarked_shards
from synthetic_zipf.checking.recording.norms import Squares
from synthetic_zipf.checking.recording.record import StepFigures
from synthetic_zipf.checking.recording.trainable import TrainableTensors
from synthetic_zipf.checking.rows.ledger import TABULATED_STEPS
from synthetic_zipf.checking.torch_internals import pending_loss_scale, running_loss_scale
from synthetic_zipf.sampling.draws import Floats

# Reading a loss takes several passes over the logits. So with more ids than this, it is read only at some steps.
_CHEAP_VOCABULARY = 128
_MAX_LOSS_INTERVAL = 8


@dataclass(slots=True)
class _Figures:
    """Of one step. The tensors are still on their device."""

    weights: Tensor | None = None
    gradients: Tensor | None = None
    gradient_sum: Tensor | None = None
    update: Tensor | None = None
    loss_totals: Tensor | None = None
    returned_loss: Tensor | None = None
    has_reached_optimizer: bool = False


class FigureLog:
    def __init__(self, model: nn.Module, tensors: TrainableTensors) -> None:
        self._model, self._tensors = model, tensors
        self._steps: list[_Figures] = []
        self._current: _Figures | None = None
        """The step that had the latest gradient, unless it is beyond those that are kept."""
        self._squares: Squares | None = None
        self._can_measure = True
        self.has_read_logits = False
        """Until then, the loss that the model returns stands in. A fused or compiled loss hides the logits."""
        self._rounding = FLOAT32_ROUNDING

    def note_first_call(self, dtypes: Iterable[torch.dtype]) -> None:
        """`dtypes` are those of the tensors that it made."""
        self._rounding = coarsest_rounding(dtypes, device_of(self._model))
        self._can_measure = not has_unmarked_shards(self._model)

    def wants_logits(self, step: int, vocab_size: int) -> bool:
        interval = min(math.ceil(vocab_size / _CHEAP_VOCABULARY), _MAX_LOSS_INTERVAL)
        return step < TABULATED_STEPS and step % interval == 0

    def begin_step(self) -> None:
        """Call it at a step's first gradient."""
        self._current = self._squares = None
        if len(self._steps) == TABULATED_STEPS:
            return
        self._current = _Figures()
        self._steps.append(self._current)
        trainable = [tensor for tensor in self._tensors.with_frozen if tensor.requires_grad and not tensor.is_meta]
        if trainable and self._can_measure:
            self._squares = Squares(trainable)
            self._current.weights = self._squares.of_weights()

    def forget_norms(self) -> None:
        """Call it if the tensors that this step measures turn out not to be the ones that are trained."""
        if self._current is not None:
            self._current.weights = self._squares = None

    def note_logits(self, logits: Tensor, gradient: Tensor) -> None:
        self.has_read_logits = True
        if self._current is not None:
            self._current.loss_totals = _added(self._current.loss_totals, loss_totals(logits, gradient))

    def note_returned_loss(self, loss: Tensor, gradient: Tensor) -> None:
        if self._current is not None:
            weighted = (loss.float() * gradient.detach()).sum()
            self._current.returned_loss = _added(self._current.returned_loss, weighted)

    def note_gradients(self, optimizer: Optimizer) -> None:
        """Of several optimizers, the first counts."""
        step = self._current
        if step is None or step.has_reached_optimizer:
            return
        step.has_reached_optimizer = True
        if step.returned_loss is not None:
            step.returned_loss = step.returned_loss / running_loss_scale()
        if self._squares is not None and (sums := self._squares.of_gradients()) is not None:
            squares, sizes = sums
            scale = pending_loss_scale(optimizer)
            step.gradients, step.gradient_sum = sums if scale == 1 else (squares / scale**2, sizes / scale)

    def note_update(self) -> None:
        """Call it whenever the step has changed weights. The last time counts."""
        if self._current is not None and self._squares is not None:
            self._current.update = self._squares.of_update()

    def figures(self, count: int) -> StepFigures:
        """Of the first `count` steps, or of all that were kept."""
        steps = self._steps[:count]
        totals = [(None,) * 3 if step.loss_totals is None else step.loss_totals.unbind() for step in steps]
        sums, targets, positions = (_as_array([total[part] for total in totals]) for part in range(3))
        is_plain = (targets == positions) & np.isfinite(targets)
        return StepFigures(
            weight_squares=_as_array([step.weights for step in steps]),
            gradient_squares=_as_array([step.gradients for step in steps]),
            gradient_sums=_as_array([step.gradient_sum for step in steps]),
            update_squares=_as_array([step.update for step in steps]),
            loss_sums=np.where(is_plain, sums, np.nan),
            loss_tokens=targets,
            returned_losses=_as_array([step.returned_loss for step in steps]),
            rounding=self._rounding,
        )


def _added(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total + term


def _as_array(values: list[Tensor | None]) -> Floats:
    """None becomes NaN, so a value that really is NaN becomes infinite."""
    known = {index: value for index, value in enumerate(values) if value is not None}
    array = np.full(len(values), np.nan)
    if known:
        first = next(iter(known.values()))
        numbers = floats(torch.stack([value.to(first) for value in known.values()]))
        array[list(known)] = np.where(np.isnan(numbers), np.inf, numbers)
    return array
