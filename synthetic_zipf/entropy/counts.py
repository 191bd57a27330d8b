"""Counts of tokens and of pairs of tokens, in bounded memory."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Bits, Indices
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_bits, entropy_terms

ID_BITS = 26

_BUCKET_BITS = 6
_PENDING_PAIRS = 1 << 23
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # Odd, so multiplying by it is one-to-one.


class Block(NamedTuple):
    """Consecutive tokens, and whether each follows the one before it within a document."""

    ids: Indices
    follows: NDArray[np.bool_]


class TokenCounts:
    """How often each id occurs."""

    def __init__(self) -> None:
        self.counts: Indices = np.zeros(0, np.int64)

    def add(self, ids: Indices) -> None:
        counts = np.bincount(ids, minlength=len(self.counts))
        counts[: len(self.counts)] += self.counts
        self.counts = counts


class PairCounts:
    """How often each (previous, next) pair occurs, at 12 bytes per distinct pair.

    Pairs are scattered over buckets that merge one at a time, so a merge needs little more memory than the counts.
    """

    def __init__(self) -> None:
        self._previous = TokenCounts()
        self._last_id = 0
        self._pending: list[Bits] = []
        self._pending_size = 0
        self._buckets = [(np.zeros(0, np.uint64), np.zeros(0, np.uint32))] * (1 << _BUCKET_BITS)

    def add(self, block: Block) -> None:
        """Counts a non-empty block, whose first token may follow the last one of the block before."""
        previous = np.append(self._last_id, block.ids[:-1])[block.follows]
        self._last_id = block.ids[-1]
        self._previous.add(previous)
        self._pending.append((previous << ID_BITS | block.ids[block.follows]).view(np.uint64) * _SCATTER)
        self._pending_size += len(previous)
        if self._pending_size >= _PENDING_PAIRS:
            self._merge()

    def conditional_entropy_bits(self) -> float | None:
        """The plug-in entropy of a token given the previous one; None where there are no pairs."""
        self._merge()
        if not (pairs := self._previous.counts.sum()):
            return None
        joint = sum(entropy_terms(counts / pairs).sum() for _, counts in self._buckets) / NATS_PER_BIT
        return max(0.0, float(joint) - entropy_bits(self._previous.counts))

    def _merge(self) -> None:
        if not self._pending:
            return
        pending = np.concatenate(self._pending)
        self._pending, self._pending_size = [], 0
        pending.sort()
        floors = np.arange(1, len(self._buckets), dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)
        for number, new in enumerate(np.split(pending, pending.searchsorted(floors))):
            if len(new):
                keys, counts = self._buckets[number]
                keys, counts = np.append(keys, new), np.append(counts, np.ones(len(new), np.uint32))
                order = keys.argsort(kind="stable")
                keys = keys[order]
                firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
                self._buckets[number] = keys[firsts], np.add.reduceat(counts[order], firsts, dtype=np.uint32)
