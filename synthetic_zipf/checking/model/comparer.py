"""Compares a model's logits for different tokens."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.tensors import Ids, floats
from synthetic_zipf.checking.model.precision import FLOAT32_ROUNDING
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

_COMMON_IDS = 512


class Comparer:
    """Works with the source's commonest ids: only they are put into calls, and only their logits are compared."""

    def __init__(self, replayer: Replayer, source: LanguageSource, rounding: float) -> None:
        self.replayer = replayer
        self.common_ids: Ids = source.vocabulary.ids[:_COMMON_IDS].astype(np.int64)
        self.rounding = rounding
        """The epsilon of the model's coarsest arithmetic."""
        self._known: WeakKeyDictionary[Call, dict[bool, Floats]] = WeakKeyDictionary()

    @property
    def is_float32(self) -> bool:
        return self.rounding <= FLOAT32_ROUNDING

    @property
    def same_shape_tolerance(self) -> float:
        """The `change` that rounding stays under, between calls of the same shape."""
        return max(tolerances.MIN_LOGIT_CHANGE, tolerances.SAME_SHAPE_ROUNDINGS * self.rounding)

    @property
    def other_shape_tolerance(self) -> float:
        """The same, between calls whose tokens stand in other places."""
        return max(tolerances.MIN_LOGIT_CHANGE, tolerances.OTHER_SHAPE_ROUNDINGS * self.rounding)

    def logits(self, call: Call, *, training: bool = False) -> Floats:
        """The `comparable` logits of a call. Asking again with the same `Call` object costs no pass."""
        by_mode = self._known.setdefault(call, {})
        if training not in by_mode:
            by_mode[training] = self.comparable(self.replayer.logits(call, training=training))
        return by_mode[training]

    def comparable(self, logits: Tensor) -> Floats:
        """The logits of the common ids, less their mean, which a softmax ignores."""
        values = floats(logits[..., torch.from_numpy(self.common_ids)])
        values = np.nan_to_num(values, posinf=0, neginf=0)
        centred: Floats = values - values.mean(axis=-1, keepdims=True)
        return centred

    def other_tokens(self, ids: Ids, where: Mask | bool = True, seed: int = 0) -> Ids:
        """`ids`, with another common id at each position of `where`."""
        choices = self.common_ids
        picks = np.random.default_rng(seed).integers(len(choices), size=ids.shape)
        picks += choices[picks] == ids
        return np.where(where, choices[picks % len(choices)], ids)


def change(before: Floats, after: Floats) -> Floats:
    """How far the logits moved at each position, as a share of the spread of all the logits."""
    spread = np.sqrt(np.mean(before**2))
    if spread == 0:
        raise Skip("the logits are all equal so far")
    moved: Floats = np.sqrt(np.mean((after - before) ** 2, axis=-1)) / spread
    return moved
