"""Which positions of a batch hold documents and which hold padding, with or without a mask to say so."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.documents.boundaries import Mask, continues_document, real_tokens
from synthetic_zipf.sources.language import LanguageSource


@dataclass(frozen=True)
class Layout:
    """Masks in the shape of `ids`. A position that is neither `real` nor `padding` is unknown, and not judged."""

    ids: Ids
    real: Mask
    padding: Mask
    continues: Mask
    """The real tokens that belong to the same document as the token before them."""
    drawn: Mask
    """The real tokens whose ids the source draws. A BOS, an EOS or a token of a template is real but not drawn."""

    @classmethod
    def of(
        cls, source: LanguageSource, ids: Ids, mask: NDArray[Any] | None = None, positions: NDArray[Any] | None = None
    ) -> "Layout":
        is_drawable = is_source_token(source, ids)
        if mask is None:
            padding = _padding_by_ids(ids, is_drawable)
            real = ~padding & ~_may_be_padding(source, ids, is_drawable)
        elif mask.all():  # Some collators add a mask of ones to rows that are already padded.
            padding = _padding_by_ids(ids, is_drawable)
            padding &= padding.sum(axis=1).max() > 1  # A single one may be an EOS that was added twice.
            real = ~padding
        else:
            real = real_tokens(ids, mask)
            padding = ~real
        return cls(ids, real, padding, continues_document(real, positions), real & is_drawable)

    @classmethod
    def of_call(cls, source: LanguageSource, call: Call, positions: NDArray[Any] | None = None) -> "Layout":
        """By the call's masks, and by its position ids unless others are given."""
        masks = [(call.per_token[name] != 0) == real for name, real in call.masks.items()]
        if positions is None and call.positions_name:
            positions = call.per_token[call.positions_name]
        return cls.of(source, call.ids, np.all(masks, axis=0) if masks else None, positions)

    @classmethod
    def of_rows(cls, source: LanguageSource, rows: Rows) -> "Layout":
        """Of rows as the source gave them."""
        ids = rows["input_ids"].astype(np.int64)
        return cls.of(source, ids, rows.get("attention_mask", np.ones_like(ids)), rows.get("position_ids"))

    @cached_property
    def starts(self) -> Mask:
        """The first token of each document."""
        return self.real & ~self.continues

    @cached_property
    def places(self) -> Ids:
        """At each real token, its index in its document."""
        columns = np.arange(self.ids.shape[1])
        latest_start = np.maximum.accumulate(columns * self.starts, axis=1)
        return columns - latest_start

    @property
    def is_packed(self) -> bool:
        return bool(self.starts.sum(axis=1).max() > 1)

    @property
    def is_padded(self) -> bool:
        return bool(self.padding.any())

    def by_document(self, values: NDArray[Any], fill: Any = 0, width: int | None = None) -> NDArray[Any]:
        """`values`, which have the shape of `ids`, with a row for each document. Rows are cut or filled to `width`."""
        width = width or self.ids.shape[1]
        document_numbers = np.cumsum(self.starts).reshape(self.ids.shape) - 1
        kept = self.real & (self.places < width)
        rows = np.full((self.starts.sum(), width), fill, values.dtype)
        rows[document_numbers[kept], self.places[kept]] = values[kept]
        return rows


def is_source_token(source: LanguageSource, ids: Ids) -> Mask:
    """Whether the source draws each id. It draws no BOS, EOS or other special token."""
    is_drawn: Mask = source.vocabulary.ranks_of(ids) >= 0
    return is_drawn


def _padding_by_ids(ids: Ids, is_drawable: Mask) -> Mask:
    """Padding is a run of one id that the source never draws, at either end of a row and nowhere else."""
    leading = _first_run(ids) & ~is_drawable
    trailing = _last_run(ids)
    # The token of a run that touches the document may be that document's own BOS or EOS.
    last_leading = _first_true(leading[:, ::-1])[:, ::-1]
    padding = (leading & ~last_leading) | (trailing & ~is_drawable & ~_first_true(trailing))
    ids_inside_documents = ids[~(leading | trailing | is_drawable)]
    padding &= ~np.isin(ids, ids_inside_documents)
    return padding


def _may_be_padding(source: LanguageSource, ids: Ids, is_drawable: Mask) -> Mask:
    """The end of a row, if it repeats an id that could be padding. The source's own EOS is a real token."""
    trailing = _last_run(ids)
    source_pads = source.min_seq_len is not None and not source.packed
    could_pad = ~is_drawable | ((ids == source.pad_token_id) & source_pads)
    is_eos = _first_true(trailing) & (ids == source.eos_token_id)
    doubtful: Mask = trailing & could_pad & ~is_eos
    return doubtful


def _first_run(ids: Ids) -> Mask:
    """In each row, the first token and the equal ones that follow it directly."""
    run: Mask = np.logical_and.accumulate(ids == ids[:, :1], axis=1)
    return run


def _last_run(ids: Ids) -> Mask:
    return _first_run(ids[:, ::-1])[:, ::-1]


def _first_true(mask: Mask) -> Mask:
    first: Mask = mask & (np.cumsum(mask, axis=1) == 1)
    return first
