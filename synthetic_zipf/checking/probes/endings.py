"""In `chat`, the loss must score the token that ends a reply. This is one of the probes of `labels-dropped`."""

from typing import NamedTuple

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.losses import BatchLoss, LossView
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.documents.conversations import Conversations
from synthetic_zipf.sources.documents.vocabulary import Vocabulary, id_range

_MASK_CURE = (
    "Let the reply's mask cover its end token. If that is also the pad token, mask labels by position, and not by id."
)
_EOS_CURE = "End each reply with an EOS, and do not let truncation or a mask made from the pad id hide it."


class _Ends(NamedTuple):
    """With an entry for each reply. Its stop token is a special one, such as EOS, soon after its last word."""

    is_last_word_scored: Mask
    is_followed: Mask
    is_next_token_scored: Mask
    has_stop_token: Mask
    is_stop_token_scored: Mask


def replies_never_end(losses: LossView) -> Evidence | None:
    """Raises `Skip` if some replies lack their end, but they are too few to show a rule."""
    source, batches = losses.source, losses.conversations()
    if not batches:
        return None
    ordinary = id_range(source.vocab_size, source.min_token_id, tuple(source.excluded_token_ids))
    by_batch = [_ends_in(loss, found, ordinary) for loss, found in batches]
    ends = _Ends(*(np.concatenate(field) for field in zip(*by_batch, strict=True)))
    # A reply that is masked as a whole shows nothing about its end.
    counted = ends.is_last_word_scored
    if any((loss.layout.starts & loss.layout.drawn).any() for loss in losses.batches):
        counted = counted & ends.is_followed  # Rows begin in mid-sentence, so a reply that is cut goes on in the next.

    def count(mask: Mask) -> int:
        return int(np.count_nonzero(mask & counted))

    replies = count(counted)
    most = tolerances.MOST * replies
    masked = count((ends.is_followed & ~ends.is_next_token_scored) | (ends.has_stop_token & ~ends.is_stop_token_scored))
    missing = count(~ends.is_followed & ~ends.is_next_token_scored)
    without_stop_token = count(~ends.is_stop_token_scored & ends.is_next_token_scored)
    if masked > most:
        text = f"The end token of {masked:,} of {replies:,} replies is not scored, so the model will not learn to stop."
        return Evidence(text, cure=_MASK_CURE)
    if masked + missing > most:
        if replies < tolerances.MIN_DOCUMENT_ENDS:
            raise Skip("too few replies were seen to tell whether their ends are cut off as a rule")
        text = f"Nothing is scored after {masked + missing:,} of {replies:,} replies, so the model will seldom stop."
        return Evidence(text, cure=_EOS_CURE)
    if masked:
        text = f"The end token of {masked:,} of {replies:,} replies is not scored."
        return Evidence(text, cure=_MASK_CURE, is_note=True)
    if without_stop_token > most:
        text = "The replies end in ordinary text, with no EOS. The model will stop only at a stop string."
        return Evidence(text, cure=_EOS_CURE, is_note=True)
    return None


def _ends_in(loss: BatchLoss, found: Conversations, ordinary: Vocabulary) -> _Ends:
    """A token is scored at the position before it."""
    layout, reading = loss.layout, loss.reading
    # The positions from each reply's last word on, as far as they are in its document.
    positions = found.last_words[:, None] + np.arange(tolerances.STOP_TOKEN_REACH)
    is_inside = (positions < layout.ids.size) & layout.continues.take(positions, mode="clip")
    is_inside[:, 0] = True
    is_inside = np.logical_and.accumulate(is_inside, axis=1)

    is_scored = is_inside & reading.scored.take(positions, mode="clip")
    is_special = ordinary.ranks_of(layout.ids.take(positions, mode="clip")) < 0
    has_special_target = ordinary.ranks_of(reading.targets.take(positions, mode="clip")) < 0
    return _Ends(
        is_last_word_scored=reading.scored.take(found.last_words - 1),
        is_followed=is_inside[:, 1],
        is_next_token_scored=is_scored[:, 0],
        has_stop_token=np.any(is_inside & is_special, axis=1),
        is_stop_token_scored=np.any(is_scored & has_special_target, axis=1),
    )
