"""Random streams that can be read at any row, and the draws that turn their bits into values.

Stream policy: all randomness is raw PCG64 output, the only thing that NumPy promises to keep stable. An "output" is one
random 64-bit integer. Each (seed, split, purpose) has its own stream, and row i uses its outputs [i * width, (i + 1) *
width). A change to how outputs become values changes users' rows, and needs a new data version.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.pcg64 import fill_bits, seeded

Bits = NDArray[np.uint64]
"""Random 64-bit integers."""
Indices = NDArray[np.int64]
Ranks = NDArray[np.int32]
Floats = NDArray[np.float64]
Stream = bytes
"""The seed and spawn key of an endless sequence of outputs, which can be read at any offset."""
Guide = tuple[Bits, Ranks, np.uint64]
"""A guide table, which speeds up the search of a cumulative distribution. See `Categorical._guide`."""

MAX_SEED = 2**64 - 1
CHUNK = 1024
"""Kernels take this many outputs at a time, so that they stay in the processor's L1 cache."""

_UNIFORM_BITS = 53
_SPARE_BITS = np.uint64(64 - _UNIFORM_BITS)
_ONE, _HALF = np.uint64(1), np.uint64(32)


class Streams:
    """The streams of one seed and split, by purpose."""

    def __init__(self, seed: int, split: str) -> None:
        self.split = split
        self._seed = seed.to_bytes(16, "little")

    def __getitem__(self, purpose: str) -> Stream:
        key = f"{self.split}/{purpose}"
        # Training tokens use the bare seed, so that they equal those of numpy.random.default_rng(seed).
        return self._seed if key == "train/tokens" else self._seed + key.encode()


def read_bits(stream: Stream, rows: Indices, width: int = 1) -> Bits:
    """The `width` outputs of each of `rows`, with shape (rows, width)."""
    bits = np.empty((len(rows), width), np.uint64)
    _read_bits(stream, rows, width, bits.reshape(-1))
    return bits


@kernel
def _read_bits(stream: Stream, rows: Indices, width: int, bits: Bits) -> None:
    fill_bits(seeded(stream), rows, width, 0, bits)


@kernel
def uniform(bits: Any) -> Any:
    """A float in [0, 1) from the top 53 bits of one output, or of each in an array."""
    return (bits >> _SPARE_BITS) * 2.0**-_UNIFORM_BITS


@kernel
def stretched(share: float, edge: Any) -> Any:
    """Scales `share`, from 0 to 1, to an output below one of a `Categorical`'s edges.

    A uniform `share` then draws from only the outcomes below that edge, in their usual proportions.
    """
    return min(np.uint64(np.int64(share * np.int64(edge))), edge - _ONE) << _SPARE_BITS


def chance(bits: Bits, probability: float) -> NDArray[np.bool_]:
    """True with that probability, which may be 1."""
    return bits >> _SPARE_BITS < np.uint64(np.ceil(probability * 2.0**_UNIFORM_BITS))


def outputs_below(probabilities: Floats) -> Bits:
    """For each probability, the threshold that an output falls below with that probability. Each must be below 1."""
    return np.ceil(probabilities * 2.0**_UNIFORM_BITS).astype(np.uint64) << _SPARE_BITS


def integers(bits: Bits, count: int | Indices) -> Indices:
    """Whole numbers from 0 to `count` - 1, equally likely to within `count` parts in 2^53."""
    return ((bits >> _SPARE_BITS).view(np.int64) * (count * 2.0**-_UNIFORM_BITS)).astype(np.int64)


