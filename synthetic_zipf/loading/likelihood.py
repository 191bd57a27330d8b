"""Tests by likelihood whether rows come from a source.

For any rival law q, a row of the source p has q(row) / p(row) = 1 on average, and so has a product of such ratios. So
the product reaches K with probability at most 1 / K, at any row length. Picking a share s of the rows, by any rule, can
raise a row's mean ratio to 1 / s and no more.
"""

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.language import LanguageSource

_REFUSAL_NATS = 30
_PICKING_NATS = 1  # Allows for the luck of those who pick very few rows.
_SHARES = (0.03, 0.3, 0.9)  # Of the rows that are foreign, or of the tokens that were replaced.
_PRIOR_COUNT = 5


def is_too_unlikely(log_ratios: Floats, picked_share: float) -> bool:
    """Whether rows with these log(q / p) are no sample of any `picked_share` of the source's rows."""
    discounted = log_ratios + np.log(min(picked_share, 1)) - _PICKING_NATS
    return any(np.logaddexp(np.log1p(-share), np.log(share) + discounted).sum() > _REFUSAL_NATS for share in _SHARES)


def label_log_ratios(labels: NDArray[np.generic], classes: Indices, noise: float) -> Floats:
    """Each row's log(q / p), where the rival's labels are never the rows' own `classes`."""
    return np.where(labels == classes, -np.inf, -np.log(noise) if noise else np.inf)


def token_log_ratios(source: LanguageSource, ids: Indices, position_ids: Indices | None) -> Floats:
    """Each row's log(q / p), where the rival replaces some tokens by one kind of guess. -100 is padding."""
    real = ids != IGNORE_INDEX
    if source.packed and position_ids is None:  # With no telling where documents begin, only the ids can be tested.
        return np.where(np.isfinite(source.unigram_log_prob(ids)).all(axis=1, where=real), 0, np.inf)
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
