"""Estimates a law's entropy rate by drawing documents and scoring them. It is deterministic, and takes about 1 s."""

from collections.abc import Callable

import numpy as np

from synthetic_zipf.sampling.draws import Floats, Ranks, Streams
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.laws.law import Law

_BATCHES = 32  # The standard error comes from the spread between these.
_MAX_TOKENS, _MAX_COMPARISONS = 1 << 21, 1 << 29  # The budget of one estimate.
_PILOT_TOKENS = 1 << 18  # A first sample, which measures the cost per token.
_MAX_LENGTH = 1 << 20  # The loss no longer changes by this position, so no longer document is drawn.


def estimate_rate_nats(
    law: Law, weights: Floats, reach: int, comparisons: Callable[[Ranks, Ranks], float]
) -> tuple[float, float]:
    """The mean loss, with each position of a document weighted by `weights`, and its standard error over batches.

    The law looks at most `reach` tokens back, and `comparisons` returns its cost per token. If whole documents would
    take too long, each batch scores one slice of one document, after a warm-up of the same length. These slices are
    spread evenly over the positions that have weight.
    """
    if len(weights) > _MAX_LENGTH:  # Move the weight of all later positions to the second half of those that are drawn.
        weights, beyond = weights[:_MAX_LENGTH].copy(), weights[_MAX_LENGTH:].sum()
        weights[_MAX_LENGTH // 2 :] += beyond / (_MAX_LENGTH // 2)
    length = len(weights)
    skipped = int(np.flatnonzero(weights)[0]) - 1  # 0 unless there is a prompt: position 0 never has weight.
    work = comparisons(*_documents(law, 0, _PILOT_TOKENS // length + 1, min(length, _PILOT_TOKENS)))
    tokens = int(min(_MAX_TOKENS, _MAX_COMPARISONS / max(work, 1))) // _BATCHES

    losses, totals = np.empty(_BATCHES), np.empty(_BATCHES)
    for batch in range(_BATCHES):
        count, first, stop = tokens // length, 0, length
        if not count:
            stop = skipped + (length - skipped + tokens // 2) * (2 * batch + 1) // (2 * _BATCHES)
            count, first, stop = 1, max(0, stop - tokens // 2), min(stop, length)
        ranks, positions = _documents(law, batch + 1, count, stop)
        warm_up = max(0, first - tokens // 2)
        positions[:warm_up] = 0  # These tokens only serve as context. Position 0 makes them cheap to score.
        seen, scores = slice(max(0, warm_up - reach), None), np.empty(len(ranks))
        law.scorer()(ranks[seen], positions[seen], scores[seen])
        losses[batch] = -(scores.reshape(count, stop)[:, first:] * weights[first:stop]).sum()
        totals[batch] = count * weights[first:stop].sum()

    rate = losses.sum() / totals.sum()
    return float(rate), float((losses - rate * totals).std(ddof=1) * np.sqrt(_BATCHES) / totals.sum())


def _documents(law: Law, batch: int, count: int, length: int) -> tuple[Ranks, Ranks]:
    """The ranks and positions of `count` documents of one length."""
    streams = Streams(batch, "floor")
    ranks = law.draw(streams, Lengths(length, length).draw(streams, np.arange(count)))
    return ranks, np.tile(np.arange(length, dtype=np.int32), count)
