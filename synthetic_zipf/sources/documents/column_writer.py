"""Writes drawn documents into the output columns: ids, mask, positions, entropy and text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Floats, Indices, Ranks
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.reader import Rows
from synthetic_zipf.sources.text.spelling import Spelling

SHAPE_COLUMNS = frozenset({"attention_mask", "position_ids"})
"""The columns that depend only on the documents' lengths, so that no token has to be drawn for them."""


@dataclass(frozen=True)
class ColumnWriter:
    """Maps ranks to token ids, puts EOS at the end of each uncut document, and pads."""

    ids: Ranks
    """The token id of each rank."""
    pad_token_id: int
    eos_token_id: int | None
    spelling: Spelling | None

    def write_shape(self, documents: Documents, out: Rows) -> None:
        if "attention_mask" in out:
            documents.write_mask(out["attention_mask"])
        if "position_ids" in out:
            documents.write_positions(out["position_ids"])

    def write_tokens(self, documents: Documents, ranks: Ranks, out: Rows) -> None:
        if "input_ids" in out:
            self.write_ids(documents, ranks, self.pad_token_id, out["input_ids"])
        if "entropy" in out:
            out["entropy"][:] = _row_entropy_bits(self._real_ids(documents, ranks))
        if "text" in out and self.spelling:
            out["text"][:] = self.spelling.texts(self._real_ids(documents, ranks))

    def _real_ids(self, documents: Documents, ranks: Ranks) -> Ranks:
        """A new array of the rows' ids, with -100 on padding."""
        ids = np.empty((len(documents.rows), documents.width), np.int32)
        self.write_ids(documents, ranks, IGNORE_INDEX, ids)
        return ids

    def write_ids(self, documents: Documents, ranks: Ranks, padding: int, out: NDArray[Any]) -> None:
        eos = -1 if self.eos_token_id is None else self.eos_token_id
        _write_ids(documents.bounds, documents.lengths, ranks, self.ids, eos, padding, out.ravel())


@kernel
def _write_ids(bounds: Indices, lengths: Indices, ranks: Ranks, ids: Ranks, eos: int, padding: int, out: Any) -> None:
    for document, length in enumerate(lengths):
        start, stop = bounds[document], bounds[document + 1]
        for t in range(np.uint64(start), np.uint64(stop)):  # Numba checks a signed index for being negative.
            out[t] = ids[np.uint32(ranks[t])]
        for t in range(np.uint64(start + length), np.uint64(stop)):
            out[t] = padding
        if eos >= 0 and start + length <= stop:
            out[start + length - 1] = eos


def _row_entropy_bits(ids: Ranks) -> Floats:
    """The entropy of each row's own token counts, without padding. Sorts `ids` in place."""
    ids.sort(axis=1)
    run_starts = np.flatnonzero(np.diff(ids, axis=1, prepend=IGNORE_INDEX - 1))
    counts = np.diff(run_starts, append=ids.size)
    is_token = ids.reshape(-1)[run_starts] >= 0
    row, counts = run_starts[is_token] // ids.shape[1], counts[is_token]
    shares = counts / np.bincount(row, counts)[row]
    # Computing this in nats would change its last bit, and rows must stay identical.
    return np.abs(np.bincount(row, shares * np.log2(shares)))
