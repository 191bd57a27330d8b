"""Tests by likelihood whether rows come from a source.

For any rival law q, a row of the source p has q(row) / p(row) = 1 on average, and so has a product of such ratios. So
the product reaches K with probability at most 1 / K, at any row length. Picking a share s of the rows, by any rule, can
raise a row's mean ratio to 1 / s and no more.
"""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.base import Rows, Source
from synthetic_zipf.sources.language import LanguageSource

_REFUSAL_NATS = 30
_PICKING_NATS = 1  # Allows for the luck of those who pick very few rows.
_LEAST_PICKED = 0.01  # A filter that is harsher, and goes by the law itself, leaves rows that the figures do not fit.
_SHARES = (0.03, 0.3, 0.9)  # Of the rows that are foreign, or of the tokens that were replaced.
_SCORED_TOKENS = 1 << 19  # Of each row.
_PRIOR_COUNT = 5


@runtime_checkable
class Labelled(Protocol):
    """A source whose rows have classes."""

    label_noise: float

    def classify(self, rows: Rows) -> Indices:
        """Each row's class before label noise, and -1 where the source could not have drawn the row."""


def are_likely(rows: Rows, source: Source, picked_share: float) -> bool:
    """Whether `rows`, with -100 as padding, can be a sample of some `picked_share` of the source's."""
    discounted = _log_ratios(rows, source) + np.log(np.clip(picked_share, _LEAST_PICKED, 1)) - _PICKING_NATS
    return all(np.logaddexp(np.log1p(-share), np.log(share) + discounted).sum() < _REFUSAL_NATS for share in _SHARES)


def _log_ratios(rows: Rows, source: Source) -> Floats:
    """Each row's log(q / p)."""
    if isinstance(source, LanguageSource) and "input_ids" in rows:
        positions = np.maximum(rows["position_ids"][:, :_SCORED_TOKENS], 0) if "position_ids" in rows else None
        return _token_log_ratios(source, rows["input_ids"][:, :_SCORED_TOKENS], positions)
    if isinstance(source, Labelled) and rows.keys() & {"input_ids", "text"}:
        classes = source.classify(rows)
        labels = next((rows[name] for name in rows if source.columns()[name].class_names), classes)
        wrong = -np.log(source.label_noise) if source.label_noise else np.inf  # The rival's labels always are.
        return np.where(classes < 0, np.inf, np.where(labels == classes, -np.inf, wrong))
    return np.zeros(1)


def _token_log_ratios(source: LanguageSource, ids: Indices, position_ids: Indices | None) -> Floats:
    """The rival replaces some of the source's tokens by one kind of guess."""
    real = ids != IGNORE_INDEX
    if source.packed and position_ids is None and source.eos_token_id is None:
        # With no telling where documents begin, each token gets the better of going on and beginning one.
        going_on = source.log_prob(ids, position_ids=np.arange(ids.shape[1])[None])
        log_p = np.maximum(going_on, source.unigram_log_prob(ids))
    else:
        log_p = source.log_prob(ids, position_ids=position_ids)
    if not np.isfinite(log_p).all():
        return np.full(len(ids), np.inf)
    ranks = source.vocabulary.ranks_of(ids)
    marginal = source.marginal.probabilities
    guesses = [
        np.full(ids.shape, 1 / len(marginal)),
        marginal[ranks],
        _learnt_from_other_rows(marginal, ranks),
        np.diff(ranks, prepend=-1) == 0,  # The token before.
    ]
    inverse_p = np.where(ranks >= 0, np.exp(-log_p), 0)  # No guess is EOS.
    rivals = [
        np.log1p(share * (guess * inverse_p - 1)).sum(axis=1, where=real) for guess in guesses for share in _SHARES
    ]
    mean: Floats = np.logaddexp.reduce(rivals) - np.log(len(rivals))
    return mean


def _learnt_from_other_rows(marginal: Floats, ranks: NDArray[np.int32]) -> Floats:
    """Each token's probability under `marginal`, corrected by the counts in the other half of the rows."""
    guess = np.empty(ranks.shape)
    for half in (0, 1):
        others = ranks[1 - half :: 2]
        seen = others[others >= 0]
        counts = np.bincount(seen, minlength=len(marginal))
        weights = marginal * (counts + _PRIOR_COUNT) / (marginal * len(seen) + _PRIOR_COUNT)
        guess[half::2] = weights[ranks[half::2]] / weights.sum()
    return guess
