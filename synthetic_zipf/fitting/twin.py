"""Synthetic samples that can be compared with a corpus.

Plug-in entropy is biased low, by bits where context is concerned, and short documents repeat less than long ones. Both
effects cancel between samples with the same number of tokens in documents of the same lengths.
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
    """A result of `measure` as numbers alone, with `repeated_share_4` and so on. What is None is left out."""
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

    The repeated share grows with the logarithm of the length, so this has the mean of that over the tokens. Long
    documents fall a little short of a window, as their last one does, and get a whole one.
    """
    typical = float(np.exp(np.average(np.log(lengths), weights=lengths)))
    return WINDOW if typical > 0.8 * WINDOW else max(2, round(typical))


def draw_twin(source: LanguageSource, lengths: Indices, split: str = "train") -> Iterator[Block]:
    """One document for each of `lengths`, which are at most a window: the start of a row under twice as long."""
    for halvings in range(WINDOW.bit_length()):
        width = WINDOW >> halvings
        if rows := len(group := lengths[(width // 2 < lengths) & (lengths <= width)]):
            # Each width has its own seed, or its rows would be cut from the same random words.
            sized = source.replace(seq_len=width, num_samples=rows, num_eval_samples=rows, seed=source.seed + halvings)
            ids = sized.arrays(split, range(rows), {"input_ids": "int32"})["input_ids"]
            yield from blocks({"input_ids": ids, "attention_mask": np.arange(width) < group[:, None]})
