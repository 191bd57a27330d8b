"""Reads a loss during the run's own backward pass. Logits and their gradients are too large to keep for later."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from synthetic_zipf.checking.calls.call import Call, Convention
from synthetic_zipf.checking.calls.logits import by_position, logit_names
from synthetic_zipf.checking.calls.modules import output_layer_beside
from synthetic_zipf.checking.calls.tensors import floats
from synthetic_zipf.checking.loss.at_logits import read_at_logits
from synthetic_zipf.checking.loss.fit import Candidate, LossReading, fit_gradient
from synthetic_zipf.checking.torch_internals import in_place_edits


@dataclass(frozen=True)
class LiveReader:
    """Holds one result of a call until its gradient comes."""

    call: Call
    result: Tensor
    edits_at_return: int
    output_layer: nn.Linear | None
    """If the result holds hidden states, the layer that makes logits of them."""

    def read(self, gradient: Tensor) -> LossReading | None:
        try:
            if self.output_layer is not None:
                return _read_at_hidden_states(self.result, gradient.detach(), self.output_layer, self.call)
            is_intact = in_place_edits(self.result) == self.edits_at_return
            return read_at_logits(self.result, gradient, self.call.grid, is_intact=is_intact)
        except torch.OutOfMemoryError:
            return None


def live_readers(model: nn.Module, call: Call, results: dict[str, Tensor], min_logits: int) -> dict[str, LiveReader]:
    """A reader for each of a call's results whose gradient might show the loss."""
    output_layer = None if "logits" in results else output_layer_beside(model, call.module, min_logits)
    if output_layer is not None:  # The loop called the model's body, and applies the output layer itself.
        names = list(results)[:1]
    elif not (names := logit_names(results, call.grid, min_logits)):
        call = replace(call, convention=Convention(drops_last_token=True))
        names = logit_names(results, call.grid, min_logits)
    return {
        name: LiveReader(call, results[name].detach(), in_place_edits(results[name]), output_layer) for name in names
    }


def _read_at_hidden_states(result: Tensor, gradient: Tensor, layer: nn.Linear, call: Call) -> LossReading | None:
    """The gradient at the output layer's input is the gradient at the logits, times that layer's weight."""
    states = by_position(result, call.grid)
    gradients = by_position(gradient.reshape(result.shape), call.grid)
    is_sharded = hasattr(layer.weight, "to_local")
    if states is None or gradients is None or states.shape[-1] != layer.in_features or is_sharded:
        return None
    weight = layer.weight.detach().float()
    bias = 0 if layer.bias is None else layer.bias.detach().float()
    softmax = floats(torch.stack([(row.float() @ weight.T + bias).softmax(-1) @ weight for row in states]))
    seen = floats(gradients)
    last_id = len(weight) - 1  # A BOS or a pad id may have an embedding, and no logit.
    return fit_gradient(
        seen,
        softmax,
        np.broadcast_to(floats(weight.mean(0)), softmax.shape),
        [Candidate(ids, floats(weight[torch.from_numpy(ids.clip(0, last_id))])) for ids in call.likely_targets()],
        has_gradient=abs(seen).max(axis=-1) != 0,
        rounding=torch.finfo(gradients.dtype).eps,
        is_complete=True,
    )
