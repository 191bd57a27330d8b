"""Estimates a law's entropy rate by scoring documents of its own, in about a second and the same way every time."""

from collections.abc import Callable

import numpy as np

from synthetic_zipf.sampling.draws import Floats, Ranks, Streams
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.laws.law import Law

_BATCHES = 32
_MOST_TOKENS, _MOST_COMPARISONS, _PILOT_TOKENS = 1 << 21, 1 << 29, 1 << 18
_LONGEST = 1 << 20


def estimate_rate_nats(
    law: Law, weights: Floats, reach: int, comparisons: Callable[[Ranks, Ranks], float]
) -> tuple[float, float]:
    """The mean loss with each position of a document counted by its weight, and the standard error over batches.

    The law looks `reach` tokens back, and `comparisons` tells its work a token. Where whole documents would take too
    long, each batch scores one stretch of one document, after as long a run-up; the stretches are spread evenly.
    """
    if len(weights) > _LONGEST:  # The loss has settled by then, so the later half stands in for all that follows.
        weights, beyond = weights[:_LONGEST].copy(), weights[_LONGEST:].sum()
        weights[_LONGEST // 2 :] += beyond / (_LONGEST // 2)
    length = len(weights)
    work = comparisons(*_documents(law, 0, _PILOT_TOKENS // length + 1, min(length, _PILOT_TOKENS)))
    tokens = int(min(_MOST_TOKENS, _MOST_COMPARISONS / max(work, 1))) // _BATCHES

    losses, totals = np.empty(_BATCHES), np.empty(_BATCHES)
    for batch in range(_BATCHES):
        count, first, stop = tokens // length, 0, length
        if not count:
            stop = (length + tokens // 2) * (2 * batch + 1) // (2 * _BATCHES)
            count, first, stop = 1, max(0, stop - tokens // 2), min(stop, length)
        ranks, positions = _documents(law, batch + 1, count, stop)
        run_up = max(0, first - tokens // 2)
        positions[:run_up] = 0  # These are only looked back at.
        seen, scores = slice(max(0, run_up - reach), None), np.empty(len(ranks))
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
