"""Seeded random access and categorical draws, shared by every source.

Stream policy: all randomness is raw PCG64 output, the one thing that NumPy promises to keep stable. Each
(seed, split, purpose) has a stream of its own, and row i owns words [i * width, (i + 1) * width) of it. A change to
how words become values changes users' rows, and needs a new `DATA_VERSION`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Indices = NDArray[np.int64]
Ranks = NDArray[np.int32]
Floats = NDArray[np.float64]

_UNIFORM_BITS = 53
_SPARE_BITS = np.uint64(64 - _UNIFORM_BITS)
_MAX_COARSE_BITS, _MAX_FINE_BITS = 17, 21
_PLAIN_SEARCH_UP_TO = 1024
_PERMUTATION_WORDS = 1 << 20


@dataclass(frozen=True)
class Stream:
    """An endless sequence of random 64-bit words that can be read at any place."""

    seed: int
    split: str
    purpose: str

    def words(self, rows: Indices, width: int = 1) -> Words:
        """The `width` words that each of `rows` owns, with one jump per run of consecutive rows."""
        generator = self._generator()
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        lengths = np.diff(starts, append=len(rows))
        runs = []
        position = 0
        for first, length in zip(rows[starts].tolist(), lengths.tolist(), strict=True):
            generator.advance((first - position) * width)
            runs.append(generator.random_raw((length, width)))
            position = first + length
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def _generator(self) -> np.random.PCG64:
        # Training tokens use the bare seed, so that they equal those of numpy.random.default_rng(seed).
        is_bare = (self.split, self.purpose) == ("train", "tokens")
        key = () if is_bare else tuple(f"{self.split}/{self.purpose}".encode())
        return np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=key))


def uniform(words: Words) -> Floats:
    """Floats in [0, 1), from each word's top 53 bits."""
    return np.multiply((words >> _SPARE_BITS).view(np.int64), 2.0**-_UNIFORM_BITS, dtype=np.float64)


def chance(words: Words, probability: float) -> NDArray[np.bool_]:
    """True with that probability."""
    return uniform(words) < probability


def word_count(probabilities: Floats) -> Words:
    """How many of the 2^64 words make up each probability, which must be below 1."""
    return np.ceil(probabilities * 2.0**_UNIFORM_BITS).astype(np.uint64) << _SPARE_BITS


def integers(words: Words, count: int | Indices) -> Indices:
    """Whole numbers from 0 to `count` - 1, equally likely to within `count` parts in 2^53."""
    return (uniform(words) * count).astype(np.int64)


def balanced(stream: Stream, rows: Indices, count: int) -> Indices:
    """Values from 0 to `count` - 1, where each aligned block of `count` rows is an independent permutation."""
    blocks, block_of_row = np.unique(rows // count, return_inverse=True)
    places = rows % count
    values = np.empty(len(rows), np.int64)
    step = max(1, _PERMUTATION_WORDS // count)
    for first in range(0, len(blocks), step):
        permutations = stream.words(blocks[first : first + step], count).argsort(axis=1, kind="stable")
        inside = (block_of_row >= first) & (block_of_row < first + step)
        values[inside] = permutations[block_of_row[inside] - first, places[inside]]
    return values


class Categorical:
    """A law over 0, 1, ..., n - 1 that turns one word into one draw, exactly as `Generator.choice` does."""

    def __init__(self, weights: Floats) -> None:
        self.probabilities: Floats = weights / weights.sum()
        self.probabilities.flags.writeable = False
        cumulative = self.probabilities.cumsum()
        # A draw is the number of edges at or below a word's top 53 bits.
        self._edges = np.ceil(cumulative / cumulative[-1] * 2.0**_UNIFORM_BITS).astype(np.int64)
        self._coarse_bits = min(_MAX_COARSE_BITS, len(weights).bit_length() + 9)
        self._fine_bits = min(_MAX_FINE_BITS, len(weights).bit_length() + 6)

    @cached_property
    def first_words(self) -> Words:
        """The lowest word that draws each outcome. The last outcome must be possible."""
        return np.append(0, self._edges[:-1]).astype(np.uint64) << _SPARE_BITS

    def draw(self, words: Words) -> Ranks:
        """One outcome per word, in the shape of `words`."""
        flat = words.reshape(-1)
        if flat.size <= _PLAIN_SEARCH_UP_TO:
            points = (flat >> _SPARE_BITS).view(np.int64)
            return np.reshape(self._edges.searchsorted(points, side="right"), words.shape).astype(np.int32)

        coarse, fine, search_steps = self._guides
        draws = coarse.take((flat >> np.uint64(64 - self._coarse_bits)).view(np.int64), mode="wrap")
        undecided = np.flatnonzero(draws < 0)
        points = (flat.take(undecided, mode="wrap") >> _SPARE_BITS).view(np.int64)
        found = fine.take(points >> (_UNIFORM_BITS - self._fine_bits), mode="wrap").astype(np.int64)
        for step in search_steps:
            is_past = self._edges[step - 1 :].take(found, mode="clip") <= points
            found += is_past * step if step > 1 else is_past
        draws[undecided] = found
        return draws.reshape(words.shape)

    @cached_property
    def _guides(self) -> tuple[Ranks, Ranks, list[int]]:
        """Two tables on a word's top bits, and the steps of a binary search inside one cell of the second.

        The first is small enough for the processor's cache, and holds the outcome, or -1 where the cell has several.
        The second is read only then, and holds the cell's lowest outcome.
        """
        coarse, split_cells = self._cells(self._coarse_bits)
        coarse[split_cells] = -1
        fine, split_cells = self._cells(self._fine_bits)
        most_edges = int(np.unique_counts(split_cells).counts.max(initial=0))
        return coarse, fine, [1 << bit for bit in reversed(range(most_edges.bit_length()))]

    def _cells(self, bits: int) -> tuple[Ranks, Indices]:
        """The lowest outcome in each of 2^bits equal cells, and the cell of each edge that falls inside one."""
        shift = _UNIFORM_BITS - bits
        cells_below = -(-self._edges >> shift)
        lowest = np.repeat(np.arange(len(self._edges), dtype=np.int32), np.diff(cells_below, prepend=0))
        return lowest, self._edges[self._edges & ((1 << shift) - 1) != 0] >> shift


def zipf_weights(count: int, exponent: float, offset: float = 0.0) -> Floats:
    """`(k + offset) ** -exponent` for the ranks k = 1 to `count`."""
    return 1.0 / (np.arange(1, count + 1, dtype=np.float64) + offset) ** exponent
