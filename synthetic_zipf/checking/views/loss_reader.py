"""Gives the loss of a recorded batch: as it was read during the run, or else from a replay."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from synthetic_zipf.checking.calls.call import Call, Convention
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.loss.replayed import read_by_replay
from synthetic_zipf.checking.model.logits_finder import LogitsFinder
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS, Replayer
from synthetic_zipf.checking.recording.record import MicroBatch


class ReadBatch(NamedTuple):
    call: Call
    """Its `ids` have the shape of the reading's arrays."""
    reading: LossReading

    @classmethod
    def of(cls, call: Call, reading: LossReading) -> "ReadBatch":
        drops_last_token = reading.scored.shape[1] < call.ids.shape[1]
        return cls(replace(call, convention=Convention(drops_last_token=drops_last_token)), reading)


def live_reading(batch: MicroBatch) -> LossReading | None:
    """Of the readings that were made during the run, the first that shows a cross-entropy."""
    return next((reading for reading in batch.readings if reading.is_cross_entropy), None)


class LossReader:
    def __init__(self, replayer: Replayer, logits_finder: LogitsFinder) -> None:
        self._replayer, self._logits_finder = replayer, logits_finder
        self._replay = cache(self._read_by_replay)

    def read(self, batch: MicroBatch, *, training: bool = True) -> ReadBatch | None:
        """None unless the loss is a cross-entropy of the model's logits."""
        reading = live_reading(batch) or self._replay(batch, training)
        return ReadBatch.of(batch.call, reading) if reading and reading.is_cross_entropy else None

    def _read_by_replay(self, batch: MicroBatch, training: bool) -> LossReading | None:
        if not batch.result_gradients:
            return None
        try:
            logits_call = self._logits_finder.giving_logits(batch.call)
            return read_by_replay(self._replayer, batch.call, logits_call, batch.result_gradients, training=training)
        except MODEL_ERRORS:
            return None
