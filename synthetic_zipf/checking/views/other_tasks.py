"""Refuses a run that is not next-token prediction on rows of ids. Every probe would misread it."""

from contextlib import suppress

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids, ahead
from synthetic_zipf.checking.loss.fit import LossReading
from synthetic_zipf.checking.model.refusals import not_causal
from synthetic_zipf.checking.recording.record import MicroBatch
from synthetic_zipf.checking.skip import Refusal, Skip
from synthetic_zipf.checking.views.loss_reader import ReadBatch, live_reading
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.checking.views.model import ModelView


def refuse_other_tasks(model_name: str, batches: list[MicroBatch]) -> None:
    """By the record alone, so it comes before any replay."""
    if not batches:
        return
    if all(batch.call.ids.shape[1] == 1 for batch in batches):
        raise Refusal(f"{model_name} gets one token at a time: watch a module that takes whole rows.")
    reading = live_reading(batches[0])
    if reading is None:
        return
    ids = ReadBatch.of(batches[0].call, reading).call.ids
    if _targets_are_in_next_row(ids, reading):
        raise Refusal(
            f"{model_name} seems to take ids as (positions, rows), but the columns of its first batch are not the "
            "source's rows: train on those from the first call."
        )
    if _predicts_masked_tokens(ids, reading):
        raise not_causal(model_name)


def refuse_shifted_input(model: ModelView, losses: LossView) -> None:
    """A position that sees the token before it, but not its own, is rightly scored on its own token."""
    if not (losses.scores_token_at(0) or losses.scores_token_at(-1)):
        return
    width, rounding = model.template.width, model.comparer.rounding
    place = max(0, width // 2 - 1)
    altered = model.comparer.other_tokens(model.documents, np.arange(width) == place, seed=1)
    with suppress(Skip):
        ignores_own_token = model.effect_at(place, altered) <= rounding
        next_sees_it = model.effect_at(min(place + 1, width - 1), altered) > tolerances.NOISE_MARGIN * rounding
        if ignores_own_token and next_sees_it:
            raise Refusal(
                f"{model.name} shifts its input itself: pass a module whose logits at each position predict the "
                "next token."
            )


def _targets_are_in_next_row(ids: Ids, reading: LossReading) -> bool:
    below, beside = ahead(ids.T, 1).T, ahead(ids, 1)
    # Only where the token below differs from those that an ordinary loss might aim at.
    counted = reading.scored & (below >= 0) & (beside >= 0) & (below != beside) & (below != ids)
    if counted.sum() < tolerances.MIN_TOKENS:
        return False
    return bool((reading.targets == below)[counted].mean() > tolerances.NEARLY_ALL)


def _predicts_masked_tokens(ids: Ids, reading: LossReading) -> bool:
    """Whether few positions are scored, and most of those hold one id, the mask, in place of their target."""
    if not tolerances.MIN_TOKENS <= reading.tokens < tolerances.MAX_MASKED_SHARE * ids.size:
        return False
    is_mask = ids == np.bincount(ids[reading.scored]).argmax()
    is_target_hidden = (reading.targets != ids) & (reading.targets != ahead(ids, 1))
    return bool((is_mask & is_target_hidden)[reading.scored].mean() > tolerances.MOST)
