"""Tells whether a batch has its documents along its rows, or down its columns."""

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.rows.origin import Origin, origin_of
from synthetic_zipf.checking.rows.row_finder import surprise_nats
from synthetic_zipf.sources.language import LanguageSource


def is_time_major(source: LanguageSource, ids: Ids) -> bool:
    """Whether `ids` are (positions, rows)."""
    if _is_likelier_along_rows(source, ids):
        return False
    if _is_likelier_along_rows(source, ids.T):
        return True
    # The batch is small, or the source has little context. Searching its splits takes longer, but needs neither.
    return origin_of(source, [ids]) is not Origin.SOURCE and origin_of(source, [ids.T]) is Origin.SOURCE


def _is_likelier_along_rows(source: LanguageSource, ids: Ids) -> bool:
    """Whether the source finds the batch clearly likelier when it is read along the rows than down the columns."""
    size = source.seq_len // 2 + 1
    corner = ids[:size, :size].clip(0)
    # If the columns are the documents, repeated ones, or a prefix that all share, would make the rows likely too.
    if len(np.unique(corner.T, axis=0)) < tolerances.MIN_DISTINCT_ROW_SHARE * corner.shape[1]:
        return False
    row_varies = (corner != corner[:, :1]).any(axis=1, keepdims=True)
    along = surprise_nats(source, {"input_ids": corner})
    down = surprise_nats(source, {"input_ids": corner.T}).T
    counted = row_varies & (along > 0) & (down > 0)
    limit = tolerances.TRANSPOSED_SURPRISE_SHARE * down[counted].sum() - tolerances.TRANSPOSED_MARGIN_NATS
    return bool(along[counted].sum() < limit)
