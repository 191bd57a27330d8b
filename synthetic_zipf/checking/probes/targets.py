"""Which token each position is trained to predict, as the gradient shows it."""

from collections.abc import Callable

import numpy as np

from synthetic_zipf.checking.calls import ahead
from synthetic_zipf.checking.case import Case, Loss, Skip
from synthetic_zipf.checking.influence import change, other_tokens, watched
from synthetic_zipf.checking.probes import habits
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.report import Finding
from synthetic_zipf.sources.documents.boundaries import Mask

_LEAST_TOKENS = 8
_CHANCE = 1e-6
_DISTANCES = range(-1, 4)
_SHIFTS = ("labels-not-shifted", "labels-shifted-twice")


def _or_sign(code: str, proof: Callable[[Case], Outcome], sign: Callable[[Case], str | None], case: Case) -> Outcome:
    """The proof; or, where no loss was seen, what a trained model's habits say."""
    try:
        return proof(case)
    except Skip:
        if case.cross_entropies or not case.is_trained:
            raise
    evidence = sign(case)
    return Finding(code, evidence, is_proof=False) if evidence else None


@probe(
    "labels-not-shifted",
    fault="A position is scored on its own token, or on another that does not follow it.",
    cure="Score the logits at position t against the token at t + 1: cross_entropy(logits[:, :-1], labels[:, 1:]).",
    honest="Labels that the data has shifted, under a loss that does not.",
)
def labels_not_shifted(case: Case) -> Outcome:
    """The gradient at the logits shows each target. Where no loss was seen, it is a strong sign that a trained model
    predicts its input."""
    return _or_sign("labels-not-shifted", _behind, habits.copies_its_input, case)


def _behind(case: Case) -> Outcome:
    for distance, token in ((0, "its own input"), (-1, "the token before")):
        if _aims_at(case, distance):
            _refuse_a_shifted_input(case)
            return f"The loss scores each position's logits on {token}."
    if _wraps_around(case):
        cure = "After labels.roll(-1, 1), set the last column to -100."
        return Finding("labels-not-shifted", "Each row's last position is scored on its first token.", cure=cure)
    right, count = np.sum([[part.sum() for part in loss.matches(1)] for loss in case.losses()], axis=0)
    is_plain = all(loss.reading.error < np.inf for loss in case.losses())
    if count >= _LEAST_TOKENS and right < count / 2 and not _beyond(case):
        if not is_plain:
            raise Skip("the loss has other targets than the rows' own tokens")
        return Finding(
            "labels-not-shifted",
            f"Only {right / count:.0%} of the loss's targets are the next token.",
            cure="Take the labels from the same rows as the ids, and flatten logits and labels in the same order. "
            "Give DataCollatorForLanguageModeling mlm=False.",
        )
    return None


@probe(
    "labels-shifted-twice",
    fault="A position is scored on the token after next.",
    cure="Shift once. Models from transformers shift inside their loss, so pass labels equal to input_ids.",
)
def labels_shifted_twice(case: Case) -> Outcome:
    """The gradient at the logits shows each target. Where no loss was seen, it is a strong sign that a trained model
    follows the law of the token after next."""
    return _or_sign("labels-shifted-twice", _beyond, habits.predicts_two_ahead, case)


def _wraps_around(case: Case) -> bool:
    hits = []
    for loss in case.losses():
        first, last = loss.layout.ids[:, 0], loss.layout.ids[:, -1]
        telling = loss.reading.scored[:, -1] & (case.source.vocabulary.ranks_of(first) > 0) & (first != last)
        hits += (loss.reading.targets[:, -1] == first)[telling].tolist()
    return len(hits) >= 2 * _LEAST_TOKENS and all(hits)


def _refuse_a_shifted_input(case: Case) -> None:
    """A position that sees the token before it, and not its own, is rightly scored on its own."""
    ids = other_tokens(case, np.zeros((case.mould.rows, case.mould.width), np.int64))
    place = np.arange(case.mould.width) == case.mould.width // 2 - 1
    before, after = (watched(case, case.mould.logits(x)[0]) for x in (ids, other_tokens(case, ids, place, 1)))
    moved = np.median(change(before, after), axis=0)
    if moved[place].max() <= case.rounding < moved[np.roll(place, 1)].max() / 10:
        raise ValueError(
            f"{type(case.replayer.model).__name__} shifts its input itself: pass a module whose logits at each "
            "position predict the next token."
        )


def _beyond(case: Case) -> Outcome:
    for distance in (2, 3):
        if _aims_at(case, distance):
            return f"The loss scores each position's logits on the token {distance} places ahead."
    return None


def _aims_at(case: Case, distance: int) -> bool:
    """Whether whole rows are scored on the token `distance` places ahead, and on no other as well."""
    wrong = 0
    for loss in case.losses():
        matches = {other: loss.matches(other) for other in _DISTANCES}
        misses = {other: (known & ~hits).sum(axis=1) for other, (hits, known) in matches.items()}
        (hits, known), fewest = matches[distance], misses.pop(distance)
        rows = (fewest <= 0.1 * known.sum(axis=1)) & (fewest < np.min(list(misses.values()), axis=0))
        wrong += int((hits & ~matches[1][0])[rows].sum())
    return wrong >= _LEAST_TOKENS


