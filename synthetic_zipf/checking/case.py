"""Everything that the probes may ask about one model and its run, each worked out once."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from synthetic_zipf.checking.calls import Call, ahead
from synthetic_zipf.checking.conventions import refuse_other_conventions
from synthetic_zipf.checking.gradients import Reading
from synthetic_zipf.checking.layout import Layout
from synthetic_zipf.checking.recognition import Openings
from synthetic_zipf.checking.record import Batch, Record
from synthetic_zipf.checking.replay import MODEL_ERRORS, Replayer
from synthetic_zipf.checking.report import MAX_EXCESS_NATS
from synthetic_zipf.checking.scoring import Mould, Score, document_losses, layout_of, plain_call, unigram_nats
from synthetic_zipf.checking.weights import sharded_modules
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

_SCORED_TOKENS = 1 << 11, 1 << 14
_SCORED_LOGITS, _SCORED_PRODUCTS, _SCORED_BATCHES = 1 << 28, 1 << 37, 384
_REPLAYED_BATCHES = 12
_LONG_RUN_STEPS = 50


class Skip(Exception):
    """Raised by a probe that cannot decide, with the reason."""


@dataclass(frozen=True)
class Loss:
    """What the loss did to one recorded batch."""

    reading: Reading
    layout: Layout

    def matches(self, distance: int) -> tuple[Mask, Mask]:
        """Where the target is the token `distance` places ahead, and where both that token and the next are known."""
        real = self.layout.real
        known = self.reading.scored & real & (ahead(real, distance) == 1) & (ahead(real, 1) == 1)
        return known & (self.reading.targets == ahead(self.layout.ids, distance)), known


class Case:
    def __init__(self, replayer: Replayer, source: LanguageSource, record: Record, trained: bool | None) -> None:
        self.replayer, self.source, self.record = replayer, source, record
        self.is_sharded = bool(sharded_modules(replayer.model))
        self._trained = trained
        self._losses: dict[int, Loss | None] = {}
        refuse_other_conventions(type(replayer.model).__name__, source, self._batches)
        if (shown := self.calls[0][0]).hides_logits:
            for batch in self._batches:
                batch.call = replace(batch.call, hides_logits=True, is_cut=shown.is_cut)
        if not self.is_sharded:  # FSDP casts the weights in its own way.
            replayer.use_float32([call for call, _ in self.calls])

    def layout(self, call: Call) -> Layout:
        """A call may hide the documents of a packed source, so its rows are looked up."""
        if not self.source.packed or self._is_one_stream:
            return Layout.of_call(self.source, call)
        given = call.per_token[call.positions] != 0 if call.positions else 1
        return Layout.of_call(self.source, call, self._training_rows.position_ids(call.ids) * given)

    @cached_property
    def calls(self) -> list[tuple[Call, Layout]]:
        """A call of each kind that the run made: padded or not, packed or not. The longest documents come first."""
        recorded = [(batch.call, self.layout(batch.call)) for batch in self._batches]
        kinds: dict[tuple[bool, bool], Call] = {}
        for call, layout in sorted(recorded, key=lambda pair: -(pair[1].places * pair[1].real).max()):
            kinds.setdefault((bool(layout.padding.any()), layout.is_packed), call)
        calls = [*map(self.replayer.giving_logits, kinds.values())] or [plain_call(self.replayer, self.source)]
        return [(call, self.layout(call)) for call in calls]

    @cached_property
    def mould(self) -> Mould:
        return Mould(self.replayer, self.source, *self.calls[0])

    @cached_property
    def rounding(self) -> float:
        return self.replayer.rounding(self.mould.call)

    @property
    def is_precise(self) -> bool:
        """Whether the model computes in float32 throughout."""
        return self.rounding < 1e-6

    @cached_property
    def score(self) -> Score:
        """On held-out rows: fewer for a large model or a small batch, so that it stays quick."""
        most = min(_SCORED_LOGITS // self.replayer.logits_a_token, _SCORED_PRODUCTS // (self.replayer.weights + 1))
        tokens = int(np.clip(most, *_SCORED_TOKENS))
        count = max(2, min(tokens // self.source.seq_len, _SCORED_BATCHES * self.mould.rows))
        layout = layout_of(self.source, self.source.held_out(count))
        return Score.of(document_losses(self.mould, self.source, layout).sum(axis=1))

    @cached_property
    def is_trained(self) -> bool:
        """Steps alone do not tell: at too low a learning rate, a model keeps the habits of its initial weights."""
        if self._trained is not None:
            return self._trained
        gap_closed = self.score.gap_closed(self.source)
        has_closed = self.score.model - self.score.true < MAX_EXCESS_NATS if gap_closed is None else gap_closed > 0.5
        return has_closed or any(0 < loss < unigram_nats(self.source) for _, loss in self.record.history[-2:])

    @property
    def has_run_long(self) -> bool:
        return max([self.record.step_count, *(step for step, _ in self.history)]) >= _LONG_RUN_STEPS

    @cached_property
    def history(self) -> list[tuple[int, float]]:
        """The training loss by step, as far as it is known."""
        if self.record.history or self.record.epoch_rows is not None:
            return self.record.history
        readings = [(step.number, batch.reading) for step in self.record.steps for batch in step.batches]
        known = [(number, reading.loss_nats) for number, reading in readings if reading and reading.loss_nats]
        return [(step, float(np.mean([x for _, x in same]))) for step, same in groupby(known, lambda pair: pair[0])]

    def loss_of(self, batch: Batch, *, training: bool = True) -> Loss | None:
        if id(batch) not in self._losses:
            reading = batch.reading
            if batch.gradients and not (reading and reading.is_cross_entropy):
                try:
                    reading = self.replayer.read(batch, training=training)
                except MODEL_ERRORS:
                    reading = None
            self._losses[id(batch)] = Loss(reading, self.layout(batch.call)) if reading else None
        return self._losses[id(batch)]

    @cached_property
    def step_numbers(self) -> list[int]:
        """The steps whose losses are read: all that were kept, or as many as a few replays cover."""
        numbers, replays = [], 0
        for number, steps in groupby(self.record.steps, lambda step: step.number):
            if replays < _REPLAYED_BATCHES:
                numbers.append(number)
                replays += sum(batch.reading is None for step in steps for batch in step.batches)
        return numbers

    @cached_property
    def cross_entropies(self) -> list[Loss]:
        """The recorded batches whose loss is one."""
        batches = [batch for step in self.record.steps if step.number in self.step_numbers for batch in step.batches]
        return [loss for loss in map(self.loss_of, batches) if loss and loss.reading.is_cross_entropy]

    def losses(self) -> list[Loss]:
        self.need_steps()
        if not self.cross_entropies:
            raise Skip("no cross-entropy of the model's logits was seen in the gradient")
        return self.cross_entropies

    def need_steps(self) -> None:
        if not self.record.steps:
            raise Skip(self.record.why_no_steps)

    @cached_property
    def _batches(self) -> list[Batch]:
        return [batch for step in self.record.steps for batch in step.batches]

    @cached_property
    def _is_one_stream(self) -> bool:
        """Whether the loop means documents to run on: EOS parts them, and the token after it is scored."""
        if self.source.eos_token_id is None:
            return False
        for batch in self._batches[:1]:
            with suppress(*MODEL_ERRORS):
                if reading := batch.reading or self.replayer.read(batch):
                    after_ends = reading.scored[:, :-1][batch.call.ids[:, :-1] == self.source.eos_token_id]
                    return bool(after_ends.any() or after_ends.size < 4)
        return True

    @cached_property
    def _training_rows(self) -> Openings:
        return Openings(self.source, "train")
