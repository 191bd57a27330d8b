"""Scores a model on the replies of `chat`, in the template and the packing that its run gave them."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import holds_ahead
from synthetic_zipf.checking.model.batches import ProbeBatch
from synthetic_zipf.checking.model.refusals import no_conversations
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.scoring import (
    MAX_PASSES,
    MIN_SCORED_TOKENS,
    Score,
    TokenLosses,
    affordable_tokens,
)
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments


def held_out_reply_score(replayer: Replayer, batch: ProbeBatch, source: ChatDocuments) -> Score:
    """Puts the words of documents that no split holds in place of the batch's own, and leaves all else as it is.

    A document's words do not depend on its length, so each is cut to fit the conversation that it replaces.
    """
    found = source.conversations(batch.layout.ids)
    if not len(found):
        raise no_conversations()
    needed = max(MIN_SCORED_TOKENS / found.reply_lengths.sum(), affordable_tokens(replayer) / batch.layout.ids.size)
    passes = min(math.ceil(needed), MAX_PASSES)
    documents = source.replace(min_seq_len=None).held_out(passes * len(found))["input_ids"]

    has_word = found.has_word
    offsets = found.offsets[has_word]
    totals = []
    for words in np.split(documents, passes):
        ids = batch.layout.ids.copy()
        ids.put(offsets, words[has_word])
        losses = reply_losses(replayer.logits(batch.call.with_ids(ids)), source, replace(batch.layout, ids=ids))
        scored = losses.scored & ~batch.unscored
        # If the run's loss leaves out every reply, score them all.
        totals.append((replace(losses, scored=scored) if scored.any() else losses).row_totals())
    return Score.of_row_totals(np.concatenate(totals))


def reply_losses(logits: Tensor, source: ChatDocuments, layout: Layout) -> TokenLosses:
    """On the words of each reply, and on its end."""
    scores = source.score_replies(layout.ids, can_be_end=~layout.padding & ~layout.starts)
    return TokenLosses.of(logits, layout.ids, holds_ahead(scores.in_reply, 1), scores.log_prob, scores.unigram_log_prob)
