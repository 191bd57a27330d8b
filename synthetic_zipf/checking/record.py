"""What the recorder keeps of a run. It is plain data, so that processes can exchange it."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from synthetic_zipf.checking.calls import Call
from synthetic_zipf.checking.gradients import Reading
from synthetic_zipf.checking.ledger import Sightings
from synthetic_zipf.sampling.draws import Floats


@dataclass
class Batch:
    """A call that got a gradient."""

    call: Call
    reading: Reading | None = None
    """From the gradient at the logits, where the call returned them and the loss used them."""
    gradients: dict[str, Tensor] = field(default_factory=dict)
    """At the call's other results, such as a loss that the model computed."""


@dataclass
class Backward:
    """One backward pass, with the norm of each trainable tensor's gradient around it: -1 where there is none."""

    before: Floats
    after: Floats
    batches: list[Batch] = field(default_factory=list)

    @property
    def has_added(self) -> bool:
        """False for torch.autograd.grad."""
        return not np.array_equal(self.before, self.after)


@dataclass
class Step:
    """The backward passes since the last step of an optimizer."""

    number: int
    rank: int = 0
    passes: list[Backward] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The trainable tensors, in the order of the norms."""
    updated_before: set[str] = field(default_factory=set)
    """The tensors that the last step updated."""
    applied: Floats | None = None
    """The norms as the optimizer got them; None if no optimizer stepped, or if there were too many passes to keep."""
    rescalings: int = 0
    """How often the gradients were changed between the last pass and the optimizer."""
    loss_scale: float = 1.0

    @property
    def batches(self) -> list[Batch]:
        return [batch for backward in self.passes for batch in backward.batches]

    @property
    def stale(self) -> list[str]:
        """The updated tensors in which this step's first gradient was added to an older one."""
        for backward in self.passes:
            if (is_added := backward.after != backward.before).any():
                names = np.array(self.names)[is_added & (backward.before > 0)].tolist()
                return [name for name in names if name in self.updated_before]
        return []

    def counted(self, is_sharded: bool) -> list[Batch]:
        """The batches whose gradient was still there at the end. FSDP keeps a gradient out of sight until then."""
        kept = self.passes[self._last_clearing :]
        return [batch for backward in kept if is_sharded or backward.has_added for batch in backward.batches]

    @property
    def wasted(self) -> list[Batch]:
        """The batches whose sound gradient was cleared, and which did not come again, as they do under SAM."""
        cleared = [one for one in self.passes[: self._last_clearing] if one.has_added and np.isfinite(one.after).all()]
        kept = {batch.call.ids.tobytes() for batch in self.counted(is_sharded=True)}
        return [batch for backward in cleared for batch in backward.batches if batch.call.ids.tobytes() not in kept]

    @property
    def _last_clearing(self) -> int:
        pairs = enumerate(pairwise(self.passes), 1)
        return max((i for i, (a, b) in pairs if magnitude(a.after) != 0 and magnitude(b.before) == 0), default=0)


@dataclass
class Record:
    steps: list[Step] = field(default_factory=list)
    """The first few steps, and ever fewer of the later ones."""
    step_count: int = 0
    held: set[str] = field(default_factory=set)
    """The tensors that some optimizer holds."""
    changed: set[str] = field(default_factory=set)
    sightings: list[Sightings] = field(default_factory=list)
    """One for each process."""
    other_steps: int = 0
    """Of optimizers that hold none of the model."""
    has_missed: bool = False
    """Whether an optimizer got gradients from calls that the hooks did not see."""
    error: str = ""
    """The traceback, if the recorder failed."""
    why_no_steps: str = "no gradient reached the model while it was watched"

    # Only a Trainer gives these.
    epoch_rows: int | None = None
    is_one_pass: bool = False
    """Whether the sightings are of one pass that draws no row twice."""
    unseen_processes: int = 0
    logged_share: float | None = None
    """The loss that is logged, over the loss that is differentiated."""
    evaluation: Batch | None = None
    collator: str = ""
    history: list[tuple[int, float]] = field(default_factory=list)
    """The training loss by step."""

    def with_other_processes(self, device: torch.device) -> "Record":
        """The records of every process as one, so that all of them reach the same verdict by the same calls."""
        if not (dist.is_available() and dist.is_initialized()):
            return self
        records = [self] * dist.get_world_size()
        dist.all_gather_object(records, self._on(torch.device("cpu")))
        steps = [replace(step, rank=rank) for rank, record in enumerate(records) for step in record.steps]
        return replace(
            records[0],
            steps=sorted(steps, key=lambda step: step.number),
            held=set().union(*(record.held for record in records)),
            changed=set().union(*(record.changed for record in records)),
            error=max(record.error for record in records),
            sightings=[sightings for record in records for sightings in record.sightings],
        )._on(device)

    def _on(self, device: torch.device) -> "Record":
        for batch in [batch for step in self.steps for batch in step.batches] + [self.evaluation]:
            if batch is not None:
                batch.call = batch.call.map(lambda _, tensor: tensor.to(device))
        return self


def magnitude(norms: Floats) -> float:
    """The norm of a whole gradient."""
    return float(np.linalg.norm(np.maximum(norms, 0)))
