"""Tells whether a batch has its documents along its rows, or down its columns."""

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.rows.origin import Origin, origin_of
from synthetic_zipf.checking.rows.row_finder import surprise_nats
from synthetic_zipf.sources.language import LanguageSource


def is_time_major(source: LanguageSource, ids: Ids) -> bool:
    """Whether `ids` are (positions, rows)."""
    if _is_likelier_down_columns(source, ids.T):
        return False
    if _is_likelier_down_columns(source, ids):
        return True
    # The batch is small, or the source has little context. Searching its splits takes longer, but needs neither.
    return origin_of(source, [ids]) is not Origin.SOURCE and origin_of(source, [ids.T]) is Origin.SOURCE


def _is_likelier_down_columns(source: LanguageSource, ids: Ids) -> bool:
    """Whether the source finds the batch clearly likelier when it is read down the columns."""
    size = source.seq_len // 2 + 1
    corner = ids[:size, :size].clip(0)
    # Repeated rows, or a prefix that all rows share, would make the columns likely too.
    if len(np.unique(corner, axis=0)) < tolerances.MIN_DISTINCT_ROW_SHARE * len(corner):
        return False
    column_varies = (corner != corner[0]).any(axis=0)
    down = surprise_nats(source, {"input_ids": corner.T}).T
    across = surprise_nats(source, {"input_ids": corner})
    counted = column_varies & (down > 0) & (across > 0)
    limit = tolerances.TRANSPOSED_SURPRISE_SHARE * across[counted].sum() - tolerances.TRANSPOSED_MARGIN_NATS
    return bool(down[counted].sum() < limit)