class Categorical:
    """A distribution over 0, 1, ..., n - 1. It turns one output into one draw, exactly as `Generator.choice` does."""

    def __init__(self, weights: Floats) -> None:
        self.probabilities: Floats = weights / weights.sum()
        self.probabilities.flags.writeable = False
        cumulative = self.probabilities.cumsum()
        # The edges are the cumulative probabilities, scaled to 2^53. A draw is the number of edges at or below an
        # output's top 53 bits.
        self.edges = np.ceil(cumulative / cumulative[-1] * 2.0**_UNIFORM_BITS).astype(np.uint64)

    @cached_property
    def first_outputs(self) -> Bits:
        """The lowest output that draws each outcome. The last outcome must be possible."""
        return np.append(np.uint64(0), self.edges[:-1]) << _SPARE_BITS

    @cached_property
    def log_probabilities(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities)

    def outcomes(self, bits: Bits) -> Ranks:
        """One outcome for each of a flat array of outputs."""
        outcomes = np.empty(len(bits), np.int32)
        _look_up(self._guide, np.ascontiguousarray(bits), np.empty(len(bits), np.uint32), outcomes)
        return outcomes

    def draw(self, stream: Stream, rows: Indices, width: int) -> Ranks:
        """The outcomes of `read_bits(stream, rows, width)`, in one flat array."""
        outcomes = np.empty(len(rows) * width, np.int32)
        _draw(self._guide, stream, rows, width, outcomes)
        return outcomes

    @cached_property
    def _guide(self) -> Guide:
        """The guide table, which splits the range of outputs into 2^k equal cells.

        Returns the edges; the lowest outcome in each cell, followed by the last outcome; and 64 - k, the shift that
        turns an output into its cell.
        """
        size = len(self.edges).bit_length()
        # About 256 cells per outcome, up to 2^16 cells. A large distribution gets one cell per 2 to 4 outcomes.
        k = max(min(size + 8, 16), size - 2)
        cells_below = -((-self.edges.view(np.int64)) >> (_UNIFORM_BITS - k))
        cells_below[-1] += 1
        lowest = np.repeat(np.arange(len(self.edges), dtype=np.int32), np.diff(cells_below, prepend=0))
        return self.edges, lowest, np.uint64(64 - k)


@kernel
def _draw(guide: Guide, stream: Stream, rows: Indices, width: int, outcomes: Ranks) -> None:
    origin = seeded(stream)
    bits, undecided = np.empty(CHUNK, np.uint64), np.empty(CHUNK, np.uint32)
    for start in range(0, len(outcomes), CHUNK):
        chunk = bits[: len(outcomes) - start]
        fill_bits(origin, rows, width, start, chunk)
        _look_up(guide, chunk, undecided, outcomes[start:])


@kernel
def _look_up(guide: Guide, bits: Bits, undecided: NDArray[np.uint32], outcomes: Ranks) -> None:
    """Writes the outcome of each output. `undecided` is scratch space.

    Most cells of the guide table hold one outcome, and the first pass settles those. Within any other cell the outcomes
    are about equally likely, so the second pass guesses by interpolation. If the guess is wrong, it bisects.
    """
    edges, lowest, shift = guide
    count = np.uint64(0)
    for i in range(len(bits)):
        cell = bits[i] >> shift
        outcomes[i] = here = lowest[cell]
        # Always write, and keep the entry only by increasing `count`. A branch here would often be mispredicted.
        undecided[count] = i
        count += np.uint64(lowest[cell + _ONE] != here)

    for i in undecided[:count]:
        point, cell = bits[i] >> _SPARE_BITS, bits[i] >> shift
        low, high = np.uint64(lowest[cell]), np.uint64(lowest[cell + _ONE])
        guess = low + ((high - low) * np.uint32(bits[i] >> (shift - _HALF)) >> _HALF)
        guess += np.uint64(edges[guess] <= point)
        if edges[guess] <= point or (guess and edges[guess - _ONE] > point):
            while low < high:
                middle = (low + high) >> _ONE
                low, high = (middle + _ONE, high) if edges[middle] <= point else (low, middle)
            guess = low
        outcomes[i] = guess


def zipf_weights(count: int, exponent: float, offset: float = 0.0) -> Floats:
    """`(k + offset) ** -exponent` for the ranks k = 1 to `count`."""
    return 1.0 / (np.arange(1, count + 1, dtype=np.float64) + offset) ** exponent
