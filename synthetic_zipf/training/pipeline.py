"""A Trainer's data path and loss, used without changing the Trainer. The only module that touches its internals."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.dataset import TorchDataset
from synthetic_zipf.training.predictor import Batch

_SAMPLE_ROWS = 64

Row = Mapping[str, Any]


class Pipeline:
    def __init__(self, trainer: Any, source: LanguageSource) -> None:
        # A copy that logs nowhere and waits for no other process.
        self._trainer = copy.copy(trainer)
        self._trainer.log = lambda *args, **kwargs: None
        self._trainer.args = self.args = copy.copy(trainer.args)
        self.args.average_tokens_across_devices = False
        self.args._n_gpu = min(self.args.n_gpu, 1)

        self.state = trainer.state
        self.model = trainer.model
        self.collator_name = getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__)
        self._collator = self._trainer._get_collator_with_removed_columns(trainer.data_collator)
        self.rows = _first_rows(TorchDataset(source) if trainer.train_dataset is None else trainer.train_dataset)
        """The start of the training set, as the collator receives it; empty where we cannot read it."""

    def collate(self, rows: list[Row]) -> Batch:
        batch: Batch = self._collator(copy.deepcopy(rows))
        return batch

    def collate_in_line(self, rows: Rows) -> Batch | None:
        """The batch for rows of ours, or None if the collator moves or changes their tokens."""
        if not self.rows:
            return None
        like = self.rows[0]["input_ids"]
        count, length = rows["input_ids"].shape
        batch = self.collate(
            [{k: in_format_of(like, v[i]) for k, v in rows.items() if v.ndim == 2} for i in range(count)]
        )
        ids = batch["input_ids"][:, :length].cpu().numpy()
        in_line = ids.shape[1] >= length - 1 and np.array_equal(ids, rows["input_ids"][:, : ids.shape[1]])
        return batch if in_line else None

    def reported_loss(self, batch: Batch) -> Tensor:
        """The loss that the Trainer would log, in the model's present mode, were every batch of a step this one."""
        trainer = self._trainer
        steps = self.args.gradient_accumulation_steps if self.model.training else 1
        _, items = trainer.get_batch_samples(iter([batch] * steps), steps, self.args.device)
        inputs = trainer._prepare_inputs(copy.deepcopy(batch))
        with trainer.compute_loss_context_manager():
            loss: Tensor = trainer.compute_loss(self.model, inputs, num_items_in_batch=items).mean()
        # Trainer sums the batches' losses where it takes them to be shares of the step's loss, and else averages them.
        are_shares = getattr(trainer, "loss_is_scaled_for_ga", None)
        if are_shares is None:
            are_shares = (trainer.model_accepts_loss_kwargs and items is not None) or trainer.compute_loss_func
        return loss * steps if are_shares else loss


def in_format_of(like: Any, values: Any) -> Any:
    """An array as a tensor, an array or a list: whichever `like` is."""
    values = np.array(values, np.int64)
    return (
        torch.from_numpy(values) if isinstance(like, Tensor) else values if hasattr(like, "shape") else values.tolist()
    )


def _first_rows(dataset: Any) -> list[Row]:
    """Empty for a dataset that reading might use up, or whose rows have no `input_ids`."""
    if hasattr(dataset, "take") and hasattr(dataset, "state_dict"):
        rows = list(dataset.take(_SAMPLE_ROWS))
    elif hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset):
        rows = [dataset[i] for i in range(min(len(dataset), _SAMPLE_ROWS))]
    else:
        rows = []
    return rows if rows and isinstance(rows[0], Mapping) and "input_ids" in rows[0] else []
