"""The loss must leave out padding, and must not leave out a real token because of its id."""

import math

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import is_source_token
from synthetic_zipf.checking.calls.tensors import ahead, holds_ahead
from synthetic_zipf.checking.probes.endings import replies_never_end
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.losses import BatchLoss, LossView
from synthetic_zipf.checking.views.model import ModelView
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

PADDING_SCORED = Fault(
    "padding-scored",
    summary="The loss includes padding.",
    cure="Set labels to -100 wherever attention_mask is 0, and let the loss skip -100.",
    not_reported="A penalty on all the logits, such as a z-loss.",
)


@PADDING_SCORED.probe(LossView)
def padding_is_a_target(losses: LossView) -> Evidence | None:
    """The gradient shows which positions are scored."""
    padded = [loss for loss in losses.batches if loss.layout.is_padded]
    if not padded:
        raise Skip("no batch has padding")
    count = sum(_count_targets(losses.source, loss, loss.layout.padding) for loss in padded)
    rows = sum(int(loss.layout.padding[:, 1:].any(axis=1).sum()) for loss in padded)
    if count > tolerances.SCORED_PADS_PER_ROW * rows:
        collator = f" The collator is {losses.collator}." if losses.collator else ""
        return Evidence(f"In {len(padded)} batches, the loss scores {count} targets that are padding.{collator}")
    return _first_pad_is_a_target(losses.source, padded)


def _first_pad_is_a_target(source: LanguageSource, padded: list[BatchLoss]) -> Evidence | None:
    """Without a mask, the first pad id after a document might be an EOS that the loop added. So this is no proof."""
    count = documents = 0
    for loss in padded:
        layout = loss.layout
        is_undecided = ~(layout.real | layout.padding)
        first_pads = is_undecided & (layout.ids == source.pad_token_id) & holds_ahead(layout.padding, 1)
        count += _count_targets(source, loss, first_pads)
        documents += int(first_pads.sum())
    if count <= tolerances.MOST * documents:
        return None
    return Evidence(
        f"After {count} documents, the loss scores the first pad id, which the source does not use as EOS.",
        is_proof=False,
        cure="Shift the loss's mask with the labels: attention_mask[:, 1:]. If that id is your EOS, give it to the "
        "source as eos_token_id.",
    )


def _count_targets(source: LanguageSource, loss: BatchLoss, padding: Mask) -> int:
    """How many positions of `padding` are the target of the position before them, at about a real token's weight."""
    reading, before_padding = loss.reading, holds_ahead(padding, 1)
    others = reading.scored & ~before_padding
    usual_weight = np.median(reading.weights[others]) if others.any() else 0
    # A penalty on all the logits reaches padding too, but with no clear target, and a small weight.
    is_heavy = reading.weights > tolerances.MIN_PAD_WEIGHT_SHARE * usual_weight
    is_pad_id = (reading.targets == ahead(loss.layout.ids, 1)) | ~is_source_token(source, reading.targets)
    return int((before_padding & reading.fits_well & is_pad_id & is_heavy).sum())


@PADDING_SCORED.fallback_probe(ModelView)
def predicts_padding(model: ModelView) -> Evidence | None:
    """Where no loss was seen, it is a strong sign that a trained model predicts the pad id."""
    source = model.source
    may_end_a_reply = isinstance(source, ChatDocuments)
    pad_is_real = source.draws_pad_id or source.pad_token_id == source.eos_token_id or may_end_a_reply
    if not model.is_trained or source.packed or pad_is_real or model.predictions.real.all():
        raise Skip("the model is untrained, the rows have no padding, or the pad id is also a real token")
    real, pad_probability = model.predictions.real, model.predictions.pad_probability
    after_tokens, after_padding = pad_probability[real].mean(), pad_probability[~real].mean()
    true_share = (ahead(real, 1) == 0)[real].mean()  # Of the real tokens that padding follows.
    # Label smoothing gives every id a little, and tied embeddings echo any input. So both signs are needed.
    expected = max(tolerances.PAD_RATE_SHARE * true_share, tolerances.PAD_UNIFORM_SHARE / source.vocab_size)
    if after_padding <= tolerances.PAD_AFTER_PAD_PROBABILITY or after_tokens <= expected:
        return None
    return Evidence(
        f"The model gives the pad id a probability of {after_tokens:.3f} after real tokens, "
        f"and {after_padding:.2f} after padding.",
        is_proof=False,
    )


LABELS_DROPPED = Fault(
    "labels-dropped",
    summary="A real token is never scored because of its id, as when the pad token is EOS. In `chat`, also a "
    "reply's end.",
    cure="Mask labels by position, where attention_mask is 0, and not by id. Or give the tokenizer a pad token of "
    "its own.",
    not_reported="A masked prompt. A few replies that are cut short. Replies that end in ordinary text are a note.",
)


@LABELS_DROPPED.probe(LossView)
def a_token_is_never_scored(losses: LossView) -> Evidence | None:
    """In `chat`, the ends of the replies are looked at first. A note about them gives way to a finding."""
    about_ends = replies_never_end(losses)
    if about_ends and not about_ends.is_note:
        return about_ends
    return _one_id_is_never_scored(losses) or about_ends


def _one_id_is_never_scored(losses: LossView) -> Evidence | None:
    """Among the targets whose neighbours are scored, one id is never scored, more often than chance allows."""
    source = losses.source
    expected = [(loss, _should_be_scored(source, loss)) for loss in losses.batches]
    targets = np.concatenate([ahead(loss.layout.ids, 1)[where] for loss, where in expected])
    is_scored = np.concatenate([loss.reading.scored[where] for loss, where in expected])
    if len(targets) < tolerances.MIN_TOKENS:
        raise Skip("too few tokens are scored one after another")

    # A loop may rightly leave out tokens of its own, such as a separator. But not one that it also pads with.
    padding_ids = [loss.layout.ids[loss.layout.padding] for loss in losses.batches]
    special_ids = [id_ for id_ in (source.pad_token_id, source.eos_token_id) if id_ is not None]
    must_count = is_source_token(source, targets) | np.isin(targets, np.concatenate([special_ids, *padding_ids]))
    never_scored, counts = np.unique(targets[must_count & ~np.isin(targets, targets[is_scored])], return_counts=True)
    if not len(never_scored):
        return None

    token, count = never_scored[counts.argmax()], int(counts.max())
    drop_rate_of_others = (np.count_nonzero(~is_scored) - count + 1) / (len(targets) - count + 2)  # Laplace's rule.
    chance = len(np.unique(targets)) * drop_rate_of_others**count
    if chance >= math.exp(-tolerances.CHANCE_NATS):
        return None
    return Evidence(f"The id {token} is a real token {count} times after a scored one, and is never scored itself.")


def _should_be_scored(source: LanguageSource, loss: BatchLoss) -> Mask:
    """The positions that have a real next token, and whose neighbours are scored. That leaves out a masked prompt."""
    layout, scored = loss.layout, loss.reading.scored
    # A mask that was made from the ids takes the source's own EOS for padding.
    is_before_eos = layout.drawn & (ahead(layout.ids, 1) == source.eos_token_id)
    has_target = holds_ahead(layout.continues, 1) | is_before_eos
    next_is_scored_or_end = holds_ahead(scored, 1) | ~holds_ahead(has_target, 1)
    expected: Mask = has_target & holds_ahead(scored, -1) & next_is_scored_or_end
    return expected
