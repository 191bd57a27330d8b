"""A call of the model, from its start until its gradients have come."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from synthetic_zipf.checking.calls.call import Call, Grid
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.loss.live import LiveReader
from synthetic_zipf.checking.recording.record import MicroBatch
from synthetic_zipf.checking.rows.ledger import BatchRows
from synthetic_zipf.checking.torch_internals import in_place_edits


@dataclass(slots=True)
class Forward:
    grid: Grid
    rows: BatchRows | None
    """For the ledger. None once they have been given to it."""
    call: Call | None
    """A copy, if the step is kept in detail."""
    is_in_eval_mode: bool
    readers: dict[str, LiveReader] = field(default_factory=dict)
    readings: dict[str, LossReading | None] = field(default_factory=dict)
    result_gradients: dict[str, Tensor] = field(default_factory=dict)
    _kept: dict[str, tuple[Tensor, int]] = field(default_factory=dict)

    def keep(self, name: str, result: Tensor) -> None:
        """Holds a result until its gradient comes."""
        self._kept[name] = result.detach(), in_place_edits(result)

    def take(self, name: str) -> Tensor | None:
        """That result, once. None if it was not kept, or has been changed in place."""
        result, edits = self._kept.pop(name, (None, 0))
        return result if result is not None and in_place_edits(result) == edits else None

    def read(self, name: str, gradient: Tensor) -> None:
        """Notes what the gradient of one result shows, if the step is kept in detail."""
        # The reader is dropped, since it holds the logits, and a loop that keeps its loss keeps this object.
        if reader := self.readers.pop(name, None):
            self.readings[name] = reader.read(gradient)
        elif self.call is not None and gradient.numel() <= self.call.ids.size:  # At most one loss for each token.
            self.result_gradients[name] = gradient.detach().cpu().clone()

    def as_batch(self) -> MicroBatch:
        assert self.call is not None
        return MicroBatch(self.call, tuple(filter(None, self.readings.values())), dict(self.result_gradients))


def copy_of_call(call: Call) -> Call:
    """With tensors of its own, and the autocast that is on now."""
    device_type = call.ids_tensor.device.type
    autocast = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
    return replace(call.map(lambda _, tensor: tensor.detach().clone()), autocast=autocast)
