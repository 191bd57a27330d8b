"""Finds a split's rows among any tokens, however a loop padded, cut, joined or prefixed them."""

from collections.abc import Iterator

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.rows.hashing import Hashes, WindowHashes, row_hashes
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.language import LanguageSource

MAX_PREFIX = 64
"""A row or a document is known by at most this many of its first tokens."""

_PREFIX_LENGTHS = np.array([4, 8, 11, 15, 19, 23, 27, 31, 47, 63])
"""Only a few, since each length in use costs a search."""
_SEARCHED_TOKENS = 1 << 22
_FILTER_BITS = 20


def searched_rows(source: LanguageSource) -> int:
    """Only this many of a split's first rows are looked for."""
    return max(1, _SEARCHED_TOKENS // source.seq_len)


class RowFinder:
    """Knows each of a split's first rows by the shortest prefix that is too unlikely to turn up by chance."""

    def __init__(self, source: LanguageSource, split: str) -> None:
        count = min(source.split_size(split), searched_rows(source))
        columns = {name: column.dtype for name, column in source.columns().items() if column.per_token}
        rows = source.arrays(split, range(count), columns)
        self._packed_rows = rows if source.packed else {}
        lengths, nats = _choose_prefixes(source, rows)
        self.prefix_nats = nats
        """For each row, minus the log-probability of its prefix."""

        self._tables = {}
        """For each length of prefix: the sorted hashes, and the numbers of their rows."""
        is_usable = nats >= tolerances.MIN_PREFIX_NATS
        for length in np.unique(lengths[is_usable]).tolist():
            numbers = np.flatnonzero(is_usable & (lengths == length))
            hashes = row_hashes(rows["input_ids"][numbers, :length])
            order = np.argsort(hashes)
            self._tables[length] = hashes[order], numbers[order]

        self._shortest = min(self._tables, default=1)
        self._has_top_bits = np.zeros(1 << _FILTER_BITS, np.bool_)
        """By the hash of a row's `_shortest` first tokens. It rules out most windows before the slower search."""
        self._has_top_bits[_top_bits(row_hashes(rows["input_ids"][is_usable, : self._shortest]))] = True

    def find(self, windows: WindowHashes) -> Iterator[tuple[int, int]]:
        """For each row among those tokens: the position at which it begins, and its number in the split."""
        possible = np.flatnonzero(self._has_top_bits[_top_bits(windows.of_length(self._shortest))])
        for length, (hashes, numbers) in self._tables.items():
            starts = possible[possible + length <= len(windows)]
            seen = windows.at(starts, length)
            nearest = np.searchsorted(hashes, seen) % len(hashes)
            is_match = hashes[nearest] == seen
            yield from zip(starts[is_match].tolist(), numbers[nearest[is_match]].tolist(), strict=True)

    def position_ids(self, ids: Ids) -> Ids:
        """The source's own position ids wherever one of its packed rows stands in `ids`. Elsewhere they are 1."""
        positions = np.ones_like(ids)
        for start, number in self.find(WindowHashes(ids.ravel())):
            row, column = divmod(start, ids.shape[1])
            expected = self._packed_rows["input_ids"][number, : ids.shape[1] - column]
            matching = np.cumprod(ids[row, column : column + len(expected)] == expected).sum()
            positions[row, column + 1 : column + matching] = self._packed_rows["position_ids"][number, 1:matching]
        return positions


def _top_bits(hashes: Hashes) -> Ids:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def surprise_nats(source: LanguageSource, rows: Rows) -> Floats:
    """Minus each token's log-probability. It is 0 for a token that the source does not draw."""
    ids = rows["input_ids"]
    positions = rows.get("position_ids", np.broadcast_to(np.arange(ids.shape[1]), ids.shape))
    nats: Floats = np.nan_to_num(-source.log_prob(ids, rows.get("attention_mask"), positions), nan=0, posinf=0)
    return nats


def _choose_prefixes(source: LanguageSource, rows: Rows) -> tuple[Ids, Floats]:
    """For each row, the length and the surprise of the shortest prefix that is unlikely enough, or else the longest."""
    rows = {name: array[:, :MAX_PREFIX] for name, array in rows.items()}
    count, width = rows["input_ids"].shape
    real_lengths = np.count_nonzero(rows.get("attention_mask", np.ones((count, width))), axis=1)
    # A loop that shifts its labels itself never shows the model a row's last token.
    fits = np.minimum(real_lengths, source.seq_len - 1)[:, None] >= _PREFIX_LENGTHS
    nats_so_far = surprise_nats(source, rows).cumsum(axis=1)
    nats_by_length = np.where(fits, nats_so_far[:, np.minimum(_PREFIX_LENGTHS, width) - 1], 0)
    choice = np.minimum(nats_by_length, tolerances.ENOUGH_PREFIX_NATS).argmax(axis=1)
    return _PREFIX_LENGTHS[choice], nats_by_length[np.arange(count), choice]
