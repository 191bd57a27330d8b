"""Draws the lengths of documents and places them in rows, padded or packed. Lengths never depend on tokens."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Floats, Indices, Streams, integers, read_bits


class Documents(NamedTuple):
    """The documents in a block of rows. Offsets refer to the block as one flat array."""

    rows: Indices
    width: int
    bounds: Indices
    """The offset at which each document begins, followed by the size of the block."""
    lengths: Indices
    """The lengths as drawn. A document is padded or cut to fill the space up to the next bound."""

    def write_mask(self, out: NDArray[Any]) -> None:
        _write_linear(self.bounds, self.lengths, 1, 0, out.ravel())

    def write_positions(self, out: NDArray[Any]) -> None:
        _write_linear(self.bounds, self.lengths, 0, 1, out.ravel())


@dataclass(frozen=True)
class Lengths:
    """Lengths are uniform from `shortest` to `longest`, which is the width of a row."""

    shortest: int
    longest: int
    packed: bool = False

    def draw(self, streams: Streams, rows: Indices) -> Documents:
        width = self.longest
        bounds = np.arange(0, len(rows) * width + 1, width)
        lengths = self._nth_lengths(streams, rows, 0)
        if not self.packed or self.shortest == width:
            return Documents(rows, width, bounds, lengths)

        drawn, filled = [lengths], [np.zeros_like(lengths)]
        # Each round adds one document to every row, until all rows are full.
        while (end := filled[-1] + drawn[-1]).min(initial=width) < width:
            filled.append(end)
            drawn.append(self._nth_lengths(streams, rows, len(drawn)))
        offsets = np.array(filled).T
        fits = offsets < width
        starts = (bounds[:-1, None] + offsets)[fits]
        return Documents(rows, width, np.concatenate((starts, bounds[-1:])), np.array(drawn).T[fits])

    def _nth_lengths(self, streams: Streams, rows: Indices, n: int) -> Indices:
        """The length of document number `n` in each row."""
        if self.shortest == self.longest:
            lengths = np.empty(len(rows), np.int64)
            lengths.fill(self.longest)
            return lengths
        bits = read_bits(streams[f"lengths/{n}"], rows)[:, 0]
        return self.shortest + integers(bits, self.longest - self.shortest + 1)

    def tokens_at(self) -> Floats:
        """For each position within a document, the mean number of tokens per row that have that position."""
        choices = self.longest - self.shortest + 1
        reaching: Floats = np.minimum(np.arange(self.longest, 0, -1) / choices, 1)
        if not self.packed:
            return reaching
        begun = np.ones(self.longest)
        _count_starts(self.shortest, choices, begun)
        return reaching * begun[::-1]


@kernel
def _write_linear(bounds: Indices, lengths: Indices, first: int, slope: int, out: Any) -> None:
    """Writes `first + slope * position` on each document's tokens, and 0 on padding."""
    for document, length in enumerate(lengths):
        start = bounds[document]
        for position in range(bounds[document + 1] - start):
            out[np.uint64(start + position)] = first + slope * position if position < length else 0


@kernel
def _count_starts(shortest: int, choices: int, begun: Floats) -> None:
    """Fills `begun` with the mean number of documents that begin at or before each column of a packed row.

    This is the renewal equation for lengths that are uniform over `choices` values from `shortest`.
    """
    for place in range(shortest, len(begun)):
        begun[place] = begun[place - 1] + begun[place - shortest] / choices