@probe(
    "padding-scored",
    fault="The loss includes padding.",
    cure="Set labels to -100 wherever attention_mask is 0, and let the loss skip -100.",
    honest="A penalty on all the logits, such as a z-loss.",
    unless=_SHIFTS,
)
def padding_scored(case: Case) -> Outcome:
    """The gradient shows which positions are scored. Where no loss was seen, it is a strong sign that a trained model
    predicts the pad id."""
    return _or_sign("padding-scored", _scores_padding, habits.expects_padding, case)


def _scores_padding(case: Case) -> Outcome:
    losses = [loss for loss in case.losses() if loss.layout.padding.any()]
    if not losses:
        raise Skip("no batch has padding")
    count = sum(int(_scored_among(case, loss, loss.layout.padding).sum()) for loss in losses)
    if count <= sum((ahead(loss.layout.padding, 1) == 1).any(axis=1).sum() for loss in losses) / 4:
        return _scores_one_pad(case, losses)
    collator = case.record.collator and f" The collator is {case.record.collator}."
    return f"In {len(losses)} batches, the loss scores {count} targets that are padding.{collator}"


def _scores_one_pad(case: Case, losses: list[Loss]) -> Outcome:
    """Without a mask, the first pad id after a document might be an EOS that the loop has added."""
    firsts = [~(x.layout.real | x.layout.padding) & (x.layout.ids == case.source.pad_token_id) for x in losses]
    firsts = [first & (ahead(loss.layout.padding, 1) == 1) for loss, first in zip(losses, firsts, strict=True)]
    count = sum(int(_scored_among(case, *pair).sum()) for pair in zip(losses, firsts, strict=True))
    if count <= np.sum([first.sum() for first in firsts]) / 2:
        return None
    return Finding(
        "padding-scored",
        f"After {count} documents, the loss scores the first pad id, which the source does not use as EOS.",
        is_proof=False,
        cure="Shift the loss's mask with the labels: attention_mask[:, 1:]. If that id is your EOS, give it to the "
        "source as eos_token_id.",
    )


def _scored_among(case: Case, loss: Loss, padding: Mask) -> Mask:
    """Where padding is the target, at a token's weight. A penalty on all the logits reaches padding too."""
    reading, is_padding = loss.reading, ahead(padding, 1) == 1
    usual = np.median(reading.weights[reading.scored & ~is_padding]) if (reading.scored > is_padding).any() else 0
    is_pad_id = (reading.targets == ahead(loss.layout.ids, 1)) | (case.source.vocabulary.ranks_of(reading.targets) < 0)
    found: Mask = is_padding & reading.is_clear & is_pad_id & (reading.weights > usual / 4)
    return found


@probe(
    "labels-dropped",
    fault="A real token is never scored because of its id, as when the pad token is EOS.",
    cure="Mask labels by position, where attention_mask is 0, and not by id. Or give the tokenizer a pad token of "
    "its own.",
    honest="A masked prompt.",
    unless=_SHIFTS,
)
def labels_dropped(case: Case) -> Outcome:
    """Among targets whose neighbours are scored, one id never is, more often than chance allows."""
    ids, is_scored, padding_ids = [], [], {case.source.pad_token_id, case.source.eos_token_id}
    for loss in case.losses():
        layout, scored = loss.layout, loss.reading.scored
        # A mask that was made from the ids takes the source's own EOS for padding.
        is_target = (ahead(layout.continues, 1) == 1) | (
            layout.drawn & (ahead(layout.ids, 1) == case.source.eos_token_id)
        )
        amid = is_target & (ahead(scored, -1) == 1) & ((ahead(scored, 1) == 1) | (ahead(is_target, 1) != 1))
        ids.append(ahead(layout.ids, 1)[amid])
        is_scored.append(scored[amid])
        padding_ids |= set(np.unique(layout.ids[layout.padding]).tolist())
    tokens, which, counts = np.unique(np.concatenate(ids), return_inverse=True, return_counts=True)
    if counts.sum() < _LEAST_TOKENS:
        raise Skip("too few tokens are scored one after another")
    dropped = np.bincount(which, ~np.concatenate(is_scored), len(tokens))
    is_ours = (case.source.vocabulary.ranks_of(tokens) >= 0) | [token in padding_ids for token in tokens.tolist()]
    never = is_ours & (dropped == counts)
    if never.any():
        token, count = tokens[never][counts[never].argmax()], counts[never].max()
        others = (dropped.sum() - count + 1) / (counts.sum() - count + 2)
        if len(tokens) * others**count < _CHANCE:
            return f"The id {token} is a real token {count} times after a scored one, and is never scored itself."
    return None
