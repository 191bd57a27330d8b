"""Refuses a run that is not next-token prediction on rows of ids, which every probe would misread."""

import numpy as np

from synthetic_zipf.checking.calls import Ids, ahead
from synthetic_zipf.checking.gradients import Reading
from synthetic_zipf.checking.recognition import surprise_nats
from synthetic_zipf.checking.record import Batch
from synthetic_zipf.checking.replay import not_causal
from synthetic_zipf.sources.language import LanguageSource


def refuse_other_conventions(name: str, source: LanguageSource, batches: list[Batch]) -> None:
    if not batches:
        return
    if all(batch.call.ids.shape[1] == 1 for batch in batches):
        raise ValueError(f"{name} gets one token at a time: watch a module that takes whole rows.")
    ids, reading = batches[0].call.ids, batches[0].reading
    if _runs_down_columns(source, ids) or (reading and _aims_at_the_next_row(ids, reading)):
        raise ValueError(f"{name} takes ids as (positions, rows): watch a module that takes (rows, positions).")
    if reading and _fills_in_masks(ids, reading):
        raise not_causal(name)


def _runs_down_columns(source: LanguageSource, ids: Ids) -> bool:
    """Whether the columns are likelier documents than the rows, and not just for repeating a row or a prefix."""
    corner = ids[: source.seq_len // 2 + 1, : source.seq_len // 2 + 1].clip(0)
    if len(np.unique(corner, axis=0)) < 0.8 * len(corner):
        return False
    down, across = (surprise_nats(source, {"input_ids": x}) for x in (corner.T, corner))
    telling = (down.T > 0) & (across > 0) & (corner != corner[0]).any(axis=0)
    return bool(down.T[telling].sum() < 0.85 * across[telling].sum() - 20)


def _aims_at_the_next_row(ids: Ids, reading: Reading) -> bool:
    below, beside = ahead(ids.T, 1).T, ahead(ids, 1)
    telling = reading.scored & (below >= 0) & (beside >= 0) & (below != beside) & (below != ids)
    return bool(telling.sum() >= 8 and (reading.targets == below)[telling].mean() > 0.9)


def _fills_in_masks(ids: Ids, reading: Reading) -> bool:
    """Whether a few positions are scored, which mostly hold one id, on tokens that are neither that nor the next."""
    if not (reading.is_cross_entropy and 8 <= reading.tokens < 0.6 * ids.size):
        return False
    is_mask = ids == np.bincount(ids[reading.scored]).argmax()
    is_hidden = (reading.targets != ids) & (reading.targets != ahead(ids, 1))
    return bool((is_mask & is_hidden)[reading.scored].mean() > 0.5)
