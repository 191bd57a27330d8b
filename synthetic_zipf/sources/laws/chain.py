"""The law of the markov config. The symbols are those of docs/mathematics.md."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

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
    outputs_below,
)
from synthetic_zipf.sampling.information import entropy_nats, entropy_terms
from synthetic_zipf.sampling.pcg64 import fill_bits, seeded
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.documents.vocabulary import Frequencies, zipf_law
from synthetic_zipf.sources.laws.law import Law, Scorer

_REACH = 3
_STEPS = (-3, -2, -1, 1, 2, 3)
_MOVES = np.outer([0, 1], _STEPS)  # Choosing by index keeps the compiler from adding a branch.
_FAR = 2 * _REACH + 1
_NO_PROPOSAL = np.uint64(2**64 - 1)


class Chain(Law):
    """P(j | i) = S(i, j) + l(i) r(j), held in tables as long as the vocabulary."""

    order = 1

    def __init__(self, frequencies: Frequencies, coupling: float, temperature: float) -> None:
        self.marginal = zipf_law(frequencies)
        softmax = np.array([math.exp((1 - abs(d)) / temperature) for d in _STEPS])
        self._proposal_chances = coupling * softmax / softmax.sum()
        self._proposal = Categorical(np.append(self._proposal_chances, 1 - coupling))

        self._leftover: Floats = np.ones(frequencies.count)
        for d in _STEPS:
            self._leftover -= self._local(d)
        self._restart = Categorical(self.marginal.probabilities * self._leftover)

    def _local(self, d: int) -> Floats:
        """S(i, i + d) for every i."""
        p = self.marginal.probabilities
        flow: Floats = self._proposal_chances[_STEPS.index(d)] * np.minimum(1, _shifted(p, d) / p) if d else 0 * p
        return flow

    def _restarting(self, d: int) -> Floats:
        """l(i) r(i + d) for every i."""
        return self._leftover * _shifted(self._restart.probabilities, d)

    def draw(self, streams: Streams, documents: Documents, lags: Ranks | None = None) -> Ranks:
        """Where `lags` is not 0, the token is copied from that far back, and the chain goes on from it."""
        rows, width, bounds, _ = documents
        tokens, starts = streams["tokens"], bounds[:-1]
        ranks = self._restart.draw(tokens, rows, width)
        row, column = np.divmod(starts, width)
        ranks[starts] = self.marginal.draw(tokens, rows[row] * width + column, 1)
        _walk(streams["steps"], rows, width, bounds, self._proposal.first_outputs, self._acceptance, lags, ranks)
        return ranks

    @cached_property
    def _acceptance(self) -> Bits:
        """At [i, step]: of the outputs that propose this step, those below this make up the share S(i, i + d)."""
        firsts = self._proposal.first_outputs
        return np.stack([firsts[step] + outputs_below(self._local(d)) for step, d in enumerate(_STEPS)], axis=1)

    def scorer(self) -> Scorer:
        tables = self.marginal.log_probabilities, self._restart.log_probabilities, self._log_rows
        previous = 0

        def score(ranks: Ranks, positions: Ranks, scores: Floats) -> None:
            nonlocal previous
            previous = _score(*tables, previous, ranks, positions, scores)

        return score

    @cached_property
    def _log_rows(self) -> Floats:
        """At [i, 3 + d], log P(i + d | i) - log r(i + d); and at [i, 7], the same for any farther rank: log l(i)."""
        rows = np.empty((len(self._leftover), _FAR + 1))
        for d in range(-_REACH, _REACH + 1):
            r = _shifted(self._restart.probabilities, d)
            rows[:, _REACH + d] = self._leftover + self._local(d) / np.where(r > 0, r, 1)
        rows[:, _FAR] = self._leftover
        return np.log(rows, out=rows)

    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        """Each row's entropy as if it only restarted, corrected at its six local entries."""
        rows = self._leftover * entropy_nats(self._restart.probabilities) + entropy_terms(self._leftover)
        for d in _STEPS:
            restarting = self._restarting(d)
            rows += entropy_terms(restarting + self._local(d)) - entropy_terms(restarting)
        return float((self.marginal.probabilities * rows).sum()), 0.0


cached_chain = lru_cache(maxsize=4)(Chain)


def _shifted(values: Floats, d: int) -> Floats:
    """values[i + d] for every i, and 0 off either end."""
    zeros = np.zeros(_REACH)
    return np.concatenate((zeros, values, zeros))[_REACH + d :][: len(values)]


@kernel
def _walk(
    stream: Stream,
    rows: Indices,
    width: int,
    bounds: Indices,
    first_outputs: Bits,
    acceptance: Bits,
    lags: Ranks | None,
    ranks: Ranks,
) -> None:
    """`ranks` holds the restarts. Visits the places that propose a step or copy a token, in order."""
    origin, document = seeded(stream), 0
    outputs, visits = np.empty(CHUNK, np.uint64), np.empty(CHUNK, np.uint32)
    for start in range(0, len(ranks), CHUNK):
        bits = outputs[: len(ranks) - start]
        fill_bits(origin, rows, width, start, bits)
        if lags is not None:  # An output of 0 is always visited.
            for i in range(len(bits)):
                bits[i] *= np.uint64(lags[np.uint64(start + i)] == 0)
        while bounds[document] < start + len(bits):
            bits[bounds[document] - start] = _NO_PROPOSAL
            document += 1

        count, proposals = np.uint64(0), max(first_outputs[len(_STEPS)], np.uint64(1))
        for i in range(len(bits)):
            visits[count] = i
            count += np.uint64(bits[i] < proposals)
        for i in visits[:count]:
            t, step = np.uint64(start + i), np.uint64(0)
            for later in range(1, len(_STEPS)):
                step += np.uint64(bits[i] >= first_outputs[later])
            lag = 0 if lags is None else lags[t]
            moves = np.uint64((bits[i] < acceptance[np.uint32(ranks[t - np.uint64(1)]), step]) & (lag == 0))
            ranks[t] = ranks[t - np.uint64(lag) - moves] + _MOVES[moves, step]


@kernel
def _score(
    log_marginal: Floats, log_restart: Floats, log_rows: Floats, i: int, ranks: Ranks, positions: Ranks, scores: Floats
) -> int:
    """Goes on from rank `i`, and returns the last rank."""
    for t in range(len(ranks)):
        j = np.uint32(ranks[t])
        if positions[t]:
            scores[t] = log_rows[np.uint32(i), min(np.uint64(j - i + _REACH), np.uint64(_FAR))] + log_restart[j]
        else:
            scores[t] = log_marginal[j]
        i = ranks[t]
    return i
