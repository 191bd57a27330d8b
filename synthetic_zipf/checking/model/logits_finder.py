"""Finds out how to call a model so that it gives logits. The call that a loop made may give only a loss."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking.calls.call import LABEL_NAMES, Call, Convention
from synthetic_zipf.checking.calls.modules import forward_parameters, output_layer_beside, positional_names
from synthetic_zipf.checking.calls.tensors import tensors_in
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS, Output, Replayer
from synthetic_zipf.checking.skip import Refusal

_Rewrite = Callable[[Call], Call]


class LogitsFinder:
    """Remembers what worked for each set of arguments, so that the search runs once."""

    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._known: dict[tuple[Any, ...], tuple[_Rewrite, Convention]] = {}

    def giving_logits(self, call: Call) -> Call:
        """The call, or the nearest to it that gives logits in both modes. Raises a `ValueError` if there is none."""
        key = (call.module, *call.positional, *call.keywords)
        if key not in self._known:
            self._known[key] = self._search(call)
        rewrite, convention = self._known[key]
        return replace(rewrite(call), convention=convention)

    def _search(self, call: Call) -> tuple[_Rewrite, Convention]:
        errors = []
        for rewrite in self._rewrites(call):
            try:
                return rewrite, self._convention_of(rewrite(call))
            except MODEL_ERRORS as error:
                errors.append(error)
        if isinstance(errors[0], ValueError):
            raise errors[0]
        raise Refusal(
            f"{type(self._replayer.model).__name__} failed on ids of shape {call.ids.shape} up to {call.ids.max()} "
            f"({errors[0]}): see that it maps ids to logits, and fits the source's vocab_size and seq_len."
        ) from errors[0]

    def _rewrites(self, call: Call) -> list[_Rewrite]:
        """The changes to try, in order."""
        on_whole_model: list[_Rewrite] = [_whole_model_without_labels, self._whole_model_with_labels]
        if output_layer_beside(self._replayer.model, call.module, self._replayer.min_logits):
            return [*on_whole_model, _unchanged]  # The loop called only the body, which gives hidden states.
        inside = [partial(_with_convention, logits_at=place) for place in ("loss", "last module")]
        return [_unchanged, _without_labels, *on_whole_model, *inside]

    def _whole_model_with_labels(self, call: Call) -> Call:
        """Without labels, some models fail, and some give only the last position's logits."""
        parameters = forward_parameters(self._replayer.model)
        labels = {name: call.ids_tensor for name in LABEL_NAMES if name in parameters}
        return replace(call, module="", keywords=call.keywords | labels)

    def _convention_of(self, call: Call) -> Convention:
        """Reads the convention off the shapes of one pass. Raises unless it gives logits in both modes."""
        replayer = self._replayer
        with replayer.mode(call):
            output = replayer.run(call)
        if self._is_vocabulary_first(call, output):
            call = _with_convention(call, is_vocabulary_first=True)
        shorter = _with_convention(call, drops_last_token=True)
        if replayer.find_logits(output, call) is None and replayer.find_logits(output, shorter) is not None:
            call = shorter
        replayer.logits_in(output, call)
        replayer.logits(call, training=True)
        return call.convention

    def _is_vocabulary_first(self, call: Call, output: Output) -> bool:
        """Whether a result's last axis is the positions. The vocabulary may be as long, so shorter rows are tried."""
        rows, width = call.ids.shape
        if not _ends_with_axis(output, rows, width, width):
            return False
        shorter = call.map(lambda _, tensor: tensor[:, :-1] if tensor.shape[1:] == (width,) else tensor)
        try:
            with self._replayer.mode(shorter):
                return _ends_with_axis(self._replayer.run(shorter), rows, width, width - 1)
        except MODEL_ERRORS:
            return False


def usual_call(replayer: Replayer, batch: Mapping[str, Any]) -> Call:
    """The usual way to give a batch to this model: the columns that it takes, without the labels."""
    parameters = forward_parameters(replayer.model)
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    keywords = {}
    for name, value in batch.items():
        is_taken = name not in LABEL_NAMES and (takes_any_keyword or name in parameters)
        if is_taken or name == "input_ids":
            is_array = isinstance(value, Tensor | np.ndarray)
            keywords[name] = torch.as_tensor(value).to(replayer.device) if is_array else value
    if any(hasattr(getattr(module, "config", None), "use_cache") for module in replayer.model.modules()):
        keywords["use_cache"] = False  # With a cache, transformers attends across packed documents.
    args = () if "input_ids" in parameters else (keywords.pop("input_ids"),)
    return Call.of("", positional_names(replayer.model), args, keywords)


def _unchanged(call: Call) -> Call:
    return call


def _without_labels(call: Call) -> Call:
    """A fused loss makes no logits. So this drops the labels, and the switches that ask for a loss or fewer logits."""
    labels = {*call.label_shifts, *LABEL_NAMES}
    call = call.map(lambda name, tensor: None if name in labels else tensor)
    keywords = {}
    for name, value in call.keywords.items():
        # Such switches have many names, as in return_loss=True. use_cache stays, since it changes attention.
        is_switch = name == "logits_to_keep" or (value is True and name != "use_cache")
        if value is not None and not is_switch:
            keywords[name] = value
    return replace(call, keywords=keywords)


def _whole_model_without_labels(call: Call) -> Call:
    return replace(_without_labels(call), module="")


def _with_convention(call: Call, **changes: Any) -> Call:
    return replace(call, convention=replace(call.convention, **changes))


def _ends_with_axis(output: Output, rows: int, width: int, size: int) -> bool:
    """Whether the first result with three axes is (`rows`, anything, `size`), in a way that `by_position` misses.

    That function knows a transposed view, unless the vocabulary is as long as the call's `width`.
    """
    first = next((tensor for tensor in tensors_in(output.returned).values() if tensor.ndim == 3), None)
    if first is None or (first.shape[0], first.shape[2]) != (rows, size):
        return False
    return first.is_contiguous() or first.shape[1] == width
