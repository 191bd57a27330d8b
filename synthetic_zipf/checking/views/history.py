"""How long a run has trained, and how its loss has moved."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.views.loss_reader import live_reading


@dataclass(frozen=True)
class History:
    step_count: int
    losses: tuple[tuple[int, float], ...]
    """Steps and their training losses, as far as those are known."""
    is_from_log: bool
    """Whether the losses are those that a Trainer logged. Otherwise they were read from the gradient."""

    @classmethod
    def of(cls, record: Record) -> "History":
        if record.trainer is not None:
            return cls(record.step_count, record.trainer.logged_losses, is_from_log=True)
        by_step = defaultdict(list)
        for step in record.steps:
            for reading in map(live_reading, step.batches):
                if reading and reading.loss_nats:
                    by_step[step.number].append(reading.loss_nats)
        losses = tuple((number, fmean(values)) for number, values in by_step.items())
        return cls(record.step_count, losses, is_from_log=False)

    @property
    def is_long(self) -> bool:
        return max([self.step_count, *(step for step, _ in self.losses)]) >= tolerances.LONG_RUN_STEPS

    def was_logged_below(self, nats: float) -> bool:
        """Whether one of the last two logged losses is below `nats`. The very last may cover only a few steps."""
        return self.is_from_log and any(0 < loss < nats for _, loss in self.losses[-2:])

    def late_gain_nats(self) -> float:
        """How much lower the loss is in the run's second half than in its second quarter. It is 0 if unknown."""
        last = max((step for step, _ in self.losses), default=0)
        earlier = [loss for step, loss in self.losses if last / 4 <= step <= last / 2]
        later = [loss for step, loss in self.losses if step > last / 2]
        return fmean(earlier) - fmean(later) if earlier and later else 0.0
