"""What a model must make of the tokens before: that they count, in their order, with or without a cache."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking.calls import Call, Ids, parameters_of
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.influence import change, other_tokens, tolerance, watched
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.recorder import local_part
from synthetic_zipf.checking.replay import MODEL_ERRORS
from synthetic_zipf.sampling.draws import Floats

_NO_EFFECT = 5e-6
_NEARLY_ZERO = 5e-3
_DECODED = 12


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
    if _effect(case, lambda earlier: other_tokens(case, earlier, draw=1)) > _NO_EFFECT:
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
    if _effect(case, lambda earlier: other_tokens(case, earlier, draw=1)) < 100 * max(_NO_EFFECT, case.rounding / 25):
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
    unless=("eval-not-repeatable", "sees-future", "rows-leak"),
)
def cache_differs(case: Case) -> Outcome:
    """In a model that takes `past_key_values`, a few tokens are decoded one by one after a prompt."""
    ids = torch.from_numpy(_documents(case)[:, : 4 * _DECODED]).to(case.replayer.device)
    call = _call_with_cache(case, ids)
    prompt = max(1, ids.shape[1] - _DECODED)
    try:
        full = watched(case, case.replayer.logits(call))
        decoded = _decoded(case, call, ids, prompt)
    except MODEL_ERRORS as error:
        raise Skip(f"decoding with a cache failed ({type(error).__name__})") from error
    moved = float(np.quantile(change(full[:, prompt:], decoded), 0.75))
    if moved > tolerance(case):
        return f"After a prompt of {prompt} tokens, cached decoding moves the logits by {moved:.2g} of their spread."
    return None


def _call_with_cache(case: Case, ids: Tensor) -> Call:
    """A call of the outermost module that takes a cache and gives logits, which an adapter's wrapper may hide."""
    for name, module in case.replayer.model.named_modules():
        parameters = parameters_of(module)
        if "past_key_values" in parameters:
            call = Call(name, {next(iter(parameters)): ids}, {}, case.mould.call.autocast)
            if "input_ids" in parameters:
                call = replace(call, positional={}, keywords={"input_ids": ids})
            return replace(call, keywords=call.keywords | ({"use_cache": False} if "use_cache" in parameters else {}))
    raise Skip("the model takes no past_key_values")


def _decoded(case: Case, call: Call, ids: Tensor, prompt: int) -> Floats:
    cache, logits = None, []
    with case.replayer.mode(call):
        for start, stop in [(0, prompt), *((place, place + 1) for place in range(prompt, ids.shape[1]))]:
            part = call.with_arrays({call.ids_name: ids[:, start:stop].cpu().numpy()})
            extra: dict[str, Any] = {"use_cache": True} if "use_cache" in call.keywords else {}
            output = case.replayer.output(replace(part, keywords=part.keywords | extra | {"past_key_values": cache}))
            logits.append(case.replayer.logits_of(output, part))
            cache = _cache_in(output)
    return watched(case, torch.cat(logits[1:], dim=1))


def _cache_in(output: Any) -> Any:
    if isinstance(output, tuple) and not hasattr(output, "past_key_values"):
        cache = next((part for part in output if not isinstance(part, Tensor | None)), None)
    else:
        cache = (
            output.get("past_key_values") if isinstance(output, Mapping) else getattr(output, "past_key_values", None)
        )
    if cache is None:
        raise Skip("the model returns no past_key_values")
    return cache
