"""Counts of tokens and of pairs of tokens, in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.entropy.blocks import Block
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Bits, Indices
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_bits, entropy_terms

ID_BITS = 26
"""Ids must fit in this many bits. Counts are kept in a table indexed by id, so this bounds the memory."""

_BUCKET_BITS = 4
_PENDING_PAIRS = 1 << 22  # New pairs wait in a list until there are this many, and are then merged into the counts.
# Multiplying by this spreads the keys evenly over the buckets. It is odd, so distinct pairs keep distinct keys.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Counts = NDArray[np.uint32]


def grown_to_fit(table: NDArray[Any], highest_id: int) -> NDArray[Any]:
    """`table`, extended with zeros if it has no row for `highest_id`. Pages that are never written take no memory."""
    if highest_id < len(table):
        return table
    longer = np.zeros((1 << highest_id.bit_length(), *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer


class TokenCounts:
    """How often each id occurs."""

    def __init__(self) -> None:
        self.counts: Indices = np.zeros(0, np.int64)

    def add(self, ids: Indices) -> None:
        """Counts every id except -100, and refuses an id that is out of range."""
        # The kernel stops at an id that is outside the table. Then we grow the table and go on from that id.
        while len(ids := ids[_count_while_inside(ids, self.counts) :]):
            highest = int(ids[0] if ids[0] < 0 else ids.max())
            if not 0 <= highest < 1 << ID_BITS:
                raise ValueError(f"Token id {highest} is out of range: ids go from 0 to 2^{ID_BITS} - 1, or are -100.")
            self.counts = grown_to_fit(self.counts, highest)


class PairCounts:
    """How often each (previous, next) pair occurs, at 12 bytes per distinct pair.

    Pairs are hashed into buckets. New pairs are merged into one bucket at a time, so a merge needs little extra memory.
    """

    def __init__(self) -> None:
        self._previous = TokenCounts()
        self._last_id = 0
        self._pending: list[Bits] = []
        self._pending_size = 0
        self._buckets = [(np.zeros(0, np.uint64), np.zeros(0, np.uint32))] * (1 << _BUCKET_BITS)

    def add(self, block: Block) -> None:
        """Counts a non-empty block, whose first token may follow the last token of the previous block."""
        previous, keys = _pairs(block.ids, block.continues, self._last_id)
        self._last_id = int(block.ids[-1])
        self._previous.add(previous)
        self._pending.append(keys)
        self._pending_size += len(keys)
        if self._pending_size >= _PENDING_PAIRS:
            self._merge()

    def conditional_entropy_bits(self) -> float | None:
        """The plug-in entropy of a token given the previous one; None where there are no pairs."""
        self._merge()
        if not (pairs := self._previous.counts.sum()):
            return None
        if sum(len(keys) for keys, _ in self._buckets) == np.count_nonzero(self._previous.counts):
            return 0.0  # Each token has one successor. The difference below would leave a rounding error.
        joint = sum(entropy_terms(counts / pairs).sum() for _, counts in self._buckets if len(counts)) / NATS_PER_BIT
        return max(0.0, float(joint) - entropy_bits(self._previous.counts))

    def _merge(self) -> None:
        if not self._pending:
            return
        pending = np.concatenate(self._pending)
        self._pending, self._pending_size = [], 0
        pending.sort()
        bucket_starts = np.arange(1, len(self._buckets), dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)
        for number, new in enumerate(np.split(pending, pending.searchsorted(bucket_starts))):
            if len(new):
                self._buckets[number] = _merged(*self._buckets[number], new)


@kernel
def _count_while_inside(ids: Indices, counts: Indices) -> int:
    """Counts ids until one is outside `counts`. Returns the index of that id, or `len(ids)` if there is none."""
    for place in range(len(ids)):
        cell = np.uint64(ids[place])  # Unsigned, so one comparison checks both ends.
        if cell < np.uint64(len(counts)):
            counts[cell] += 1
        elif ids[place] != IGNORE_INDEX:
            return place
    return len(ids)


@kernel
def _pairs(ids: Indices, continues: NDArray[np.bool_], last_id: int) -> tuple[Indices, Bits]:
    """For each pair of neighbours in one document: its first id, and a 64-bit key that identifies the pair."""
    previous, keys = np.empty(len(ids), np.int64), np.empty(len(ids), np.uint64)
    size = 0
    for place in range(len(ids)):
        previous[size], keys[size] = last_id, np.uint64(last_id << ID_BITS | ids[place]) * _HASH_MULTIPLIER
        size += continues[place]  # At the start of a document, the entry just written will be overwritten.
        last_id = ids[place]
    return previous[:size], keys[:size]


@kernel
def _merged(keys: Bits, counts: Counts, new: Bits) -> tuple[Bits, Counts]:
    """Merges the sorted keys in `new`, which may repeat, into the distinct sorted `keys` and their `counts`."""
    merged, totals = np.empty(len(keys) + len(new), np.uint64), np.zeros(len(keys) + len(new), np.uint32)
    old = fresh = size = 0
    while old < len(keys) or fresh < len(new):
        if fresh == len(new) or (old < len(keys) and keys[old] <= new[fresh]):
            key, count, old = keys[old], counts[old], old + 1
        else:
            key, count, fresh = new[fresh], np.uint32(1), fresh + 1
        size += size == 0 or merged[size - 1] != key
        merged[size - 1] = key
        totals[size - 1] += count
    return merged[:size].copy(), totals[:size].copy()
