"""Scores a batch of a Trainer's evaluation as it was collated: padded or packed, on the tokens that have labels.

In `chat`, it scores the replies, whatever the labels are.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from synthetic_zipf.checking.calls.call import LABEL_NAMES, Call
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import ahead, holds_ahead
from synthetic_zipf.checking.model.logits_finder import LogitsFinder, usual_call
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS, Replayer
from synthetic_zipf.checking.model.replies import reply_losses
from synthetic_zipf.checking.model.scoring import TokenLosses
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource


def batch_losses(replayer: Replayer, source: LanguageSource, batch: Mapping[str, Any]) -> TokenLosses:
    call = usual_call(replayer, batch)
    try:
        logits = replayer.logits(call)
    except MODEL_ERRORS:
        logits = replayer.logits(LogitsFinder(replayer).giving_logits(call))
    if isinstance(source, ChatDocuments):
        return reply_losses(logits, source, Layout.of_call(source, Call.of_batch(batch)))
    layout, scored = _scored_positions(source, Call.of_batch(batch))
    log_prob = source.log_prob(layout.ids, layout.real, layout.places)
    return TokenLosses.of(logits, layout.ids, scored, log_prob, source.unigram_log_prob(layout.ids))


def _scored_positions(source: LanguageSource, call: Call) -> tuple[Layout, Mask]:
    """The batch's layout, and the positions whose next token is in the same document and has a label."""
    layout = Layout.of_call(source, call)
    scored = holds_ahead(layout.continues, 1)
    for name, shift in call.label_shifts.items():
        if name not in LABEL_NAMES or shift not in (0, 1):
            continue
        # Unshifted labels hold the next token's label one place ahead. Shifted ones hold it at this very position.
        next_has_label = ahead(call.per_token[name], 1 - shift) >= 0
        if call.masks or call.positions_name:
            scored &= next_has_label
        else:  # Trainer drops the columns that a model does not take. Then only the labels show padding and starts.
            continues = holds_ahead(next_has_label, -1)
            layout = replace(layout, real=layout.real | continues, continues=continues)
            scored = next_has_label
    return layout, scored
