"""Replays a model in float32 where it allows that, since a faint leak is lost in half precision."""

from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.tensors import tensors_in
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS, Replayer
from synthetic_zipf.checking.model.weights import sharded_modules

FLOAT32_ROUNDING = torch.finfo(torch.float32).eps

_MAX_WIDENED_WEIGHTS = 1 << 28
"""A float32 copy of more weights might not fit in memory."""


def use_best_precision(replayer: Replayer, calls: list[Call]) -> float:
    """Switches the replayer to float32 if all of `calls` run that way. Returns the rounding from then on."""
    rounding = rounding_of(replayer, calls[0])
    if rounding == FLOAT32_ROUNDING or sharded_modules(replayer.model):  # FSDP casts the weights in its own way.
        return rounding
    with ExitStack() as undo:
        _widen(replayer, undo)
        try:
            roundings = [rounding_of(replayer, call) for call in calls]
        except MODEL_ERRORS:
            return rounding
        replayer.at_exit.push(undo.pop_all())
    return roundings[0]


def rounding_of(replayer: Replayer, call: Call) -> float:
    """The epsilon of the coarsest arithmetic in a pass."""
    dtypes: set[torch.dtype] = set()

    def note_types(name: str, module: nn.Module, args: object, result: object) -> None:
        dtypes.update(tensor.dtype for tensor in tensors_in(result).values())

    with replayer.tapping(note_types):
        replayer.logits(call)
    return coarsest_rounding(dtypes, replayer.device)


def coarsest_rounding(used: Iterable[torch.dtype], device: torch.device) -> float:
    """The epsilon of arithmetic in those types on that device, and at best that of float32."""
    dtypes = {torch.float32, *used}
    if device.type == "cuda" and _multiplies_in_tf32(device):
        dtypes.add(torch.float16)  # TF32 has as many digits.
    return max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)


def _widen(replayer: Replayer, undo: ExitStack) -> None:
    replayer.allows_autocast = False
    undo.callback(setattr, replayer, "allows_autocast", True)
    if replayer.weight_count > _MAX_WIDENED_WEIGHTS:
        return
    for tensor in [*replayer.model.parameters(), *replayer.model.buffers()]:
        is_plain = type(tensor) in (nn.Parameter, Tensor)  # A subclass may be quantised.
        if is_plain and tensor.dtype in (torch.bfloat16, torch.float16):
            undo.callback(setattr, tensor, "data", tensor.data)
            tensor.data = tensor.data.float()


def _multiplies_in_tf32(device: torch.device) -> bool:
    """TF32 rounds a number that is just above 1 down to 1, and float32 does not."""
    just_above_one = torch.eye(64, device=device) * (1 + 2**-20)
    return bool((just_above_one @ just_above_one)[0, 0] == 1)
