"""A likelihood-ratio test of whether rows come from a source.

Let p be the source's distribution, and q any alternative. For a row drawn from p, the ratio q(row) / p(row) has a mean
of at most 1, and so has a product of such ratios. By Markov's inequality, the product reaches K with probability at
most 1 / K, at any row length. So a very large product shows that the rows are not from p.

The user may have filtered the rows. Keeping a share s of them, by any rule, raises the mean ratio to at most 1 / s, so
each ratio is multiplied by s.
"""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.base import Rows, Source
from synthetic_zipf.sources.language import LanguageSource

_REFUSAL_NATS = 30  # The log of K: the source's own rows reach it with a probability of at most e^-30.
_FILTER_MARGIN_NATS = 1  # An extra allowance for each row, since a filter that keeps very few can be lucky.
# We allow for no filter stricter than this. If one picks rows by their likelihood, the figures no longer describe them.
_MIN_KEPT_SHARE = 0.01
# The alternatives that are tried: this share of the rows came from elsewhere, or of the tokens was replaced.
_CHANGED_SHARES = (0.03, 0.3, 0.9)
_MAX_SCORED_TOKENS = 1 << 19  # In each row, to bound the time and memory.
_PRIOR_COUNT = 5  # A pseudo-count that keeps the estimate for a rare token near its marginal probability.


@runtime_checkable
class Labelled(Protocol):
    """A source whose rows have classes."""

    label_noise: float

    def classify(self, rows: Rows) -> Indices:
        """Each row's class before label noise, and -1 where the source could not have drawn the row."""


def are_likely(rows: Rows, source: Source, kept_share: float) -> bool:
    """Whether `rows` could be the source's, after a filter that kept `kept_share` of them. Padding is -100."""
    discounted = _log_ratios(rows, source) + np.log(np.clip(kept_share, _MIN_KEPT_SHARE, 1)) - _FILTER_MARGIN_NATS
    return all(
        np.logaddexp(np.log1p(-share), np.log(share) + discounted).sum() < _REFUSAL_NATS for share in _CHANGED_SHARES
    )


def _log_ratios(rows: Rows, source: Source) -> Floats:
    """Each row's log(q / p)."""
    if isinstance(source, LanguageSource) and "input_ids" in rows:
        positions = np.maximum(rows["position_ids"][:, :_MAX_SCORED_TOKENS], 0) if "position_ids" in rows else None
        return _token_log_ratios(source, rows["input_ids"][:, :_MAX_SCORED_TOKENS], positions)
    if isinstance(source, Labelled) and rows.keys() & {"input_ids", "text"}:
        classes = source.classify(rows)
        labels = next((rows[name] for name in rows if source.columns()[name].class_names), classes)
        # Under the alternative, every label is wrong. Under the source, a label is wrong with probability label_noise.
        wrong = -np.log(source.label_noise) if source.label_noise else np.inf
        return np.where(classes < 0, np.inf, np.where(labels == classes, -np.inf, wrong))
    return np.zeros(1)


def _token_log_ratios(source: LanguageSource, ids: Indices, position_ids: Indices | None) -> Floats:
    """Each row's log(q / p). q is an average of alternatives, each of which replaces some tokens in one way."""
    real = ids != IGNORE_INDEX
    if source.packed and position_ids is None and source.eos_token_id is None:
        # Nothing shows where documents begin. So score each token as continuing a document and as starting one,
        # and keep the higher score.
        continuing = source.log_prob(ids, position_ids=np.arange(ids.shape[1])[None])
        log_p = np.maximum(continuing, source.unigram_log_prob(ids))
    else:
        log_p = source.log_prob(ids, position_ids=position_ids)
    if not np.isfinite(log_p).all():
        return np.full(len(ids), np.inf)
    ranks = source.vocabulary.ranks_of(ids)
    marginal = source.marginal.probabilities
    # Each token's probability under each way of replacing tokens.
    replacements = [
        np.full(ids.shape, 1 / len(marginal)),  # Uniform tokens.
        marginal[ranks],  # The right frequencies, without context.
        _frequencies_in_other_rows(marginal, ranks),  # Other frequencies.
        np.diff(ranks, prepend=-1) == 0,  # A copy of the previous token.
    ]
    inverse_p = np.where(ranks >= 0, np.exp(-log_p), 0)  # No replacement is EOS, which has no rank.
    alternatives = [
        np.log1p(share * (q * inverse_p - 1)).sum(axis=1, where=real) for q in replacements for share in _CHANGED_SHARES
    ]
    mean: Floats = np.logaddexp.reduce(alternatives) - np.log(len(alternatives))
    return mean


def _frequencies_in_other_rows(marginal: Floats, ranks: NDArray[np.int32]) -> Floats:
    """Each token's probability under `marginal`, corrected by the counts in the other half of the rows.

    A row's own counts are left out, because q must not depend on the row that it scores.
    """
    q = np.empty(ranks.shape)
    for half in (0, 1):
        others = ranks[1 - half :: 2]
        seen = others[others >= 0]
        counts = np.bincount(seen, minlength=len(marginal))
        weights = marginal * (counts + _PRIOR_COUNT) / (marginal * len(seen) + _PRIOR_COUNT)
        q[half::2] = weights[ranks[half::2]] / weights.sum()
    return q
