"""What a model must make of the tokens before: that they count, in their order, with or without a cache."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking.calls import Call, Ids, parameters_of
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.influence import change, other_tokens, tolerance, watched
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.replay import MODEL_ERRORS
from synthetic_zipf.checking.weights import local_part
from synthetic_zipf.sampling.draws import Floats

_NO_EFFECT = 5e-6
_NEARLY_ZERO = 5e-3
_DECODED = 12
_CACHE_NAMES = ("past_key_values", "cache_params", "cache")
_OFFSET_NAMES = ("start_pos", "input_pos", "offset", "pos", "positions", "past_len", "past_length")


@probe(
    "ignores-context",
    fault="The tokens before the last have no effect.",
    cure="See that attention runs, along the positions, that its mask lets earlier tokens through, and that its "
    "result is added to the residual stream.",
    honest="A zero-initialised layer, before training. A bare look-up table on a first-order source.",
    unless=("eval-not-repeatable",),
)
def ignores_context(case: Case) -> Outcome:
    """Every token before a position is changed, for several positions."""
    if _effect_of_other_tokens(case) > _NO_EFFECT:
        return None
    if case.source.is_first_order and len(list(case.replayer.model.parameters())) <= 1:
        raise Skip("the model is a look-up table, which is all that this source needs")
    _unless_still_at_zero(case)
    return "Changing every token before the last left the logits as they were."


@probe(
    "ignores-order",
    fault="Reordering the earlier tokens has no effect.",
    cure="See that positions reach the model: position embeddings are added, or RoPE turns queries and keys along "
    "the sequence axis, and position_ids count up.",
    honest="A zero-initialised layer, before training. Recurrent models, and deep ones without position encodings.",
    unless=("eval-not-repeatable", "ignores-context"),
)
def ignores_order(case: Case) -> Outcome:
    """The tokens before a position are reversed, for several positions."""
    if _effect(case, lambda earlier: earlier[:, ::-1]) > _NO_EFFECT:
        return None
    if _effect_of_other_tokens(case) < max(100 * _NO_EFFECT, 4 * case.rounding):
        raise Skip("earlier tokens have too little effect so far")
    if not (case.is_precise or case.is_trained or case.has_run_long):
        raise Skip("in half precision, order shows only after training")
    _unless_still_at_zero(case)
    return "Reversing the tokens before the last left the logits as they were, though changing them did not."


def _effect(case: Case, alter: Callable[[Ids], Ids]) -> float:
    """How far the logits at a position typically move when the tokens before it are altered; the most of several."""
    mould = case.mould
    if mould.width < 4:
        raise Skip("the documents are too short")
    ids = _documents(case)
    logits, fits = mould.logits(ids)
    effects = []
    for place in {2, 3, mould.width // 2, mould.width - 1}:
        altered = np.hstack([alter(ids[:, :place]), ids[:, place:]])
        moved = change(watched(case, logits[:, place]), watched(case, mould.logits(altered)[0][:, place]))
        effects.append(float(np.median(moved[fits[:, place]])))
    return max(effects)


def _effect_of_other_tokens(case: Case) -> float:
    return _effect(case, lambda earlier: other_tokens(case, earlier, draw=1))


def _documents(case: Case) -> Ids:
    return other_tokens(case, np.zeros((case.mould.rows, case.mould.width), np.int64))


def _unless_still_at_zero(case: Case) -> None:
    if case.is_trained or case.has_run_long:
        return
    for name, tensor in case.replayer.model.named_parameters():
        is_weight = tensor.requires_grad and not tensor.is_meta and "bias" not in name.rpartition(".")[2]
        if is_weight and local_part(tensor).float().square().mean().sqrt() < _NEARLY_ZERO:
            raise Skip(f"{name} is still about zero, and may hide what training would show")


@probe(
    "cache-differs",
    fault="Decoding with a cache differs from the full pass.",
    cure="Count a new token's position from the length of the cache, store keys after RoPE, and let a single query "
    "attend to every cached key: is_causal=True hides all but the first.",
    unless=("eval-not-repeatable", "sees-future", "rows-leak", "ignores-context", "ignores-order"),
)
def cache_differs(case: Case) -> Outcome:
    """In a model that takes `past_key_values` or `cache`, a few tokens are decoded one by one after a prompt. It
    gets only the new token and the cache."""
    ids = _documents(case)[:, : 4 * _DECODED]
    call, argument = _call_with_cache(case, ids)
    prompt = max(1, ids.shape[1] - _DECODED)
    try:
        full = watched(case, case.replayer.logits(call))
        decoded = _decoded(case, call, argument, prompt)
    except MODEL_ERRORS as error:
        raise Skip(f"decoding with a cache failed ({type(error).__name__})") from error
    if (moved := np.quantile(change(full[:, prompt:], decoded), 0.75)) > tolerance(case, reshaped=True):
        return f"After a prompt of {prompt} tokens, cached decoding moves the logits by {moved:.2g} of their spread."
    return None


def _call_with_cache(case: Case, ids: Ids) -> tuple[Call, str]:
    """A call of the outermost module that takes a cache, which an adapter's wrapper may hide; and the cache's name."""
    for name, module in case.replayer.model.named_modules():
        parameters = parameters_of(module)
        if argument := next((argument for argument in _CACHE_NAMES if argument in parameters), None):
            if told := parameters.keys() & _OFFSET_NAMES:
                raise Skip(f"decoding needs {min(told)} from its caller")
            has_switch = "use_cache" in parameters or hasattr(getattr(module, "config", None), "use_cache")
            keywords: dict[str, Any] = {"use_cache": False} if has_switch else {}
            first = "input_ids" if "input_ids" in parameters else next(iter(parameters))
            keywords[first] = torch.from_numpy(ids).to(case.replayer.device)
            return Call(name, {}, keywords, case.mould.call.autocast), argument
    raise Skip("the model takes no cache")


def _decoded(case: Case, call: Call, argument: str, prompt: int) -> Floats:
    extra: dict[str, Any] = {"use_cache": True} if "use_cache" in call.keywords else {}
    logits = []
    with case.replayer.mode(call):
        for start, stop in pairwise([0, *range(prompt, call.ids.shape[1] + 1)]):
            part = call.with_arrays({call.ids_name: call.ids[:, start:stop]})
            output = case.replayer.output(replace(part, keywords=part.keywords | extra))
            logits.append(case.replayer.logits_of(output, part))
            extra[argument] = _cache_in(output.returned, argument)
    return watched(case, torch.cat(logits[1:], dim=1))


def _cache_in(output: Any, argument: str) -> Any:
    cache = output.get(argument) if isinstance(output, Mapping) else getattr(output, argument, None)
    if cache is None and isinstance(output, tuple):
        cache = next((part for part in output if not isinstance(part, Tensor | None)), None)
    if cache is None:
        raise Skip("the model returns no cache")
    return cache
