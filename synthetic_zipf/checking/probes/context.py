"""The tokens before a position must have an effect on its logits, and so must their order."""

from collections.abc import Callable, Iterator

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.model.comparer import change
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments

_EARLY_PLACES = (2, 3)
"""Here a few earlier tokens are the whole context, so their effect is at its largest."""

IGNORES_CONTEXT = Fault(
    "ignores-context",
    summary="The tokens before the last have no effect. Or, in `chat`, the prompt has none on the reply.",
    cure="Check that attention runs along the positions, that its mask lets earlier tokens through, and that its "
    "result is added to the residual stream.",
    not_reported="A zero-initialised layer, before training. A bare look-up table on a first-order source.",
    lies_in="model",
)


@IGNORES_CONTEXT.probe(ModelView)
def earlier_tokens_do_nothing(model: ModelView) -> Evidence | None:
    """Every token before a position is changed, for several positions."""
    if any(effect > tolerances.NO_EFFECT for effect in _effects_of_other_tokens(model)):
        return None
    if model.source.is_first_order and model.is_lookup_table:
        raise Skip("the model is a look-up table, which is all that this source needs")
    _skip_if_zero_initialised(model)
    return Evidence("Changing every token before the last left the logits as they were.")


@IGNORES_CONTEXT.extra_probe(ModelView)
def prompt_does_nothing(model: ModelView) -> Evidence | None:
    """In a batch of the run, every word of each prompt is changed."""
    if not isinstance(model.source, ChatDocuments):
        return None
    call, comparer = model.batches[0].call, model.comparer
    found = model.source.conversations(call.ids)
    if not len(found):
        return None
    in_prompt = np.zeros(call.ids.shape, np.bool_)
    in_prompt.put(found.offsets[:, : found.prompt_len], True)
    altered = call.with_ids(comparer.other_tokens(call.ids, in_prompt))
    effects = change(comparer.logits(call), comparer.logits(altered))
    if effects.take(found.reply_starts - 1).max() > tolerances.NO_EFFECT:
        return None
    _skip_if_zero_initialised(model)
    return Evidence(
        "Changing every word of the prompts left the logits of each reply's first word as they were.",
        cure="Mask the prompt in the labels only. attention_mask must be 1 on it, and any window must reach it.",
    )


IGNORES_ORDER = Fault(
    "ignores-order",
    summary="Reordering the earlier tokens has no effect.",
    cure="Check that positions reach the model: position embeddings are added, or RoPE turns queries and keys along "
    "the sequence axis, and position_ids count up.",
    not_reported="A zero-initialised layer, before training. Recurrent models, and deep ones without position "
    "encodings.",
    lies_in="model",
)


@IGNORES_ORDER.probe(ModelView)
def order_does_nothing(model: ModelView) -> Evidence | None:
    """The tokens before a position are reversed, for several positions."""
    if any(effect > tolerances.NO_EFFECT for effect in _effects(model, lambda earlier: earlier[:, ::-1])):
        return None
    clear_effect = max(tolerances.CLEAR_EFFECT, tolerances.CLEAR_EFFECT_ROUNDINGS * model.comparer.rounding)
    if max(_effects_of_other_tokens(model)) < clear_effect:
        raise Skip("earlier tokens have too little effect so far")
    if not (model.comparer.is_float32 or _has_had_training(model)):
        raise Skip("in half precision, order shows only after training")
    _skip_if_zero_initialised(model)
    return Evidence("Reversing the tokens before the last left the logits as they were, though changing them did not.")


def _effects(model: ModelView, alter: Callable[[Ids], Ids]) -> Iterator[float]:
    """For several places, how far the logits there typically move when the tokens before are altered."""
    width = model.template.width
    if width <= max(_EARLY_PLACES):
        raise Skip("the documents are too short")
    documents = model.documents
    for place in sorted({*_EARLY_PLACES, width // 2, width - 1}):
        altered = np.hstack([alter(documents[:, :place]), documents[:, place:]])
        yield model.effect_at(place, altered)


def _effects_of_other_tokens(model: ModelView) -> Iterator[float]:
    return _effects(model, lambda earlier: model.comparer.other_tokens(earlier, seed=1))


def _has_had_training(model: ModelView) -> bool:
    return model.is_trained or model.history.is_long


def _skip_if_zero_initialised(model: ModelView) -> None:
    if not _has_had_training(model) and (name := model.weight_near_zero()):
        raise Skip(f"{name} is still about zero, and may hide what training would show")
