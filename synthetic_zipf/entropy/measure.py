"""`measure`: plug-in entropy estimates, and how the tokens repeat."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from synthetic_zipf.entropy.blocks import Block, bare_ids, blocks
from synthetic_zipf.entropy.counts import PairCounts, TokenCounts
from synthetic_zipf.entropy.windows import WindowCounts
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sampling.information import entropy_bits

MAX_BIGRAM_TOKENS = 10**8
"""Only this many tokens count towards the bigram entropy, since its memory grows with the number of distinct pairs."""

_MAX_TOKEN_LIMIT = 10**15  # The highest `max_tokens` that is accepted.
_NO_TOKENS = "There are no tokens to measure: the input is empty, or every position is masked or -100."


def measure(data: Any, max_tokens: int | None = None) -> dict[str, Any]:
    """The entropy of the tokens in `data`, alone and given the previous token, and how they repeat.

    `data` is an array or a tensor of token ids; a dict, table or dataset with `input_ids`, `text`, `messages`, or
    `prompt` and `completion`; or any iterable of rows, texts or batches. Pass padded rows with their `attention_mask`,
    and packed rows with their `position_ids`.

    A `DatasetDict` gives one result per split. Both entropies are biased low on a small sample, the second far more.

    >>> measured = sz.measure({"input_ids": [[5, 6, 5, 6, 0]], "attention_mask": [[1, 1, 1, 1, 0]]})
    >>> measured["tokens"], measured["unigram_entropy_bits"], measured["repeated_share"][1]
    (4, 1.0, 0.5)
    """
    max_tokens = None if max_tokens is None else check_whole("max_tokens", max_tokens, 1, _MAX_TOKEN_LIMIT)
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        return {str(name): measure(split, max_tokens) for name, split in data.items()}
    return measure_blocks(blocks(data), max_tokens)


def measure_blocks(parts: Iterable[Block], max_tokens: int | None = None) -> dict[str, Any]:
    """The result of `measure`, for tokens that are already in blocks."""
    singles, pairs, windows = TokenCounts(), PairCounts(), WindowCounts()
    tokens = 0
    for block in parts:
        if max_tokens is not None:
            block = block.head(max_tokens - tokens)
        singles.add(block.ids)
        windows.add(block)
        if tokens < MAX_BIGRAM_TOKENS:
            pairs.add(block.head(MAX_BIGRAM_TOKENS - tokens))
        tokens += len(block.ids)
        if tokens == max_tokens:
            break
    if not tokens:
        raise ValueError(_NO_TOKENS)
    windows.close()
    return {
        "tokens": tokens,
        "distinct_tokens": int(np.count_nonzero(singles.counts)),
        "unigram_entropy_bits": entropy_bits(singles.counts),
        "bigram_entropy_bits": pairs.conditional_entropy_bits(),
        "bigram_tokens": min(tokens, MAX_BIGRAM_TOKENS),
        "repeated_share": windows.repeated_share(),
        "taylor_exponent": windows.taylor_exponent(),
    }


def unigram_entropy_bits(data: Any) -> float:
    """Only the `unigram_entropy_bits` of `measure`, which is much faster than computing every figure."""
    singles = TokenCounts()
    for ids in bare_ids(data):
        singles.add(ids)
    if not singles.counts.size:
        raise ValueError(_NO_TOKENS)
    return entropy_bits(singles.counts)
