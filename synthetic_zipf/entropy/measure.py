"""`measure`: plug-in entropy estimates."""

import sys
from typing import Any

import numpy as np

from synthetic_zipf.entropy.counts import Block, PairCounts, TokenCounts
from synthetic_zipf.entropy.reading import blocks
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sampling.information import entropy_bits
from synthetic_zipf.sources.base import Source

MAX_BIGRAM_TOKENS = 10**8
"""Distinct pairs keep growing with the sample, so only this many tokens count towards the second figure."""

_NO_TOKENS = "There are no tokens to measure: the input is empty, or every position is masked or -100."


def measure(data: Any, max_tokens: int | None = None) -> dict[str, Any]:
    """The entropy of the token counts in `data`, alone and given the previous token of the same document.

    `data` is token ids as an array, a tensor or lists, or any dataset or batch with `input_ids` or `text`. A
    `DatasetDict` gives one result per split. Both figures are biased low on a small sample, the second far more so.
    """
    max_tokens = None if max_tokens is None else check_whole("max_tokens", max_tokens, 1, 10**15)
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        return {str(name): measure(split, max_tokens) for name, split in data.items()}
    if isinstance(data, Source):
        raise ValueError("A source has exact figures in source.metrics(); to measure a sample, pass its dataset.")

    singles, pairs = TokenCounts(), PairCounts()
    tokens = 0
    for block in blocks(data):
        if max_tokens is not None:
            block = _head(block, max_tokens - tokens)
        singles.add(block.ids)
        if tokens < MAX_BIGRAM_TOKENS:
            pairs.add(_head(block, MAX_BIGRAM_TOKENS - tokens))
        tokens += len(block.ids)
        if tokens == max_tokens:
            break
    if not tokens:
        raise ValueError(_NO_TOKENS)
    return {
        "tokens": tokens,
        "distinct_tokens": int(np.count_nonzero(singles.counts)),
        "unigram_entropy_bits": entropy_bits(singles.counts),
        "bigram_entropy_bits": pairs.conditional_entropy_bits(),
        "bigram_tokens": min(tokens, MAX_BIGRAM_TOKENS),
    }


def unigram_entropy_bits(data: Any) -> float:
    """The first of `measure`'s figures alone, which is much quicker."""
    singles = TokenCounts()
    for block in blocks(data):
        singles.add(block.ids)
    if not singles.counts.size:
        raise ValueError(_NO_TOKENS)
    return entropy_bits(singles.counts)


def _head(block: Block, tokens: int) -> Block:
    return Block(block.ids[:tokens], block.follows[:tokens])
