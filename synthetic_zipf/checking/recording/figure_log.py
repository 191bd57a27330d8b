"""Keeps a few figures for each of a run's first steps: its norms and its loss."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from synthetic_zipf.checking.calls.tensors import floats
from synthetic_zipf.checking.loss.totals import LossTotals, loss_totals
from synthetic_zipf.checking.model.precision import FLOAT32_ROUNDING, coarsest_rounding
from synthetic_zipf.checking.model.weights import device_of, has_unmarked_shards
from synthetic_zipf.checking.recording.norms import StepNorms
from synthetic_zipf.checking.recording.record import StepFigures
from synthetic_zipf.checking.recording.trainable import TrainableTensors, ids_in
from synthetic_zipf.checking.rows.ledger import TABULATED_STEPS
from synthetic_zipf.checking.torch_internals import pending_loss_scale, running_loss_scale

# Reading a loss takes several passes over the logits. So with more ids than this, it is read only at some steps.
_CHEAP_VOCABULARY = 128
_MAX_LOSS_INTERVAL = 8

_NAMES = (
    "weight_squares",
    "gradient_squares",
    "gradient_sums",
    "update_squares",
    "returned_losses",
    *LossTotals._fields,
)


class FigureLog:
    """The figures stay on the model's device, so that no step waits for it.

    They go into one table. Thousands of small tensors that live on would split up the memory that each step reuses.
    """

    def __init__(self, model: nn.Module, tensors: TrainableTensors) -> None:
        self._model, self._tensors = model, tensors
        self._table: Tensor | None = None
        self._is_known = np.zeros((TABULATED_STEPS, len(_NAMES)), np.bool_)
        self._step = -1
        """The step that had the latest gradient."""
        self._latest: dict[str, Tensor] = {}
        """The figures of that step so far."""
        self._norms: StepNorms | None = None
        self._has_reached_optimizer = False
        self._can_measure = self._is_on_one_device = True
        self._rounding = FLOAT32_ROUNDING
        self.has_read_logits = False
        """Until then, the loss that the model returns stands in. A fused or compiled loss hides the logits."""

    def note_first_call(self, dtypes: Iterable[torch.dtype]) -> None:
        """`dtypes` are those of the tensors that it made."""
        self._rounding = coarsest_rounding(dtypes, device_of(self._model))
        self._can_measure = not has_unmarked_shards(self._model)
        self._is_on_one_device = len({tensor.device for tensor in self._model.parameters()}) == 1

    def wants_logits(self, step: int, vocab_size: int) -> bool:
        """It wants all of the first few, so that a resumed run has a loss at some step where the unbroken one does."""
        interval = min(math.ceil(vocab_size / _CHEAP_VOCABULARY), _MAX_LOSS_INTERVAL)
        return step < TABULATED_STEPS and (step < interval or step % interval == 0)

    def begin_step(self, step: int) -> None:
        """Call it at the step's first gradient."""
        self._store_latest()
        self._step, self._latest, self._norms, self._has_reached_optimizer = step, {}, None, False
        if step >= TABULATED_STEPS or not self._can_measure:
            return
        if trainable := [tensor for tensor in self._tensors.with_frozen if tensor.requires_grad and not tensor.is_meta]:
            self._norms = StepNorms(trainable)
            self._latest["weight_squares"] = self._norms.weight_squares()

    def forget_norms(self) -> None:
        """Call it if the tensors that this step measures turn out not to be the ones that are trained."""
        self._norms = None
        self._latest.pop("weight_squares", None)

    def note_logits(self, logits: Tensor, gradient: Tensor) -> None:
        self.has_read_logits = True
        for name, total in zip(LossTotals._fields, loss_totals(logits, gradient.detach()), strict=True):
            self._add(name, total)

    def note_returned_loss(self, loss: Tensor, gradient: Tensor) -> None:
        self._add("returned_losses", loss.float() * gradient.detach())

    def note_gradients(self, optimizer: Optimizer) -> None:
        """Of the tensors that it holds. Those of another optimizer may not have been unscaled yet."""
        if "returned_losses" in self._latest and not self._has_reached_optimizer:
            self._latest["returned_losses"] /= running_loss_scale()
        self._has_reached_optimizer = True
        if self._norms is not None and (totals := self._norms.gradient_totals(ids_in(optimizer.param_groups))):
            squares, sizes = totals
            if (scale := pending_loss_scale(optimizer)) != 1:
                squares, sizes = squares / scale**2, sizes / scale
            self._add("gradient_squares", squares)
            self._add("gradient_sums", sizes)

    def note_skipped_step(self) -> None:
        self._latest.pop("returned_losses", None)  # It is still multiplied by a scale that we did not see.
        self.note_update()

    def note_update(self) -> None:
        """Call it whenever the step has changed weights. The last time counts."""
        if self._norms is not None and (squares := self._norms.update_squares()) is not None:
            self._latest["update_squares"] = squares

    def figures(self, count: int) -> StepFigures:
        """Of the first `count` steps, or of all that were kept."""
        self._store_latest()
        is_known = self._is_known[:count]
        values = np.zeros(is_known.shape) if self._table is None else floats(self._table[:count])
        # NaN is to mean "not measured". So a figure that really was NaN becomes infinite.
        values = np.where(is_known, np.where(np.isnan(values), np.inf, values), np.nan)
        columns = dict(zip(_NAMES, values.T, strict=True))
        nats, targets, squared_targets = (columns.pop(name) for name in LossTotals._fields)
        has_one_target_each = squared_targets == targets
        return StepFigures(
            **columns,
            loss_sums=np.where(has_one_target_each, nats, np.nan),
            loss_tokens=targets,
            rounding=self._rounding,
        )

    def _add(self, name: str, term: Tensor) -> None:
        self._latest[name] = self._latest[name] + term if name in self._latest else term

    def _store_latest(self) -> None:
        if not self._latest or self._step >= TABULATED_STEPS:
            return
        filler = next(iter(self._latest.values()))
        values = [self._latest.get(name, filler) for name in _NAMES]
        if self._table is None:
            self._table = torch.zeros(self._is_known.shape, dtype=torch.float32, device=filler.device)
        self._is_known[self._step] = [name in self._latest for name in _NAMES]
        if not self._is_on_one_device:
            values = [value.to(filler.device) for value in values]
        self._table[self._step] = torch.stack(values)
