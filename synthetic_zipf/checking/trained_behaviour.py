"""Strong signs: a trained model's predictions show what it was trained to predict."""

from collections.abc import Iterator

import numpy as np
import torch

from synthetic_zipf.checking.predictor import Predictor
from synthetic_zipf.checking.report import Finding, Outcome, Skipped
from synthetic_zipf.checking.scoring import layout, predicts_next, token_losses, unigram_nats
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.language import LanguageSource

_LAW_CELLS = 1 << 20
_MAX_LAWS = 512


def signs(predictor: Predictor, source: LanguageSource, rows: Rows) -> Iterator[Outcome]:
    logits = predictor(rows)[:, : source.seq_len - 1]
    yield from _copies_its_input(source, rows, logits)
    yield from _predicts_two_ahead(source, rows, logits)
    yield from _expects_padding(source, rows, logits)


def _copies_its_input(source: LanguageSource, rows: Rows, logits: torch.Tensor) -> Iterator[Outcome]:
    if unigram_nats(source) < 0.5:
        yield Skipped("labels-not-shifted", "this source repeats itself so often that copying the input is right")
        return
    loss = token_losses(logits, rows["input_ids"][:, :-1])[predicts_next(rows)].mean()
    if loss < 0.1:
        evidence = f"The model predicts the token it was just given, at a loss of {loss:.3f} nats."
        yield Finding("labels-not-shifted", evidence, is_proof=False)


def _predicts_two_ahead(source: LanguageSource, rows: Rows, logits: torch.Tensor) -> Iterator[Outcome]:
    """Compares the model with the true laws of the next token and of the one after, at a sample of positions."""
    vocabulary = source.vocabulary
    row, place = np.nonzero(predicts_next(rows))
    count = min(len(row), _MAX_LAWS, max(8, _LAW_CELLS // len(vocabulary)))
    chosen = np.linspace(0, len(row) - 1, count).astype(np.int64)
    row, place = row[chosen], place[chosen]

    now = np.zeros((count, len(vocabulary)))
    now[np.arange(count), vocabulary.ranks_of(rows["input_ids"][row, place])] = 1
    one_step = source.advance(now)
    two_steps = source.advance(one_step)
    lookalike = _honest_lookalike(source, now, two_steps)
    to_lookalike = _divergence_nats(two_steps, lookalike)
    if to_lookalike < 0.03:
        yield Skipped("labels-shifted-twice", "in this source, predicting two ahead looks like being half-trained")
        return
    model = logits[row.tolist(), place.tolist()].cpu()[:, vocabulary.ids.astype(np.int64)].double().softmax(-1).numpy()
    to_two, to_one = _divergence_nats(two_steps, model), _divergence_nats(one_step, model)
    # How far the model has come from the lookalike (0) to the two-step law (1), where the two differ.
    contrast = (two_steps - lookalike) / (two_steps + lookalike)
    progress = ((model - lookalike) * contrast).sum() / ((two_steps - lookalike) * contrast).sum()
    # The thresholds lie between tiny faulty models and honest ones early in training, which often meet one of them.
    if to_two < to_one / 5 and to_two < 2.5 * to_lookalike and progress > 0.35:
        evidence = (
            f"The model's predictions are {to_two:.3f} nats from the true law of the token after next, "
            f"and {to_one:.3f} from that of the next token."
        )
        yield Finding("labels-shifted-twice", evidence, is_proof=False)


def _honest_lookalike(source: LanguageSource, now: Floats, two_steps: Floats) -> Floats:
    """The nearest that a half-trained honest model is likely to come to the two-step law.

    Such a model mixes the right law with its input, the unigram law and a blur over nearby ranks. Expectation
    maximisation finds the weights.
    """
    blurs = [now]
    for _ in range(4):
        blurs.append((blurs[-1] + source.advance(blurs[-1])) / 2)
    parts = np.stack(np.broadcast_arrays(source.advance(now), now, source.marginal.probabilities, blurs[2], blurs[4]))
    weights = np.full(len(parts), 1 / len(parts))
    for _ in range(100):
        weights *= np.tensordot(parts, two_steps / np.tensordot(weights, parts, 1), 2) / len(now)
    return np.tensordot(weights, parts, 1)


def _divergence_nats(laws: Floats, model: Floats) -> float:
    """The mean over rows of KL(law || model)."""
    return float((laws * np.log(np.maximum(laws, 1e-300) / np.maximum(model, 1e-300))).sum(axis=1).mean())


def _expects_padding(source: LanguageSource, rows: Rows, logits: torch.Tensor) -> Iterator[Outcome]:
    real = layout(rows)[1] != 0
    inside = real[:, :-1]
    if inside.all():
        if source.min_seq_len is not None and not source.packed:
            yield Skipped("padding-scored", "these rows have too little padding")
        return
    if source.vocabulary.ranks_of(np.array(source.pad_token_id)) >= 0:
        yield Skipped("padding-scored", "the pad id is also an ordinary token here")
        return
    pad_chance = np.exp(-token_losses(logits, np.full(inside.shape, source.pad_token_id)))
    after_tokens, after_padding = pad_chance[inside].mean(), pad_chance[~inside].mean()
    ends = (~real[:, 1:])[inside].mean()
    # Label smoothing gives every id a little, and tied embeddings echo any input, so neither half suffices alone.
    if after_padding > 0.5 and after_tokens > max(ends / 4, 0.5 / logits.shape[-1]):
        evidence = (
            f"The model gives the pad id a probability of {after_tokens:.3f} after real tokens, "
            f"and {after_padding:.2f} after padding."
        )
        yield Finding("padding-scored", evidence, is_proof=False)
