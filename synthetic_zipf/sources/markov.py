"""The markov config. The symbols are those of docs/mathematics.md."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from synthetic_zipf.sampling.draws import Categorical, Floats, Indices, Ranks, Words, word_count
from synthetic_zipf.sampling.information import entropy_nats, entropy_terms
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.tokens import zipf_law

_REACH = 3
_STEPS = (-3, -2, -1, 1, 2, 3)
_STEP_SIZES = np.array(_STEPS, np.int32)


class Markov(LanguageSource):
    """A first-order chain that steps to a nearby rank or restarts, and whose marginal is exactly the Zipf law."""

    config_name = "markov"
    summary = (
        "A first-order Markov chain whose tokens follow a Zipf law at every position. "
        "The previous token helps to predict the next, by a known amount."
    )

    coupling: float = Field(
        default=0.3,
        ge=0,
        le=0.99,
        description="The chance of proposing a step to a nearby rank; 0 gives independent tokens.",
    )
    transition_temp: float = Field(
        default=0.8, gt=0, description="The softmax temperature over steps of 1, 2 and 3 ranks; a lower one favours 1."
    )

    @property
    def _chain(self) -> "_Chain":
        return _cached_chain(self._law_key, self.coupling, self.transition_temp)

    def advance(self, laws: Floats) -> Floats:
        return self._chain.advance(laws)

    def _ranks(self, split: str, rows: Indices, starts: Indices) -> Ranks:
        token_words = self._stream(split, "tokens").words(rows, self.seq_len)
        step_words = self._stream(split, "steps").words(rows, self.seq_len)
        return self._chain.walk(token_words.reshape(-1), step_words.reshape(-1), starts).reshape(token_words.shape)

    def _transition(self, previous: Ranks, following: Ranks) -> Floats:
        return self._chain.transition(previous, following)

    def _entropy_rate_nats(self) -> float:
        return self._chain.entropy_rate_nats


class _Chain:
    """P(j | i) = S(i, j) + l(i) r(j), held in tables as long as the vocabulary."""

    def __init__(self, law_key: tuple[int, float, float], coupling: float, temperature: float) -> None:
        self.marginal = zipf_law(*law_key)
        self.states = np.arange(len(self.marginal.probabilities), dtype=np.int32)
        # Steps off either end of the vocabulary land on these zeros, since negative indices wrap.
        self.p = np.append(self.marginal.probabilities, np.zeros(_REACH))

        softmax = np.array([math.exp((1 - abs(d)) / temperature) for d in _STEPS])
        self.proposal_chances = coupling * softmax / softmax.sum()
        self.proposal = Categorical(np.append(self.proposal_chances, 1 - coupling))

        self.leftover: Floats = np.ones(len(self.states))
        for d in _STEPS:
            self.leftover -= self.local(self.states, d)
        self.restart = Categorical(self.marginal.probabilities * self.leftover)

    def local(self, i: NDArray[Any], d: int) -> Floats:
        """S(i, i + d)."""
        flow: Floats = self.proposal_chances[_STEPS.index(d)] * np.minimum(1, self.p[i + d] / self.p[i])
        return flow

    def transition(self, i: Ranks, j: Ranks) -> Floats:
        probabilities: Floats = self.leftover[i] * self.restart.probabilities[j]
        for d in _STEPS:
            is_step = (j - i == d) & (i >= 0)
            probabilities[is_step] += self.local(i[is_step], d)
        return probabilities

    def advance(self, laws: Floats) -> Floats:
        following: Floats = (laws @ self.leftover)[..., None] * self.restart.probabilities
        for d in _STEPS:
            following += np.roll(laws * self.local(self.states, d), d, axis=-1)  # What rolls round is zero.
        return following

    @cached_property
    def entropy_rate_nats(self) -> float:
        """Each row's entropy as if it only restarted, corrected at its six local entries."""
        r = np.append(self.restart.probabilities, np.zeros(_REACH))
        rows = self.leftover * entropy_nats(r) + entropy_terms(self.leftover)
        for d in _STEPS:
            restarting = self.leftover * r[self.states + d]
            rows += entropy_terms(restarting + self.local(self.states, d)) - entropy_terms(restarting)
        return float((self.marginal.probabilities * rows).sum())

    @cached_property
    def _acceptance(self) -> Words:
        """At [i, step]: of the words that propose this step, those below this make up the share S(i, i + d)."""
        limits = np.empty((len(self.states), len(_STEPS)), np.uint64)
        for step, d in enumerate(_STEPS):
            limits[:, step] = self.proposal.first_words[step] + word_count(self.local(self.states, d))
        return limits

    def walk(self, token_words: Words, step_words: Words, starts: Indices) -> Ranks:
        """Runs the chain over flat positions, afresh from each of `starts`.

        Restarts and proposals do not depend on the state, so they are drawn for all positions at once. Pass n then
        settles the n-th proposal of every run of consecutive proposals.
        """
        ranks = self.restart.draw(token_words)
        ranks[starts] = self.marginal.draw(token_words[starts])

        proposes = step_words < self.proposal.first_words[-1]
        proposes[starts] = False
        at = np.flatnonzero(proposes[1:] > proposes[:-1]) + 1
        while at.size:
            words = step_words.take(at)
            step = self.proposal.draw(words)
            i, restart = ranks.take(at - 1), ranks.take(at)
            accepted = words < self._acceptance.take(i * len(_STEPS) + step)
            ranks[at] = restart + accepted * (i + _STEP_SIZES.take(step) - restart)  # Quicker than np.where.
            at += 1
            at = at.compress(proposes.take(at, mode="wrap"))
        return ranks


_cached_chain = lru_cache(maxsize=4)(_Chain)
