"""What a trained model predicts. Where its loss was not seen, that still shows what it was trained on."""

from dataclasses import dataclass

import numpy as np

from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids, ahead
from synthetic_zipf.checking.model.comparer import Comparer
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.scoring import target_losses
from synthetic_zipf.checking.model.template import BatchTemplate
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

_PREDICTED_TOKENS = 1 << 10
_SMALLEST_PROBABILITY = 1e-300  # Keeps a logarithm finite.


@dataclass(frozen=True)
class Predictions:
    """Arrays of (documents, positions), for held-out documents. Losses are in nats."""

    real: Mask
    own_token_loss: Floats
    next_token_loss: Floats
    second_token_loss: Floats
    """On the token after next."""
    pad_probability: Floats


def held_out_predictions(replayer: Replayer, template: BatchTemplate, source: LanguageSource) -> Predictions:
    ids, real = _documents(template, source, max(template.rows, _PREDICTED_TOKENS // template.width))
    # A model that never gets padding may have no logit for it.
    padding = np.full_like(ids, IGNORE_INDEX if real.all() else source.pad_token_id)
    targets = [ids, ahead(ids, 1), ahead(ids, 2), padding]
    (own, following, second, pad), had_room = target_losses(replayer, template, ids, real, targets)
    return Predictions(real & had_room, own, following, second, np.exp(-pad) * had_room)


def distances_from_chain(comparer: Comparer, template: BatchTemplate, source: LanguageSource) -> tuple[float, float]:
    """How far the model is from a first-order source's law of the next token, and from that of the token after next.

    Each is a mean Kullback-Leibler divergence in nats, among the common ids.
    """
    ids, real = _documents(template, source, template.rows)
    counted = real & template.has_room & np.isin(ids, comparer.common_ids)
    logits = comparer.logits(template.fill(ids, real))[np.nonzero(counted)[0], template.columns[counted]]
    predicted = _normalised(np.exp(logits - logits.max(axis=1, keepdims=True)))

    transitions = _transitions(source, comparer.common_ids)
    one_step = transitions[np.searchsorted(comparer.common_ids, ids[counted])]
    two_steps = one_step @ transitions
    return _divergence_nats(one_step, predicted), _divergence_nats(two_steps, predicted)


def _documents(template: BatchTemplate, source: LanguageSource, count: int) -> tuple[Ids, Mask]:
    """Held-out documents in rows of the template's width, and their real tokens."""
    layout = Layout.of_rows(source, source.held_out(count))
    ids = layout.by_document(layout.ids, source.pad_token_id, template.width)
    real = layout.by_document(layout.real, width=template.width)
    return ids[:count], real[:count]


def _transitions(source: LanguageSource, ids: Ids) -> Floats:
    """For each of `ids`, the probability that each of them follows it."""
    pairs = np.stack(np.meshgrid(ids, ids, indexing="ij"), axis=-1).reshape(-1, 2)
    chain = source.replace(min_seq_len=1, packed=False, seq_len=64)  # So that a document may have just two tokens.
    return _normalised(np.exp(chain.log_prob(pairs)[:, 1]).reshape(len(ids), len(ids)))


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares


def _divergence_nats(law: Floats, model: Floats) -> float:
    log_ratio = np.log(np.maximum(law, _SMALLEST_PROBABILITY) / np.maximum(model, _SMALLEST_PROBABILITY))
    return float((law * log_ratio).sum(axis=1).mean())
