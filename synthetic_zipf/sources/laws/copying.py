"""The law of the recall config: a chain whose hidden state is the lag of the running copy, if there is one."""

from collections.abc import Callable

import numpy as np

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import (
    CHUNK,
    Bits,
    Categorical,
    Floats,
    Indices,
    Ranks,
    Stream,
    Streams,
    stretched,
    uniform,
)
from synthetic_zipf.sampling.pcg64 import fill_bits, seeded
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.laws.chain import Chain
from synthetic_zipf.sources.laws.estimation import estimate_rate_nats
from synthetic_zipf.sources.laws.law import Law, Scorer
from synthetic_zipf.sources.reader import BLOCK_TOKENS

_COMPARISONS_AT_ONCE = 1 << 28
_PLACE_BITS = 32
_RUNS, _BEGINS = 0b10, 0b11

Copies = tuple[float, float, int, int, Floats, Floats]
"""stay, start, the least and greatest lag, each lag's weight from lag 0, and the running sum of those weights."""


class Copying(Law):
    def __init__(
        self, chain: Chain, repeat: float, copy_len: float, min_lag: int, max_lag: int, exponent: float
    ) -> None:
        self._chain = chain
        self._min_lag, self._max_lag = min_lag, max_lag
        self.order = 2**31  # Whether a copy is running depends on all that came before.
        self.scored_at_once = min(BLOCK_TOKENS, _COMPARISONS_AT_ONCE // max_lag)
        stay = 1 - 1 / copy_len
        start = repeat * (1 - stay) / (1 - repeat * stay)
        weights = np.append(np.zeros(min_lag), np.arange(min_lag, max_lag + 1.0) ** -exponent)
        self._copies: Copies = (stay, start, min_lag, max_lag, weights, weights.cumsum())
        self._lags = Categorical(weights[min_lag:])

    def lags(self, streams: Streams, documents: Documents) -> Ranks:
        """The lag from which each place is copied, and 0 where the chain draws it."""
        rows, width, _, _ = documents
        places = np.empty(len(rows) * width, np.int32)
        documents.write_positions(places)
        outputs = _find_copies(self._copies, self._lags.edges, streams["copies"], rows, width, places)
        lags = self._lags.outcomes(outputs) + self._min_lag
        lags[0] = 0
        _look_up_in_place(lags, places)
        return places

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
def _find_copies(copies: Copies, edges: Bits, stream: Stream, rows: Indices, width: int, places: Ranks) -> Bits:
    """Replaces each place's position by the number of its copy, from 1. Returns outputs that choose each one's lag.

    One uniform decides each place. High values let a copy go on. Low ones begin one, and are then stretched over the
    lags in reach. No branch depends on a uniform, since it would often be mispredicted.
    """
    stay, start, min_lag, max_lag, _, _ = copies
    origin, bits, outputs = seeded(stream), np.empty(CHUNK, np.uint64), np.empty(len(places) + 1, np.uint64)
    moves, reaches, beginnings = np.empty(CHUNK, np.uint8), np.empty(CHUNK, np.int32), np.empty(CHUNK, np.int64)
    outputs[0] = number = state = 0
    for first in range(0, len(places), CHUNK):
        chunk, count = places[first : first + CHUNK], np.uint64(0)
        fill_bits(origin, rows, width, first, bits[: len(chunk)])
        for i in range(len(chunk)):  # What happens here if no copy is running, and in the next two bits if one is.
            u, reaches[i] = uniform(bits[i]), min(chunk[i], max_lag)
            if_running = _BEGINS * (u < start * (1 - stay)) | _RUNS * (u >= 1 - stay)
            moves[i] = (_BEGINS * (u < start) | if_running << _RUNS) * (chunk[i] >= min_lag)

        for i in range(len(chunk)):
            move = moves[i] >> state
            beginnings[count] = 4 * i + state
            count += np.uint64(move & 1)
            state = move & _RUNS
            chunk[i] = (number + np.int64(count)) * state >> 1

        for beginning in beginnings[:count]:
            i, chance = beginning >> 2, start * (1 - stay * (beginning >> 1 & 1))
            number += 1
            outputs[number] = stretched(uniform(bits[i]) / chance, edges[reaches[i] - min_lag])
    return outputs[: number + 1]


@kernel
def _look_up_in_place(table: Ranks, indices: Ranks) -> None:
    for i in range(len(indices)):
        indices[i] = table[np.uint32(indices[i])]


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
