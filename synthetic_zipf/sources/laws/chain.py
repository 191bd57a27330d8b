"""The Markov chain of the markov config. The symbols are defined in docs/mathematics.md."""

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

_MAX_STEP = 3
_STEPS = (-3, -2, -1, 1, 2, 3)
_MOVES = np.outer([0, 1], _STEPS)  # Row 0 for a rejected step, row 1 for an accepted one. Indexing avoids a branch.
_FAR = 2 * _MAX_STEP + 1  # The column of `_log_rows` for any rank that no step can reach.
_NO_PROPOSAL = np.uint64(2**64 - 1)  # A random output that never proposes a step.


class Chain(Law):
    """From rank i, steps to a nearby rank or restarts: P(j | i) = S(i, j) + l(i) r(j).

    No vocabulary-by-vocabulary matrix is built: the tables grow linearly with the vocabulary.
    """

    order = 1

    def __init__(self, frequencies: Frequencies, coupling: float, temperature: float) -> None:
        self.marginal = zipf_law(frequencies)
        softmax = np.array([math.exp((1 - abs(d)) / temperature) for d in _STEPS])
        self._proposal_chances = coupling * softmax / softmax.sum()
        self._proposal = Categorical(np.append(self._proposal_chances, 1 - coupling))

        self._restart_chances: Floats = np.ones(frequencies.count)
        for d in _STEPS:
            self._restart_chances -= self._step_chances(d)
        self._restart = Categorical(self.marginal.probabilities * self._restart_chances)

    def _step_chances(self, d: int) -> Floats:
        """S(i, i + d) for every i."""
        p = self.marginal.probabilities
        flow: Floats = self._proposal_chances[_STEPS.index(d)] * np.minimum(1, _shifted(p, d) / p) if d else 0 * p
        return flow

    def _restart_chances_to(self, d: int) -> Floats:
        """l(i) r(i + d) for every i."""
        return self._restart_chances * _shifted(self._restart.probabilities, d)

    def draw(self, streams: Streams, documents: Documents, lags: Ranks | None = None) -> Ranks:
        """Where `lags` is not 0, the token is copied from that far back, and the chain continues from the copy."""
        rows, width, bounds, _ = documents
        tokens, starts = streams["tokens"], bounds[:-1]
        # Draw a restart for every position first. `_walk` then overwrites the positions that step or copy.
        ranks = self._restart.draw(tokens, rows, width)
        row, column = np.divmod(starts, width)
        ranks[starts] = self.marginal.draw(tokens, rows[row] * width + column, 1)
        _walk(streams["steps"], rows, width, bounds, self._proposal.first_outputs, self._acceptance, lags, ranks)
        return ranks

    @cached_property
    def _acceptance(self) -> Bits:
        """At [i, step], the threshold for accepting that step from rank i.

        One random output both proposes a step and decides on it. The step is accepted if the output is below the
        threshold, which happens with overall probability S(i, i + d).
        """
        firsts = self._proposal.first_outputs
        return np.stack([firsts[step] + outputs_below(self._step_chances(d)) for step, d in enumerate(_STEPS)], axis=1)

    def scorer(self) -> Scorer:
        tables = self.marginal.log_probabilities, self._restart.log_probabilities, self._log_rows
        previous = 0

        def score(ranks: Ranks, positions: Ranks, scores: Floats) -> None:
            nonlocal previous
            previous = _score(*tables, previous, ranks, positions, scores)

        return score

    @cached_property
    def _log_rows(self) -> Floats:
        """At [i, 3 + d], log P(i + d | i) - log r(i + d). At [i, 7], the same for any farther rank: log l(i)."""
        rows = np.empty((len(self._restart_chances), _FAR + 1))
        for d in range(-_MAX_STEP, _MAX_STEP + 1):
            r = _shifted(self._restart.probabilities, d)
            rows[:, _MAX_STEP + d] = self._restart_chances + self._step_chances(d) / np.where(r > 0, r, 1)
        rows[:, _FAR] = self._restart_chances
        return np.log(rows, out=rows)

    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        """Computes each transition row's entropy as if it had only restarts, and then corrects its six step entries."""
        rows = self._restart_chances * entropy_nats(self._restart.probabilities) + entropy_terms(self._restart_chances)
        for d in _STEPS:
            restarting = self._restart_chances_to(d)
            rows += entropy_terms(restarting + self._step_chances(d)) - entropy_terms(restarting)
        return float((self.marginal.probabilities * rows).sum()), 0.0


cached_chain = lru_cache(maxsize=4)(Chain)


def _shifted(values: Floats, d: int) -> Floats:
    """values[i + d] for every i, and 0 where i + d is out of range."""
    zeros = np.zeros(_MAX_STEP)
    return np.concatenate((zeros, values, zeros))[_MAX_STEP + d :][: len(values)]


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
    """Applies steps and copies to `ranks` in place. On entry it holds a restart for every position."""
    origin, document = seeded(stream), 0
    outputs, visits = np.empty(CHUNK, np.uint64), np.empty(CHUNK, np.uint32)
    for start in range(0, len(ranks), CHUNK):
        bits = outputs[: len(ranks) - start]
        fill_bits(origin, rows, width, start, bits)
        if lags is not None:  # Set the output of each copied position to 0, so that it is visited below.
            for i in range(len(bits)):
                bits[i] *= np.uint64(lags[np.uint64(start + i)] == 0)
        # A document's first token never steps.
        while bounds[document] < start + len(bits):
            bits[bounds[document] - start] = _NO_PROPOSAL
            document += 1

        # List the positions that propose a step or copy a token, and then visit them in order.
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
    """Writes each token's log-probability, and returns the last rank. `i` is the rank before the first token."""
    for t in range(len(ranks)):
        j = np.uint32(ranks[t])
        if positions[t]:
            scores[t] = log_rows[np.uint32(i), min(np.uint64(j - i + _MAX_STEP), np.uint64(_FAR))] + log_restart[j]
        else:
            scores[t] = log_marginal[j]
        i = ranks[t]
    return i
