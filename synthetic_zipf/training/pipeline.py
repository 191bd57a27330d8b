"""A Trainer's data path and loss, used without changing the Trainer. The only module that touches its internals."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking.predictor import Batch, Predictor
from synthetic_zipf.checking.scoring import layout, other_tokens
from synthetic_zipf.checking.training_rows import Row, first_rows, shaped_like
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.dataset import TorchDataset


class Pipeline(Predictor):
    """Predicts through the Trainer's collator, from rows in the form of its training set."""

    def __init__(self, trainer: Any, source: LanguageSource) -> None:
        super().__init__(trainer.model)
        # A copy that logs nowhere and waits for no other process.
        self._trainer = copy.copy(trainer)
        self._trainer.log = lambda *args, **kwargs: None
        self._trainer.args = self.args = copy.copy(trainer.args)
        self.args.average_tokens_across_devices = False
        self.args._n_gpu = min(self.args.n_gpu, 1)

        self._source = source
        self._collator = self._trainer._get_collator_with_removed_columns(trainer.data_collator)
        self.collator_name = getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__)
        self.state = trainer.state
        self.bypassed_collator = False
        """Whether some rows went straight to the model, because their tokens could not be followed."""

        with self.same_randomness():
            examples = first_rows(TorchDataset(source) if trainer.train_dataset is None else trainer.train_dataset)
        batch = self.collate(examples[:2]) if examples else None
        self.examples = examples if isinstance(batch, Mapping) and "input_ids" in batch else []
        """The start of the training set; empty unless we can read it and its batches have `input_ids`."""

    @property
    def has_stock_loss(self) -> bool:
        """Whether transformers computes the loss, and so scores every label that is not -100."""
        parts = (self._trainer.compute_loss, type(self.model).forward)
        return self._trainer.compute_loss_func is None and all(p.__module__.startswith("transformers.") for p in parts)

    def __call__(self, rows: Rows) -> Tensor:
        logits = self._through_collator(rows) if self.examples else None
        self.bypassed_collator |= logits is None
        return super().__call__(rows) if logits is None else logits

    def collate(self, examples: list[Row]) -> Batch:
        with self.same_randomness():
            batch: Batch = self._collator(copy.deepcopy(examples))
        return batch

    def batch_of(self, rows: Rows) -> Batch:
        return self.collate(shaped_like(self.examples, rows))

    def _through_collator(self, rows: Rows) -> Tensor | None:
        ids, mask, _ = layout(rows)
        batch = self.batch_of(rows)
        collated = layout(batch)[0]
        width = max(ids.shape[1] - 1, min(ids.shape[1], collated.shape[1]))
        if np.array_equal(collated[:, :width], ids[:, :width]):
            return self.on_batch(batch)[:, :width]

        # The collator has moved the tokens, by padding, flattening or a prefix. Changing them all shows where to.
        real = mask != 0
        changed = layout(self.batch_of({**rows, "input_ids": np.where(real, other_tokens(self._source, ids), ids)}))[0]
        if changed.shape != collated.shape:
            return None
        places = changed != collated
        columns = np.arange(ids.shape[1])
        for kept in (real, real & (columns < columns[-1]), columns < real.sum(axis=1, keepdims=True) - 1):
            if np.array_equal(collated[places], ids[kept]):
                found = self.on_batch(batch)[torch.from_numpy(places)]
                logits = found.new_zeros(*ids.shape, found.shape[-1])
                logits[torch.from_numpy(kept)] = found
                return logits
        return None

    def reported_loss(self, batch: Batch) -> Tensor:
        """The loss that the Trainer would log, in the model's present mode, were every batch of a step this one."""
        trainer = self._trainer
        steps = self.args.gradient_accumulation_steps if self.model.training else 1
        _, items = trainer.get_batch_samples(iter([batch] * steps), steps, self.args.device)
        inputs = trainer._prepare_inputs(copy.deepcopy(batch))
        with self.same_randomness(), trainer.compute_loss_context_manager():
            loss: Tensor = trainer.compute_loss(self.model, inputs, num_items_in_batch=items).mean()
        # Trainer sums the batches' losses where it takes them to be shares of the step's loss, and else averages them.
        are_shares = getattr(trainer, "loss_is_scaled_for_ga", None)
        if are_shares is None:
            are_shares = (trainer.model_accepts_loss_kwargs and items is not None) or trainer.compute_loss_func
        return loss * steps if are_shares else loss
