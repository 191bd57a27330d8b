"""Draws a corpus's *twin*: a synthetic sample with the same number of tokens, in documents of the same lengths.

Entropy measured on a sample is biased low, by several bits for the bigram entropy. Also, short documents repeat less
than long ones. Both effects are about the same in a corpus and its twin, so their figures can be compared.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from synthetic_zipf.entropy.blocks import Block, blocks
from synthetic_zipf.entropy.counts import TokenCounts
from synthetic_zipf.entropy.measure import measure_blocks
from synthetic_zipf.entropy.windows import WINDOW
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.language import LanguageSource

_NEARLY_FULL_WINDOW = 0.8 * WINDOW


@dataclass(frozen=True)
class Profile:
    """What is compared: the result of `measure`, and the rank-frequency curve."""

    figures: dict[str, Any]
    curve: Floats

    @classmethod
    def of(cls, parts: Iterable[Block]) -> Self:
        parts = list(parts)
        return cls(measure_blocks(parts), rank_curve(parts))


def flat_figures(figures: dict[str, Any]) -> dict[str, float]:
    """A result of `measure` as a flat dict of numbers, with keys such as `repeated_share_4`. None is left out."""
    shares = {f"repeated_share_{n}": share for n, share in figures["repeated_share"].items()}
    return {name: value for name, value in (figures | shares).items() if isinstance(value, int | float)}


def rank_curve(parts: Iterable[Block]) -> Floats:
    """The share of each token that occurs, most frequent first."""
    tally = TokenCounts()
    for block in parts:
        tally.add(block.ids)
    shares: Floats = np.sort(tally.counts[tally.counts > 0])[::-1] / tally.counts.sum()
    return shares


def curve_distance(a: Floats, b: Floats) -> float:
    """The total variation distance between two rank-frequency curves."""
    shared = min(len(a), len(b))
    return max(0.0, float(1 - np.minimum(a[:shared], b[:shared]).sum()))


def row_length(lengths: Indices) -> int:
    """The length at which rows repeat about as much as windows of `lengths` do.

    The repeated share grows with the logarithm of the length, so we take the geometric mean, weighted by tokens. Even
    long documents average a little less than a full window, because their last window is short. So a mean that is
    nearly a full window is rounded up.
    """
    typical = float(np.exp(np.average(np.log(lengths), weights=lengths)))
    return WINDOW if typical > _NEARLY_FULL_WINDOW else max(2, round(typical))


def draw_twin(source: LanguageSource, lengths: Indices, split: str = "train") -> Iterator[Block]:
    """Draws one document for each of `lengths`, which are at most one window.

    Lengths are rounded up to a power of two, so that rows can be drawn in a few batches. Each row is then cut.
    """
    for halvings in range(WINDOW.bit_length()):
        width = WINDOW >> halvings
        group = lengths[(width // 2 < lengths) & (lengths <= width)]
        if rows := len(group):
            # Each width has its own seed. Otherwise rows of different widths would reuse the same random numbers.
            sized = source.replace(seq_len=width, num_samples=rows, num_eval_samples=rows, seed=source.seed + halvings)
            ids = sized.arrays(split, range(rows), {"input_ids": "int32"})["input_ids"]
            yield from blocks({"input_ids": ids, "attention_mask": np.arange(width) < group[:, None]})
