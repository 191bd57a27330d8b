"""Builds the four views of one run."""

from dataclasses import dataclass
from typing import Any, TypeVar

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.model.batches import choose_batches, default_call
from synthetic_zipf.checking.model.logits_finder import LogitsFinder
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.rows.layout_finder import LayoutFinder
from synthetic_zipf.checking.rows.origin import Origin, origin_of
from synthetic_zipf.checking.skip import Doubt, Skip
from synthetic_zipf.checking.views.history import History
from synthetic_zipf.checking.views.loss_reader import LossReader
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.checking.views.one_stream import is_one_stream
from synthetic_zipf.checking.views.other_tasks import refuse_other_tasks, refuse_shifted_input
from synthetic_zipf.checking.views.rows import RowsView
from synthetic_zipf.checking.views.steps import StepsView
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

_NOT_THE_SOURCE = (
    "the batches are in none of this source's splits, so pass the source that they came from, and keep its ids"
)

View = TypeVar("View", ModelView, LossView, StepsView, RowsView)


@dataclass(frozen=True)
class Views:
    """The model can always be looked at. In place of a view that is missing stands the reason."""

    model: ModelView
    losses: LossView | str
    steps: StepsView | str
    rows: RowsView | str | Doubt

    def has(self, kind: type[Any]) -> bool:
        return isinstance(self._by_kind[kind], kind)

    def get(self, kind: type[View]) -> View:
        """Raises `Skip` if that view is missing."""
        view = self._by_kind[kind]
        if not isinstance(view, kind):
            raise view if isinstance(view, Doubt) else Skip(view)
        return view

    @property
    def _by_kind(self) -> dict[type[Any], Any]:
        return {ModelView: self.model, LossView: self.losses, StepsView: self.steps, RowsView: self.rows}


def build_views(replayer: Replayer, source: LanguageSource, record: Record, *, trained: bool | None) -> Views:
    """Raises a `ValueError` for a run that is not next-token prediction."""
    refuse_other_tasks(type(replayer.model).__name__, record.batches)
    logits_finder = LogitsFinder(replayer)
    reader = LossReader(replayer, logits_finder)
    layouts = LayoutFinder(source, is_one_stream=is_one_stream(source, record, reader))

    def scored_in(call: Call) -> Mask | None:
        read = reader.read(recorded[call]) if call in recorded else None
        return None if read is None else read.reading.scored

    recorded = {batch.call: batch for batch in record.batches}
    calls = list(recorded) or [default_call(replayer, source)]
    batches, comparer = choose_batches(replayer, logits_finder, source, calls, layouts.of, scored_in)
    collator = record.trainer.collator if record.trainer else ""
    model = ModelView(comparer, source, batches, History.of(record), trained=trained, collator=collator)

    # That an optimizer stepped without any gradient is a fact about the steps, too.
    steps = StepsView.of(record, model, replayer.model) if record.steps or record.held_tensors else record.why_no_steps
    if not record.steps:
        return Views(model, record.why_no_steps, steps, record.why_no_steps)
    rows = RowsView.of(record, source, replayer.model) if _may_be_from(source, record) else Doubt(_NOT_THE_SOURCE)
    losses = LossView.of(record, source, replayer.model, reader, layouts)
    if not losses.batches:
        return Views(model, "no cross-entropy of the model's logits was seen in the gradient", steps, rows)
    refuse_shifted_input(model, losses)
    return Views(model, losses, steps, rows)


def _may_be_from(source: LanguageSource, record: Record) -> bool:
    return origin_of(source, [batch.call.ids for batch in record.batches]) is not Origin.ELSEWHERE
