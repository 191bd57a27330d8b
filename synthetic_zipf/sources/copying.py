"""The law of the recall config: a chain whose hidden state is the lag of the running copy, if there is one."""

from collections.abc import Callable

import numpy as np

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import CHUNK, Floats, Indices, Ranks, Stream, Streams, uniform
from synthetic_zipf.sampling.pcg64 import fill_bits, seeded
from synthetic_zipf.sources.chain import Chain
from synthetic_zipf.sources.documents import Documents
from synthetic_zipf.sources.estimation import estimate_rate_nats
from synthetic_zipf.sources.law import Law, Scorer
from synthetic_zipf.sources.reader import BLOCK_TOKENS

_COMPARISONS_AT_ONCE = 1 << 28
_PLACE_BITS = 32

Copies = tuple[float, float, int, int, Floats, Floats]
"""stay, start, the least and greatest lag, each lag's weight from lag 0, and the running sum of those weights."""


class Copying(Law):
    def __init__(
        self, chain: Chain, repeat: float, copy_len: float, min_lag: int, max_lag: int, exponent: float
    ) -> None:
        self._chain = chain
        self._min_lag, self._max_lag = min_lag, max_lag
        self.scored_at_once = min(BLOCK_TOKENS, _COMPARISONS_AT_ONCE // max_lag)
        stay = 1 - 1 / copy_len
        start = repeat * (1 - stay) / (1 - repeat * stay)
        weights = np.append(np.zeros(min_lag), np.arange(min_lag, max_lag + 1.0) ** -exponent)
        self._copies: Copies = (stay, start, min_lag, max_lag, weights, weights.cumsum())

    def lags(self, streams: Streams, documents: Documents) -> Ranks:
        """The lag from which each place is copied, and 0 where the chain draws it."""
        rows, width, bounds, _ = documents
        lags = np.empty(len(rows) * width, np.int32)
        _draw_lags(self._copies, streams["copies"], rows, width, bounds, lags)
        return lags

    def draw(self, streams: Streams, documents: Documents) -> Ranks:
        return self._chain.draw(streams, documents, self.lags(streams, documents))

    def scorer(self) -> Scorer:
        score_chain = self._chain.scorer()
        masses, stamps = np.zeros(self._max_lag + 1), np.zeros(self._max_lag + 1, np.int64)
        history, state = np.zeros(0, np.int32), (1, 0.0, 1.0)

        def score(ranks: Ranks, positions: Ranks, scores: Floats) -> None:
            nonlocal history, state
            score_chain(ranks, positions, scores)
            history = np.concatenate((history[-self._max_lag :], ranks))
            keys, slots = _by_token(history)
            state = _forward(self._copies, keys, slots[-len(ranks) :], positions, masses, stamps, state, scores)

        return score

    def _comparisons(self, ranks: Ranks, positions: Ranks) -> float:
        """The work of scoring one of these tokens: the mean number of earlier places in reach that hold the same."""
        keys, slots = _by_token(ranks)
        reach = np.minimum(positions, self._max_lag)[keys & 2**_PLACE_BITS - 1]
        return float(slots.mean() - keys.searchsorted(keys - reach).mean())

    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        by_position = weights()
        if not by_position[self._min_lag :].any():  # No document is long enough for a copy.
            return self._chain.entropy_rate_nats(weights)
        return estimate_rate_nats(self, by_position, self._max_lag, self._comparisons)


def _by_token(ranks: Ranks) -> tuple[Indices, Indices]:
    """(rank, place) pairs in order, each packed into one key, and the slot of each place's key."""
    places = np.arange(len(ranks))
    keys = ranks.astype(np.int64) << _PLACE_BITS | places
    keys.sort()
    slots = np.empty_like(places)
    slots[keys & 2**_PLACE_BITS - 1] = places
    return keys, slots


@kernel
def _draw_lags(copies: Copies, stream: Stream, rows: Indices, width: int, bounds: Indices, lags: Ranks) -> None:
    """One uniform decides each place. High values let a copy go on; low ones begin one, and also choose its lag."""
    stay, start, min_lag, max_lag, _, totals = copies
    origin, outputs = seeded(stream), np.empty(CHUNK, np.uint64)
    document = position = lag = 0
    for first in range(0, len(lags), CHUNK):
        bits = outputs[: len(lags) - first]
        fill_bits(origin, rows, width, first, bits)
        for i in range(len(bits)):
            if first + i == bounds[np.uint64(document)]:
                document, position, lag = document + 1, 0, 0
            u = uniform(bits[i])
            if not lag or u < 1 - stay:
                begins, lag = start * (1 - stay) if lag else start, 0
                if u < begins and position >= min_lag:
                    reach = min(position, max_lag)
                    target, lag, span = u / begins * totals[reach], min_lag, reach - min_lag + 1
                    while span > 1:
                        lag += span // 2 * (totals[np.uint64(lag + span // 2 - 1)] <= target)
                        span -= span // 2
            lags[np.uint64(first + i)] = lag
            position += 1


@kernel
def _forward(
    copies: Copies,
    keys: Indices,
    slots: Indices,
    positions: Ranks,
    masses: Floats,
    stamps: Indices,
    state: tuple[int, float, float],
    scores: Floats,
) -> tuple[int, float, float]:
    """Turns the chain's scores into this law's, by the forward algorithm over the lags that repeat each token.

    `masses[d]` is the chance of the token at time `stamps[d]` and of its being a copy at lag d, given those before it.
    The state is the time, the chance that the last token was copied, and that token's probability.
    """
    stay, start, min_lag, max_lag, weights, totals = copies
    time, copied, probability = state
    for t in range(len(scores)):
        time, reach = time + 1, min(positions[t], max_lag)
        if reach < min_lag:
            copied = 0.0
            continue
        free = 1 - stay * copied
        going_on, beginning = stay / probability, free * start / totals[reach]
        copied, key = 0.0, keys[slots[t]]
        for slot in range(slots[t] - 1, -1, -1):
            lag = np.uint64(key - keys[np.uint64(slot)])
            if lag > np.uint64(reach):
                break
            masses[lag] = mass = beginning * weights[lag] + going_on * masses[lag] * (stamps[lag] == time - 1)
            stamps[lag] = time
            copied += mass
        probability = copied + free * (1 - start) * np.exp(scores[t])
        copied /= probability
        scores[t] = np.log(probability)
    return time, copied, probability
