"""The law of the recall config: a Markov chain that is interrupted by copies of earlier tokens.

It is a hidden Markov model. The hidden state is the lag of the running copy, if there is one. `stay` and `start` are
defined in docs/mathematics.md.
"""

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

_COMPARISONS_AT_ONCE = 1 << 28  # Limits the time of one scorer call, which Ctrl-C cannot interrupt.
_UNBOUNDED_ORDER = 2**31
_INDEX_BITS = 32  # A sort key holds a token's index in these low bits, and its rank above them.
# The state of one position. The high bit says that it is copied, and the low bit that a new copy begins there.
_RUNS, _BEGINS = 0b10, 0b11

Copies = tuple[float, float, int, int, Floats, Floats]
"""The kernels' parameters: stay, start, min_lag, max_lag, the weights indexed by lag, and their cumulative sum."""


class Copying(Law):
    def __init__(
        self, chain: Chain, repeat: float, copy_len: float, min_lag: int, max_lag: int, exponent: float
    ) -> None:
        self._chain = chain
        self._min_lag, self._max_lag = min_lag, max_lag
        self.order = _UNBOUNDED_ORDER  # Whether a copy is running depends on every earlier token.
        self.scored_at_once = min(BLOCK_TOKENS, _COMPARISONS_AT_ONCE // max_lag)
        stay = 1 - 1 / copy_len
        start = repeat * (1 - stay) / (1 - repeat * stay)
        weights = np.append(np.zeros(min_lag), np.arange(min_lag, max_lag + 1.0) ** -exponent)
        self._copies: Copies = (stay, start, min_lag, max_lag, weights, weights.cumsum())
        self._lags = Categorical(weights[min_lag:])

    def lags(self, streams: Streams, documents: Documents) -> Ranks:
        """How far back each token is copied from, and 0 where the chain draws it."""
        rows, width, _, _ = documents
        # This one array holds positions first, then copy numbers, and finally lags.
        places = np.empty(len(rows) * width, np.int32)
        documents.write_positions(places)
        outputs = _find_copies(self._copies, self._lags.edges, streams["copies"], rows, width, places)
        lags = self._lags.outcomes(outputs) + self._min_lag
        lags[0] = 0  # Copy number 0 means "not copied".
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
            keys, slots = _sorted_by_rank(history)
            state = _forward(self._copies, keys, slots[-len(ranks) :], positions, masses, stamps, state, scores)

        return score

    def _comparisons(self, ranks: Ranks, positions: Ranks) -> float:
        """The cost of scoring one token: the mean number of equal tokens within `max_lag` before it."""
        keys, slots = _sorted_by_rank(ranks)
        reach = np.minimum(positions, self._max_lag)[keys & (2**_INDEX_BITS - 1)]
        return float(slots.mean() - keys.searchsorted(keys - reach).mean())

    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        by_position = weights()
        if not by_position[self._min_lag :].any():  # No document is long enough for a copy.
            return self._chain.entropy_rate_nats(weights)
        return estimate_rate_nats(self, by_position, self._max_lag, self._comparisons)


def _sorted_by_rank(ranks: Ranks) -> tuple[Indices, Indices]:
    """Sorts the tokens by (rank, index), so that a token's earlier occurrences come right before it.

    Returns the sorted pairs, each packed into one integer key, and the slot of each token among those keys.
    """
    places = np.arange(len(ranks))
    keys = ranks.astype(np.int64) << _INDEX_BITS | places
    keys.sort()
    slots = np.empty_like(places)
    slots[keys & (2**_INDEX_BITS - 1)] = places
    return keys, slots


@kernel
def _find_copies(copies: Copies, edges: Bits, stream: Stream, rows: Indices, width: int, places: Ranks) -> Bits:
    """Decides where copies run, and returns for each copy a random output that chooses its lag.

    On entry, `places` holds each token's position in its document. On return, it holds the number of the copy that the
    token belongs to, counted from 1, or 0 if the token is not copied.

    One uniform random number decides each position. A high value continues a running copy. A low value begins a copy,
    and is then rescaled to choose among the lags that stay inside the document. No branch depends on a random number,
    because the processor would often mispredict it.
    """
    stay, start, min_lag, max_lag, _, _ = copies
    origin, bits, outputs = seeded(stream), np.empty(CHUNK, np.uint64), np.empty(len(places) + 1, np.uint64)
    moves, reaches, beginnings = np.empty(CHUNK, np.uint8), np.empty(CHUNK, np.int32), np.empty(CHUNK, np.int64)
    outputs[0] = number = state = 0
    for first in range(0, len(places), CHUNK):
        chunk, count = places[first : first + CHUNK], np.uint64(0)
        fill_bits(origin, rows, width, first, bits[: len(chunk)])
        # Compute both outcomes of each position: bits 0-1 apply if no copy is running, and bits 2-3 if one is.
        for i in range(len(chunk)):
            u, reaches[i] = uniform(bits[i]), min(chunk[i], max_lag)
            if_running = _BEGINS * (u < start * (1 - stay)) | _RUNS * (u >= 1 - stay)
            moves[i] = (_BEGINS * (u < start) | if_running << _RUNS) * (chunk[i] >= min_lag)

        # Follow the state through the chunk. Record each new copy's index and the state before it, in one integer.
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
    """Turns the chain's scores into this law's scores in place, by the forward algorithm.

    A token can only be a copy of an equal token, so only the lags of its earlier occurrences are visited.

    `masses[d]` is the joint probability of the token at time `stamps[d]` and of its being a copy at lag d, given the
    tokens before it. `state` carries over between calls. It holds the time, the probability that the last token was
    copied, and that token's own probability.
    """
    stay, start, min_lag, max_lag, weights, totals = copies
    time, copied, probability = state
    for t in range(len(scores)):
        time, reach = time + 1, min(positions[t], max_lag)
        if reach < min_lag:
            copied = 0.0
            continue
        free = 1 - stay * copied
        continuing, beginning = stay / probability, free * start / totals[reach]
        copied, key = 0.0, keys[slots[t]]
        for slot in range(slots[t] - 1, -1, -1):
            lag = np.uint64(key - keys[np.uint64(slot)])
            if lag > np.uint64(reach):
                break
            masses[lag] = mass = beginning * weights[lag] + continuing * masses[lag] * (stamps[lag] == time - 1)
            stamps[lag] = time
            copied += mass
        probability = copied + free * (1 - start) * np.exp(scores[t])
        copied /= probability
        scores[t] = np.log(probability)
    return time, copied, probability
