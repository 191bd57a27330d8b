"""Makes the table of a run's steps from the records of its processes."""

import numpy as np
from torch import nn

from synthetic_zipf.checking.figures.table import Column, Columns, StepTable
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.views.rows import rows_of_processes
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.language import LanguageSource


def step_table(record: Record, source: LanguageSource, model: nn.Module) -> StepTable:
    count = min(len(figures.weight_squares) for figures in record.figures)

    def mean(name: str) -> Floats:
        """Over the processes."""
        values: Floats = np.mean([getattr(figures, name)[:count] for figures in record.figures], axis=0)
        return values

    seen = rows_of_processes(record, model)
    digests = np.stack([rows.digests[:count] for rows in seen]).sum(axis=0)
    has_logits = not np.isnan(mean("loss_tokens")).all()
    with np.errstate(invalid="ignore"):  # A step may score no token.
        losses = mean("loss_sums") / mean("loss_tokens") if has_logits else mean("returned_losses")
    return StepTable(
        floor_nats=None if isinstance(source, ChatDocuments) else source.metrics()["loss_floor_nats"],
        step_count=max(record.step_count, len(record.rates)),
        rounding=max(figures.rounding for figures in record.figures),
        loss_from="logits" if has_logits else "model",
        gradient_sums=_column(mean("gradient_sums")),
        steps=Columns(
            rows=np.sum([rows.rows_by_step[:count] for rows in seen], axis=0).tolist(),
            rows_digest=[f"{digest:016x}" for digest in digests.tolist()],
            weight_norm=_column(np.sqrt(mean("weight_squares"))),
            learning_rate=_column(record.rates[:count]),
            loss_nats=_column(losses),
            gradient_norm=_column(np.sqrt(mean("gradient_squares"))),
            update_norm=_column(np.sqrt(mean("update_squares"))),
        ),
    )


def _column(values: Floats) -> Column:
    return [None if np.isnan(value) else value for value in values.tolist()]
