"""Strong signs, for a model whose loss was not seen: its predictions show what it was trained to predict."""

import numpy as np
import torch

from synthetic_zipf.checking.calls import Ids, ahead
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.gradients import floats
from synthetic_zipf.checking.influence import watched_ids
from synthetic_zipf.checking.scoring import layout_of, token_losses, unigram_nats
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask


def copies_its_input(case: Case) -> str | None:
    if unigram_nats(case.source) < 0.5:
        raise Skip("this source repeats itself so often that copying the input is right")
    ids, real, logits = _predictions(case)
    loss = token_losses(logits, ids)[real].mean()
    return f"The model predicts the token it was just given, at a loss of {loss:.3f} nats." if loss < 0.1 else None


def predicts_two_ahead(case: Case) -> str | None:
    ids, real, logits = _predictions(case)
    if case.source.is_first_order:
        return _follows_the_two_step_law(case, ids, real, logits)
    counted = ahead(real, 2) == 1
    near, far = (token_losses(logits, ahead(ids, distance))[counted].mean() for distance in (1, 2))
    if far < min(near, case.score.unigram) - max(0.3 * (case.score.unigram - case.score.true), 0.2):
        return f"The model's loss is {far:.3f} nats on the token after next, and {near:.3f} on the next token."
    return None


def expects_padding(case: Case) -> str | None:
    ids, real, logits = _predictions(case)
    source = case.source
    if real.all() or source.packed:
        raise Skip("no batch has padding")
    if source.pad_token_id == source.eos_token_id or source.vocabulary.ranks_of(np.array(source.pad_token_id)) >= 0:
        raise Skip("the pad id is also a real token here")
    pad_chance = np.exp(-token_losses(logits, np.full_like(ids, source.pad_token_id)))
    after_tokens, after_padding = pad_chance[real].mean(), pad_chance[~real].mean()
    # Label smoothing gives every id a little, and tied embeddings echo any input, so neither half suffices alone.
    if after_padding > 0.5 and after_tokens > max((ahead(real, 1) == 0)[real].mean() / 4, 0.5 / logits.shape[-1]):
        return (
            f"The model gives the pad id a probability of {after_tokens:.3f} after real tokens, "
            f"and {after_padding:.2f} after padding."
        )
    return None


def _predictions(case: Case) -> tuple[Ids, Mask, torch.Tensor]:
    """A batch of held-out documents, and the model's logits on them."""
    layout = layout_of(case.source, case.source.held_out(case.mould.rows))
    ids = layout.unpacked(layout.ids, case.source.pad_token_id, case.mould.width)[: case.mould.rows]
    real = layout.unpacked(layout.real, width=case.mould.width)[: case.mould.rows]
    logits, fits = case.mould.logits(ids, real)
    return ids, real & fits, logits


def _follows_the_two_step_law(case: Case, ids: Ids, real: Mask, logits: torch.Tensor) -> str | None:
    """Among the commonest ids. The chain moves between near ranks, so a half-trained model looks much like this."""
    common = watched_ids(case)
    pairs = np.stack(np.meshgrid(common, common, indexing="ij"), axis=-1).reshape(-1, 2)
    chain = case.source.replace(min_seq_len=1, packed=False, seq_len=64)
    step = np.exp(chain.log_prob(pairs)[:, 1]).reshape(len(common), -1)
    step /= step.sum(axis=1, keepdims=True)

    counted = real & np.isin(ids, common)
    now = np.eye(len(common))[np.searchsorted(common, ids[counted])]
    model = floats(logits[torch.from_numpy(counted)][:, torch.from_numpy(common)].float().softmax(-1))
    two_steps = now @ step @ step
    lookalike = _honest_lookalike(now, step, case.source.marginal.probabilities[: len(common)])
    to_lookalike = _divergence_nats(two_steps, lookalike)
    if to_lookalike < 0.03:
        raise Skip("in this source, predicting two ahead looks like being half-trained")
    to_two, to_one = _divergence_nats(two_steps, model), _divergence_nats(now @ step, model)
    # How far the model has come from the lookalike (0) to the two-step law (1), where the two differ.
    contrast = (two_steps - lookalike) / (two_steps + lookalike)
    progress = ((model - lookalike) * contrast).sum() / ((two_steps - lookalike) * contrast).sum()
    # The thresholds lie between tiny faulty models and honest ones early in training, which often meet one of them.
    if to_two < to_one / 5 and to_two < 2.5 * to_lookalike and progress > 0.35:
        return (
            f"The model's predictions are {to_two:.3f} nats from the true law of the token after next, "
            f"and {to_one:.3f} from that of the next token."
        )
    return None


def _honest_lookalike(now: Floats, step: Floats, marginal: Floats) -> Floats:
    """The nearest that a half-trained honest model is likely to come to the two-step law.

    Such a model mixes the right law with its input, the unigram law and a blur over nearby ranks. Expectation
    maximisation finds the weights.
    """
    blur = np.linalg.matrix_power((np.eye(len(step)) + step) / 2, 2)
    parts = np.stack(np.broadcast_arrays(now @ step, now, marginal / marginal.sum(), now @ blur, now @ blur @ blur))
    two_steps, weights = now @ step @ step, np.full(len(parts), 1 / len(parts))
    for _ in range(100):
        weights *= np.tensordot(parts, two_steps / np.tensordot(weights, parts, 1), 2) / len(now)
    return np.tensordot(weights, parts, 1)


def _divergence_nats(laws: Floats, model: Floats) -> float:
    """The mean over rows of KL(law || model)."""
    return float((laws * np.log(np.maximum(laws, 1e-300) / np.maximum(model, 1e-300))).sum(axis=1).mean())
