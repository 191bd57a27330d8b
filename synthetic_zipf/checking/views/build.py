"""Builds the four views of one run."""

from dataclasses import dataclass
from typing import Any, TypeVar

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.model.batches import choose_batches, default_call
from synthetic_zipf.checking.model.conventions import Conventions
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.rows.boundaries import Layouts
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.history import History
from synthetic_zipf.checking.views.loss_reader import LossReader
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.checking.views.other_tasks import refuse_other_tasks, refuse_shifted_input
from synthetic_zipf.checking.views.rows import RowsView
from synthetic_zipf.checking.views.steps import StepsView
from synthetic_zipf.sources.language import LanguageSource

View = TypeVar("View", ModelView, LossView, StepsView, RowsView)


@dataclass(frozen=True)
class Views:
    """The model can always be looked at. In place of a view that is missing stands the reason."""

    model: ModelView
    losses: LossView | str
    steps: StepsView | str
    rows: RowsView | str

    def has(self, kind: type[Any]) -> bool:
        return isinstance(self._by_kind[kind], kind)

    def get(self, kind: type[View]) -> View:
        """Raises `Skip` if that view is missing."""
        view = self._by_kind[kind]
        if not isinstance(view, kind):
            raise Skip(view)
        return view

    @property
    def _by_kind(self) -> dict[type[Any], Any]:
        return {ModelView: self.model, LossView: self.losses, StepsView: self.steps, RowsView: self.rows}


def build_views(replayer: Replayer, source: LanguageSource, record: Record, *, trained: bool | None) -> Views:
    """Raises a `ValueError` for a run that is not next-token prediction."""
    refuse_other_tasks(type(replayer.model).__name__, source, record.batches)
    conventions = Conventions(replayer)
    reader = LossReader(replayer, conventions)
    layouts = Layouts(source, is_one_stream=_is_one_stream(source, record, reader))

    calls = [batch.call for batch in record.batches] or [default_call(replayer, source)]
    batches, comparer = choose_batches(replayer, conventions, source, calls, layouts.of)
    collator = record.trainer.collator if record.trainer else ""
    model = ModelView(comparer, source, batches, History.of(record), trained=trained, collator=collator)

    # That an optimizer stepped without any gradient is a fact about the steps, too.
    steps = StepsView.of(record, model) if record.steps or record.held_tensors else record.why_no_steps
    if not record.steps:
        return Views(model, record.why_no_steps, steps, record.why_no_steps)
    rows = RowsView.of(record, source, replayer.model)
    losses = LossView.of(record, source, replayer.model, reader, layouts)
    if not losses.batches:
        return Views(model, "no cross-entropy of the model's logits was seen in the gradient", steps, rows)
    refuse_shifted_input(model, losses)
    return Views(model, losses, steps, rows)


def _is_one_stream(source: LanguageSource, record: Record, reader: LossReader) -> bool:
    """Whether the loop joins packed documents into one stream: an EOS parts them, and what follows it is scored.

    With an EOS, that is taken to be so unless the first batch shows otherwise.
    """
    if not source.packed or source.eos_token_id is None:
        return False
    first = reader.read(record.batches[0]) if record.batches else None
    if first is None:
        return True
    call, reading = first
    is_scored_after_eos = reading.scored[:, :-1][call.ids[:, :-1] == source.eos_token_id]
    return bool(is_scored_after_eos.any() or is_scored_after_eos.size < tolerances.MIN_DOCUMENT_ENDS)
