"""Tells whether some batches hold the source's own rows, however those were cut, joined, rearranged or masked.

Short runs of their tokens are looked for anywhere in the splits. Held-out rows show how many are found by chance.
"""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import Layout, is_source_token
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.rows.hashing import Hashes, WindowHashes
from synthetic_zipf.checking.rows.row_finder import searched_rows
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.language import LanguageSource

_RUN_LENGTHS = (6, 8, 12, 16, 24)
_SAMPLE_TOKENS = 1 << 13
"""Of the batches, and of the held-out rows."""
_BLOCK_TOKENS = 32
"""Tokens that are near each other are alike, so the noise in their mean is measured on blocks."""


class Origin(Enum):
    SOURCE = auto()
    """They were found in its splits."""
    UNKNOWN = auto()
    """Nothing speaks against the source. Its splits are too large to search, or its rows too short to tell apart."""
    ELSEWHERE = auto()
    """They are in none of its splits."""


def origin_of(source: LanguageSource, batches: list[Ids]) -> Origin:
    """`batches` are (rows, positions)."""
    given, held_out = _sample(source, batches), _held_out(source)
    if not given:
        return Origin.ELSEWHERE
    rows_searched = searched_rows(source)
    splits = [
        source.arrays(split, range(min(size, rows_searched)), {"input_ids": "int64"})["input_ids"].ravel()
        for split, size in source.split_sizes.items()
    ]
    windows = WindowHashes(np.concatenate(splits))
    for length in _RUN_LENGTHS:
        runs, chance_runs = _runs(source, given, length), _runs(source, held_out, length)
        if min(len(runs), len(chance_runs)) < tolerances.MIN_RUNS:
            break
        known = np.sort(windows.of_length(length))
        if _share_found(chance_runs, known) > tolerances.MAX_CHANCE_RUN_SHARE:
            continue
        if _share_found(runs, known) > tolerances.MIN_FOUND_RUN_SHARE:
            return Origin.SOURCE
        searched_every_row = max(source.split_sizes.values()) <= rows_searched
        return Origin.ELSEWHERE if searched_every_row else Origin.UNKNOWN
    return Origin.UNKNOWN


def has_other_ids(source: LanguageSource, batches: list[Ids]) -> bool:
    """Whether the batches are not the source's rows, and do not even have each id as often as the source does."""
    return _frequency_gap(source, batches) > tolerances.STANDARD_ERRORS and origin_of(source, batches) != Origin.SOURCE


def may_have_other_ids(source: LanguageSource, batches: list[Ids]) -> bool:
    """The same for a first step, which has few tokens. A hint in their frequencies is enough to search the splits."""
    gap = _frequency_gap(source, batches)
    if gap <= tolerances.HINT_STANDARD_ERRORS:
        return False
    origin = origin_of(source, batches)
    return origin == Origin.ELSEWHERE or (origin == Origin.UNKNOWN and gap > tolerances.STANDARD_ERRORS)


def _frequency_gap(source: LanguageSource, batches: list[Ids]) -> float:
    """By how many standard errors the tokens' mean surprise differs from that of held-out rows, beyond a margin."""
    layouts = [Layout.of(source, ids) for ids in _sample(source, batches)]
    drawn = sum(int(layout.drawn.sum()) for layout in layouts)
    if drawn < tolerances.MIN_DRAWN_SHARE * sum(int(layout.real.sum()) for layout in layouts):
        return np.inf
    given = _surprise_by_block(source, layouts)
    usual = _surprise_by_block(source, [Layout.of(source, ids) for ids in _held_out(source)])
    if not len(given) or not len(usual):
        return 0.0
    excess = abs(given.mean() - usual.mean()) - tolerances.MIN_OTHER_IDS_NATS
    noise = usual.std() * np.sqrt(1 / len(given) + 1 / len(usual))
    return float(excess / max(noise, np.finfo(np.float64).eps))


def _surprise_by_block(source: LanguageSource, layouts: list[Layout]) -> Floats:
    """The mean surprise of each block of drawn tokens, by their frequencies alone."""
    ids = np.concatenate([layout.ids[layout.drawn] for layout in layouts])
    whole = len(ids) - len(ids) % _BLOCK_TOKENS
    nats = -source.marginal.log_probabilities[source.vocabulary.ranks_of(ids[:whole])]
    means: Floats = nats.reshape(-1, _BLOCK_TOKENS).mean(axis=1)
    return means


def _sample(source: LanguageSource, batches: list[Ids]) -> list[Ids]:
    """The first rows of each batch, with no batch twice. Of `chat`, the words of each conversation that it holds."""
    if isinstance(source, ChatDocuments):
        batches = [source.conversations(ids).words_in(ids) for ids in batches]
    distinct = list({ids.tobytes(): ids for ids in batches if len(ids)}.values())
    tokens = _SAMPLE_TOKENS // max(len(distinct), 1)
    return [ids[: max(1, tokens // ids.shape[1])] for ids in distinct]


def _held_out(source: LanguageSource) -> list[Ids]:
    return [source.held_out(max(1, _SAMPLE_TOKENS // source.seq_len))["input_ids"].astype(np.int64)]


def _runs(source: LanguageSource, batches: list[Ids], length: int) -> Hashes:
    """The distinct hashes of the runs of `length` tokens that lie in one row, and that the source could all draw.

    In `chat`, only the runs that go from a prompt into its reply count, so that the two must belong together.
    """
    found: list[NDArray[np.uint64]] = [np.zeros(0, np.uint64)]
    for ids in batches:
        if ids.shape[1] >= length:
            is_drawn = np.lib.stride_tricks.sliding_window_view(is_source_token(source, ids), length, axis=1)
            rows, columns = np.nonzero(is_drawn.all(axis=-1))
            if isinstance(source, ChatDocuments):
                crosses = (columns < source.prompt_len) & (source.prompt_len < columns + length)
                rows, columns = rows[crosses], columns[crosses]
            found.append(WindowHashes(ids.ravel()).at(rows * ids.shape[1] + columns, length))
    return np.unique(np.concatenate(found))


def _share_found(runs: Hashes, known: Hashes) -> float:
    """`known` is sorted."""
    if not len(known):
        return 0.0
    return float(np.mean(known[np.searchsorted(known, runs) % len(known)] == runs))
