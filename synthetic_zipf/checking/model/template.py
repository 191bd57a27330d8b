"""Puts documents of our choice into a call that the run made."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids, holds_ahead
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True)
class BatchTemplate:
    """A call with one slot in each row, which takes a document.

    Everything else in the call stays as the model expects it: a BOS token, a mask of the user's own, the batch size.
    """

    call: Call
    starts: Ids
    """The column at which each row's slot begins."""
    lengths: Ids
    width: int
    """The most tokens of a document that any slot takes."""
    pad_token_id: int
    unscored: Mask
    """For each row and each place in a document, whether the run's loss left out what is predicted there."""

    @classmethod
    def of(cls, source: LanguageSource, call: Call, layout: Layout, unscored: Mask | None = None) -> "BatchTemplate":
        """`unscored` has the shape of the call's ids."""
        starts, lengths = _longest_drawn_runs(layout)
        unscored_places = np.zeros((len(starts), source.seq_len), np.bool_)
        if unscored is not None:
            for row, (start, length) in enumerate(zip(starts, np.minimum(lengths, source.seq_len), strict=True)):
                unscored_places[row, :length] = unscored[row, start : start + length]
        if call.can_be_reshaped:  # Then we can rebuild the call, with a slot of full length in every row.
            longest = lengths.argmax()
            prefix = _prefix(layout, longest, starts[longest])
            rows = len(call.ids)
            columns = min(call.ids.shape[1], len(prefix) + source.seq_len)
            ids = np.full((rows, columns), source.vocabulary.ids[0], np.int64)
            ids[:, : len(prefix)] = prefix
            call = call.with_documents(ids, np.ones(ids.shape, np.bool_))
            starts, lengths = np.full(rows, len(prefix)), np.full(rows, columns - len(prefix))
        width = min(int(lengths.max()), source.seq_len)
        return cls(call, starts, lengths, width, source.pad_token_id, unscored_places[:, :width])

    @property
    def rows(self) -> int:
        return len(self.starts)

    @property
    def has_room(self) -> Mask:
        """For each row and each place in a document, whether the slot reaches that far."""
        has_room: Mask = np.arange(self.width) < self.lengths[:, None]
        return has_room

    @property
    def columns(self) -> Ids:
        """For each row and each place in a document, its column in the call. It is 0 where there is no room."""
        return np.where(self.has_room, self.starts[:, None] + np.arange(self.width), 0)

    def fill(self, ids: Ids, real: Mask | None = None) -> Call:
        """The call with a document in each slot. `ids` and `real` are (rows, width)."""
        placed = self.has_room if real is None else self.has_room & real
        filled = self.spread(ids, placed, self.call.ids)
        if real is None or not self.call.can_be_reshaped:
            return self.call.with_ids(filled)
        ends = self.starts + placed.sum(axis=1)
        is_inside = np.arange(filled.shape[1]) < ends[:, None]
        return self.call.with_documents(np.where(is_inside, filled, self.pad_token_id), is_inside)

    def spread(self, values: NDArray[T], where: Mask, background: NDArray[T]) -> NDArray[T]:
        """A copy of `background`, which has the call's shape, with the `values` at `where` written into the slots."""
        result = background.copy()
        result[np.nonzero(where)[0], self.columns[where]] = values[where]
        return result


def _longest_drawn_runs(layout: Layout) -> tuple[Ids, Ids]:
    """In each row, the start and the length of the longest run of drawn tokens within one document."""
    continues_run = layout.continues & holds_ahead(layout.drawn, -1)
    runs = replace(layout, real=layout.drawn, continues=continues_run)
    length_so_far = (runs.places + 1) * layout.drawn
    lengths = length_so_far.max(axis=1)
    return length_so_far.argmax(axis=1) + 1 - lengths, lengths


def _prefix(layout: Layout, row: np.intp, start: int) -> Ids:
    """What the loop put before the drawn tokens at `start`, such as a BOS. Nothing, if that has drawn tokens too."""
    before = slice(start - layout.places[row, start], start)
    return layout.ids[row, :0] if layout.drawn[row, before].any() else layout.ids[row, before]
