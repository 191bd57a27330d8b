"""Finds the padding and the document starts in any batch. Scoring, measuring and checking share these rules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX

Mask = NDArray[np.bool_]


def real_tokens(ids: NDArray[Any], attention_mask: NDArray[Any] | None = None) -> Mask:
    """The positions that are neither masked nor -100."""
    real: Mask = ids != IGNORE_INDEX
    if attention_mask is not None:
        real &= attention_mask != 0
    return real


def before_padding(ids: NDArray[Any], pad_token_id: int, eos_token_id: int | None = None) -> Mask:
    """Infers the attention mask of right-padded rows. If EOS is also the pad id, the first trailing one is a token."""
    mask: Mask = np.logical_or.accumulate(ids[..., ::-1] != pad_token_id, axis=-1)[..., ::-1]
    if pad_token_id == eos_token_id:
        mask = np.concatenate((np.ones_like(mask[..., :1]), mask[..., :-1]), axis=-1)
    return mask


def continues_document(real: Mask, position_ids: NDArray[Any] | None = None) -> Mask:
    """Whether each position holds a token of the same document as the position before it, along the last axis.

    Every other real token begins a document: at a row's start, after a masked position, or where its position id is 0.
    """
    continues = np.zeros(real.shape, np.bool_)
    np.logical_and(real[..., 1:], real[..., :-1], out=continues[..., 1:])
    if position_ids is not None:
        continues &= position_ids != 0
    return continues
