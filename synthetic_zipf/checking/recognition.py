"""Finds a split's rows among any tokens, however those were padded, cut, joined or prefixed."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.calls import Ids
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.base import Rows
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

OPENING = 64
"""A row is known by at most this many of its first tokens."""

_LENGTHS = np.array([4, 8, 11, 15, 19, 23, 27, 31, 47, 63])
_MAX_TOKENS = 1 << 22
_ENOUGH_NATS, _LEAST_NATS = 50, 20
_BASE = 0x9E3779B97F4A7C15
_FILTER_BITS = 20

Hashes = NDArray[np.uint64]


class Openings:
    """The first rows of a split, each under a hash of the shortest opening that is too unlikely to recur by chance."""

    def __init__(self, source: LanguageSource, split: str) -> None:
        count = min(source.split_size(split), max(1, _MAX_TOKENS // source.seq_len))
        columns = {name: column.dtype for name, column in source.columns().items() if column.per_token}
        rows = source.arrays(split, range(count), columns)
        self._packed = rows if source.packed else {}
        openings = {name: array[:, :OPENING] for name, array in rows.items()}
        ids = openings["input_ids"]
        real = openings.get("attention_mask", np.ones_like(ids)) != 0
        nats = surprise_nats(source, openings).cumsum(axis=1)
        # A loop that shifts its labels itself never shows the model a row's last token.
        fits = np.minimum(real.sum(axis=1), source.seq_len - 1)[:, None] >= _LENGTHS
        by_length = np.where(fits, nats[:, np.minimum(_LENGTHS, ids.shape[1]) - 1], 0)
        choice = np.minimum(by_length, _ENOUGH_NATS).argmax(axis=1)
        self.nats: Floats = by_length[np.arange(count), choice]
        """For each row, minus the log-probability of the opening that it is known by."""

        self._tables = {}
        self._filter = np.zeros(1 << _FILTER_BITS, np.bool_)
        for length in np.unique(_LENGTHS[choice[self.nats >= _LEAST_NATS]]):
            numbers = np.flatnonzero((_LENGTHS[choice] == length) & (self.nats >= _LEAST_NATS))
            keys = hashes(ids[numbers, :length])
            order = np.argsort(keys)
            self._tables[int(length)] = keys[order], numbers[order]
            self._filter[keys >> (64 - _FILTER_BITS)] = True

    def find(self, ids: Ids) -> Iterator[tuple[int, int]]:
        """The flat position in `ids` at which a row begins, and that row's number."""
        flat = ids.reshape(-1).astype(np.uint64)
        sums = np.zeros(len(flat) + 1, np.uint64)
        np.cumsum((flat + 1) * _powers(_BASE, len(flat)), out=sums[1:])
        undo = _powers(pow(_BASE, -1, 1 << 64), len(flat)) * np.uint64(_BASE)
        for length, (keys, numbers) in self._tables.items():
            windows = (sums[length:] - sums[:-length]) * undo[: max(0, len(sums) - length)]
            places = np.flatnonzero(self._filter[windows >> (64 - _FILTER_BITS)])
            nearest = np.searchsorted(keys, windows[places]) % len(keys)
            found = keys[nearest] == windows[places]
            yield from zip(places[found].tolist(), numbers[nearest[found]].tolist(), strict=True)

    def position_ids(self, ids: Ids) -> Ids:
        """Ones, with the source's own position ids as far as one of its packed rows stands in `ids`."""
        positions = np.ones_like(ids)
        for place, number in self.find(ids):
            row, column = divmod(place, ids.shape[1])
            ours = self._packed["input_ids"][number, : ids.shape[1] - column]
            length = np.cumprod(ids[row, column : column + len(ours)] == ours).sum()
            positions[row, column + 1 : column + length] = self._packed["position_ids"][number, 1:length]
        return positions


def hashes(ids: Ids, real: Mask | bool = True) -> Hashes:
    """A polynomial hash of each row's real tokens."""
    keys: Hashes = ((ids.astype(np.uint64) + 1) * real * _powers(_BASE, ids.shape[1])).sum(axis=1)
    return keys


def surprise_nats(source: LanguageSource, rows: Rows) -> Floats:
    """Minus each token's log-probability, and 0 for one that the source did not draw."""
    ids = rows["input_ids"]
    positions = rows.get("position_ids", np.broadcast_to(np.arange(ids.shape[1]), ids.shape))
    nats: Floats = np.nan_to_num(-source.log_prob(ids, rows.get("attention_mask"), positions), nan=0, posinf=0)
    return nats


def _powers(base: int, count: int) -> Hashes:
    return np.multiply.accumulate(np.full(count, base, np.uint64))
