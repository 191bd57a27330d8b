"""The `TrainerCallback` that `track_entropy` installs."""

import logging
import math
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.scoring import Score
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.training.evaluation import batch_losses

_logger = logging.getLogger(__name__)


class EntropyCallback(TrainerCallback):
    """Notes the loader of each evaluation, and scores its rows when the Trainer logs that evaluation's metrics."""

    def __init__(self, source: LanguageSource, accelerator: Any) -> None:
        self._source = source
        self._accelerator = accelerator
        self._loader: Any = None

    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._loader = kwargs["eval_dataloader"]

    def on_predict(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any, **kwargs: Any
    ) -> None:
        self._loader = None  # predict() logs nothing, so there is nothing to add to.

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        prefix = next((key.removesuffix("_runtime") for key in logs if key.endswith("_runtime")), None)
        if self._loader is None or prefix is None:
            return
        loader, self._loader = self._loader, None
        score = self._score(kwargs["model"], loader)
        if not (score.tokens and math.isfinite(score.true)):
            _logger.warning(
                "No %s_floor_nats: those rows do not come from the source given to track_entropy.%s",
                prefix,
                " If another tokenizer made them, give it to the source as tokenizer=." if self._source.text else "",
            )
            return
        figures = {
            "floor_nats": score.true,
            "excess_nats": score.model - score.true,
            "gap_closed": score.gap_closed(self._source),
        }
        added = {f"{prefix}_{name}": value for name, value in figures.items() if value is not None}
        logs.update(added)
        state.log_history[-1].update(added)  # Trainer copied the logs there before it called us.

    def _score(self, model: torch.nn.Module, loader: Any) -> Score:
        totals = []
        with Replayer(model, self._source) as replayer:
            for batch in loader:
                rows = torch.from_numpy(batch_losses(replayer, self._source, batch).row_totals()).float()
                # Gathering row by row lets accelerate drop the rows that it repeated to fill the last batch.
                totals.append(self._accelerator.gather_for_metrics(rows.to(self._accelerator.device)).cpu().numpy())
        return Score.of_row_totals(np.concatenate(totals, dtype=np.float64))
