"""Each position must be scored on the next token."""

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import is_source_token
from synthetic_zipf.checking.calls.tensors import holds_ahead
from synthetic_zipf.checking.model.predictions import distances_from_chain
from synthetic_zipf.checking.model.scoring import unigram_nats
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Doubt, Skip
from synthetic_zipf.checking.views.losses import TARGET_DISTANCES, LossView
from synthetic_zipf.checking.views.model import ModelView

LABELS_NOT_SHIFTED = Fault(
    "labels-not-shifted",
    summary="A position is scored on its own token, or on another that does not follow it.",
    cure="Score the logits at position t against the token at t + 1: cross_entropy(logits[:, :-1], labels[:, 1:]).",
    not_reported="Labels that the data has shifted, under a loss that does not.",
)


@LABELS_NOT_SHIFTED.probe(LossView)
def targets_do_not_follow(losses: LossView) -> Evidence | None:
    """The gradient at the logits shows each target."""
    if losses.scores_token_at(0):
        return Evidence("The loss scores each position's logits on its own input.")
    if losses.scores_token_at(-1):
        return Evidence("The loss scores each position's logits on the token before.")
    if _wraps_around(losses):
        cure = "After labels.roll(-1, 1), set the last column to -100."
        return Evidence("Each row's last position is scored on its first token.", cure=cure)

    _skip_if_few_targets(losses)
    count = _comparable_targets(losses)
    right = sum(int(loss.hits(1).sum()) for loss in losses.batches)
    if right >= tolerances.MOST * count or targets_are_too_far_ahead(losses):
        return None
    if any(np.isinf(loss.reading.total_error) for loss in losses.batches):  # As in distillation.
        raise Skip("the loss has other targets than the rows' own tokens")
    return Evidence(
        f"Only {right / count:.0%} of the loss's targets are the next token.",
        cure="Take the labels from the same rows as the ids, and flatten logits and labels in the same order. "
        "Give DataCollatorForLanguageModeling mlm=False.",
    )


def _comparable_targets(losses: LossView) -> int:
    """How many scored positions have a next token to compare with."""
    return sum(int(loss.comparable(1).sum()) for loss in losses.batches)


def _skip_if_few_targets(losses: LossView) -> None:
    if _comparable_targets(losses) < tolerances.MIN_TOKENS:
        raise Skip("too few scored positions have a next token in the same row")


def _wraps_around(losses: LossView) -> bool:
    """Whether every row's last position has that row's first token as its target."""
    source, wraps = losses.source, []
    for loss in losses.batches:
        first, last = loss.layout.ids[:, 0], loss.layout.ids[:, -1]
        # The commonest id, a special one, or one equal to the last could be the target for another reason.
        is_distinctive = is_source_token(source, first) & (first != source.vocabulary.ids[0]) & (first != last)
        wraps += (loss.reading.targets[:, -1] == first)[loss.reading.scored[:, -1] & is_distinctive].tolist()
    return len(wraps) >= tolerances.MIN_WRAPPED_ROWS and all(wraps)


@LABELS_NOT_SHIFTED.fallback_probe(ModelView)
def predicts_its_input(model: ModelView) -> Evidence | None:
    """Where no loss was seen, it is a strong sign that a trained model predicts its input."""
    if not model.is_trained or unigram_nats(model.source) < tolerances.MIN_ENTROPY_FOR_COPYING_NATS:
        raise Skip("the model is untrained, or copying the input is right for this source")
    loss = model.predictions.own_token_loss[model.predictions.real].mean()
    if loss >= tolerances.COPYING_LOSS_NATS:
        return None
    return Evidence(f"The model predicts the token it was just given, at a loss of {loss:.3f} nats.", is_proof=False)


LABELS_SHIFTED_TWICE = Fault(
    "labels-shifted-twice",
    summary="A position is scored on the token after next.",
    cure="Shift once. Models from transformers shift inside their loss, so pass labels equal to input_ids.",
)


@LABELS_SHIFTED_TWICE.probe(LossView)
def targets_are_too_far_ahead(losses: LossView) -> Evidence | None:
    """The gradient at the logits shows each target."""
    _skip_if_few_targets(losses)
    for distance in range(2, max(TARGET_DISTANCES) + 1):
        if losses.scores_token_at(distance):
            return Evidence(f"The loss scores each position's logits on the token {distance} places ahead.")
    return None


@LABELS_SHIFTED_TWICE.fallback_probe(ModelView)
def predicts_token_after_next(model: ModelView) -> Evidence | None:
    """Where no loss was seen, it is a strong sign that a trained model predicts the token after next better than the
    next. On a first-order source, a half-trained model can look just the same, so the verdict is `undertrained`."""
    if not model.is_trained:
        raise Skip("the model is untrained")
    if model.source.is_first_order:
        from_next, from_second = distances_from_chain(model.comparer, model.template, model.source)
        if from_second < tolerances.NEARER_TO_SECOND_TOKEN * from_next:
            raise Doubt(
                "the model's predictions fit the token after next far better than the next, as they do after a double "
                "shift, but also after too little training: train for longer, or watch the training"
            )
        return None

    predictions, score = model.predictions, model.score
    counted = holds_ahead(predictions.real, 2)
    on_next = predictions.next_token_loss[counted].mean()
    on_second = predictions.second_token_loss[counted].mean()
    margin = max(tolerances.SECOND_TOKEN_GAP_SHARE * (score.unigram - score.true), tolerances.SECOND_TOKEN_MARGIN_NATS)
    if on_second < min(on_next, score.unigram) - margin:
        text = f"The model's loss is {on_second:.3f} nats on the token after next, and {on_next:.3f} on the next token."
        return Evidence(text, is_proof=False)
    return None
