"""Decoding with a key-value cache must give the logits of the full pass."""

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.model.comparer import change
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.model import ModelView

_MAX_PROMPT_TOKENS = 36
_DECODED_TOKENS = 12

CACHE_DIFFERS = Fault(
    "cache-differs",
    summary="Decoding with a cache differs from the full pass.",
    cure="Count a new token's position from the length of the cache, store keys after RoPE, and let a single query "
    "attend to every cached key: is_causal=True hides all but the first.",
    lies_in="model",
)


@CACHE_DIFFERS.probe(ModelView)
def decoding_differs(model: ModelView) -> Evidence | None:
    """In a model that takes `past_key_values`, `cache_params` or `cache`, a few tokens are decoded one by one after a
    prompt. The model gets only the new token and the cache."""
    documents = model.documents[:, : _MAX_PROMPT_TOKENS + _DECODED_TOKENS]
    prompt_length = max(1, documents.shape[1] - _DECODED_TOKENS)
    try:
        with_cache, without_cache = model.logits_with_and_without_cache(documents, prompt_length)
    except MODEL_ERRORS as error:
        raise Skip(f"decoding with a cache failed ({type(error).__name__})") from error
    moved = np.quantile(change(without_cache, with_cache), tolerances.TYPICAL_QUANTILE)
    if moved <= model.comparer.other_shape_tolerance:
        return None
    return Evidence(
        f"After a prompt of {prompt_length} tokens, cached decoding moves the logits by {moved:.2g} of their spread."
    )
