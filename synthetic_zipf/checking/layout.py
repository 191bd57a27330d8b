"""Which positions of a batch hold documents and which hold padding, with or without a mask to say so."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls import Call, Ids
from synthetic_zipf.sources.documents.boundaries import Mask, continues_document, real_tokens
from synthetic_zipf.sources.language import LanguageSource


@dataclass(frozen=True)
class Layout:
    """A position that is neither `real` nor `padding` might be either, and no probe judges it."""

    ids: Ids
    real: Mask
    padding: Mask
    continues: Mask
    drawn: Mask
    """The real tokens that the source draws: not those that begin or end a document, or come from a template."""

    @classmethod
    def of(
        cls, source: LanguageSource, ids: Ids, mask: NDArray[Any] | None = None, positions: NDArray[Any] | None = None
    ) -> "Layout":
        usable = source.vocabulary.ranks_of(ids) >= 0
        if mask is not None and not mask.all():
            real = real_tokens(ids, mask)
            padding = ~real
        else:
            real, padding = _by_ids(source, ids, usable)
            if mask is not None:
                real = ~padding
        return cls(ids, real, padding, continues_document(real, positions), real & usable)

    @classmethod
    def of_call(cls, source: LanguageSource, call: Call, positions: NDArray[Any] | None = None) -> "Layout":
        masks = [(call.per_token[name] != 0) == real for name, real in call.masks.items()]
        if positions is None and call.positions:
            positions = call.per_token[call.positions]
        return cls.of(source, call.ids, np.all(masks, axis=0) if masks else None, positions)

    @cached_property
    def starts(self) -> Mask:
        return self.real & ~self.continues

    @cached_property
    def documents(self) -> Ids:
        """At each real token, the number of its document in the batch."""
        return np.cumsum(self.starts).reshape(self.ids.shape) - 1

    @cached_property
    def places(self) -> Ids:
        """At each real token, its place in its document."""
        columns = np.arange(self.ids.shape[1])
        return columns - np.maximum.accumulate(columns * self.starts, axis=1)

    @property
    def is_packed(self) -> bool:
        return bool(self.starts.sum(axis=1).max() > 1)

    def unpacked(self, values: NDArray[Any], fill: Any = 0, width: int | None = None) -> NDArray[Any]:
        """`values` with a row for each document, cut to `width`."""
        width = width or self.ids.shape[1]
        kept = self.real & (self.places < width)
        rows = np.full((self.starts.sum(), width), fill, values.dtype)
        rows[self.documents[kept], self.places[kept]] = values[kept]
        return rows


def _by_ids(source: LanguageSource, ids: Ids, usable: Mask) -> tuple[Mask, Mask]:
    """Padding is a run of one id, which the source never draws, at either end of a row and nowhere else."""
    leading = np.logical_and.accumulate((ids == ids[:, :1]) & ~usable, axis=1)
    trailing = np.logical_and.accumulate(ids[:, ::-1] == ids[:, -1:], axis=1)[:, ::-1]
    # The one beside the document may be its own BOS or EOS.
    first = trailing & (np.cumsum(trailing, axis=1) == 1)
    last = leading & (np.cumsum(leading, axis=1) == leading.sum(axis=1, keepdims=True))
    padding = (leading & ~last) | (trailing & ~usable & ~first)
    padding &= ~np.isin(ids, ids[~(leading | trailing | usable)])  # Such an id also stands amid documents.
    is_pad = ids == source.pad_token_id
    may_be_padding = trailing & (~usable | (is_pad & (source.min_seq_len is not None) & (not source.packed)))
    return ~padding & (~may_be_padding | (first & (ids == source.eos_token_id))), padding
