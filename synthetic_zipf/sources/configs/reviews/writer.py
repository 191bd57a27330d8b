"""Turns random bits into reviews, one block at a time.

No text may occur in two splits, so a checksum of the text decides its split. The checksum is the sum of the hashes of
the text's alphanumeric runs, modulo 10. Because it is a sum, it equals the frame's checksum plus those of the words. So
we draw the words freely, and then draw a frame from those that put the total in the requested split.
"""

import hashlib
import re
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Bits, Categorical, Indices, integers, zipf_weights
from synthetic_zipf.sources.configs.reviews.domains import Domain
from synthetic_zipf.sources.configs.reviews.frames import FIRST_HARD_GROUP, frame_groups

DRAWS_PER_ROW = 5

_PARTS_PER_VERDICT = 9  # Five fixed pieces, with four words between them.
_WORD_EXPONENT = 0.5  # The Zipf exponent within each word list.
_MODULUS = 10
_SPLIT_CHECKSUMS = {"train": range(8), "validation": range(8, 9), "test": range(9, 10)}
_RUN = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]+")


@lru_cache(maxsize=1024)
def _run_hash(run: str) -> int:
    return int.from_bytes(hashlib.sha256(run.encode()).digest()[:4], "big")


def _checksum(text: str) -> int:
    return sum(map(_run_hash, _RUN.findall(text))) % _MODULUS


class _Frames:
    """Every frame as arrays, and the frames that each split may use."""

    def __init__(self) -> None:
        groups = frame_groups()
        frames = [frame for group in groups for frame in group]
        self.strings = [piece for frame in frames for piece in frame.pieces]
        self.pieces = np.arange(len(self.strings), dtype=np.int32).reshape(len(frames), -1)
        self.slots = np.array([frame.slots for frame in frames])

        group_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        checksums = np.array([_checksum(" ".join(frame.pieces)) for frame in frames])
        self._eligible = {}
        for split, wanted in _SPLIT_CHECKSUMS.items():
            choices = [
                np.flatnonzero((group_of == group) & np.isin((checksums + words_checksum) % _MODULUS, wanted))
                for group in range(len(groups))
                for words_checksum in range(_MODULUS)
            ]
            counts = np.array([len(choice) for choice in choices])
            self._eligible[split] = np.concatenate(choices), counts.cumsum() - counts, counts

    def draw(self, split: str, group: Indices, words_checksum: Indices, bits: Bits) -> Indices:
        frames, starts, counts = self._eligible[split]
        case = group * _MODULUS + words_checksum % _MODULUS
        drawn: Indices = frames[starts[case] + integers(bits, counts[case])]
        return drawn


_frames = cache(_Frames)


class _WordList:
    """Draws from one word list. Its words are in the writer's table of strings, from index `start`."""

    def __init__(self, start: int, size: int) -> None:
        self._start = start
        self._first = Categorical(zipf_weights(size, _WORD_EXPONENT))
        self._second = Categorical(zipf_weights(size - 1, _WORD_EXPONENT))

    def two(self, first_bits: Bits, second_bits: Bits) -> NDArray[np.int32]:
        """Two different entries for each row."""
        first, second = self._first.outcomes(first_bits), self._second.outcomes(second_bits)
        return np.stack([self._start + first, self._start + second + (second >= first)])


class Writer:
    """Writes reviews in a fixed set of domains."""

    def __init__(self, domains: tuple[Domain, ...]) -> None:
        strings: list[str] = []
        is_plural: list[bool] = []

        def add(words: tuple[str, ...], plurals: tuple[str, ...] = ()) -> _WordList:
            start = len(strings)
            strings.extend(words + plurals)
            is_plural.extend([False] * len(words) + [True] * len(plurals))
            return _WordList(start, len(strings) - start)

        self._lists = [(add(d.nouns, d.plural_nouns), add(d.neg_adj), add(d.pos_adj)) for d in domains]
        self._is_plural = np.array(is_plural, np.int64)
        self._checksums = np.array([_checksum(word) for word in strings])
        self._pieces = _frames().pieces + len(strings)
        self._strings = pa.array(strings + _frames().strings)

    def write(
        self, split: str, domain: Indices, sentiment: Indices, is_hard: NDArray[np.bool_], bits: Bits
    ) -> pa.Array:
        """One verdict per row."""
        chosen = self._choose(domain, sentiment, is_hard, bits)
        group = FIRST_HARD_GROUP * is_hard + 2 * self._is_plural.take(chosen[0]) + self._is_plural.take(chosen[1])
        frame = _frames().draw(split, group, self._checksums.take(chosen).sum(axis=0), bits[:, 4])

        count = len(frame)
        parts = np.empty((count, _PARTS_PER_VERDICT), np.int32)
        parts[:, 0::2] = self._pieces.take(frame, axis=0)
        parts[:, 1::2] = chosen.take(_frames().slots.take(frame, axis=0) * count + np.arange(count)[:, None])
        offsets = np.arange(count + 1) * _PARTS_PER_VERDICT
        per_row = pa.ListArray.from_arrays(offsets, self._strings.take(parts.reshape(-1)))
        return pc.binary_join(per_row, "")

    def _choose(self, domain: Indices, sentiment: Indices, is_hard: NDArray[np.bool_], bits: Bits) -> NDArray[np.int32]:
        """The four words of each row, shape (4, rows), numbered as in `Frame`."""
        chosen = np.empty((4, len(domain)), np.int32)
        for number, (nouns, negative, positive) in enumerate(self._lists):
            rows = np.flatnonzero(domain == number)
            noun1, noun2, adj1, adj2, _ = bits.take(rows, axis=0).T
            chosen[:2, rows] = nouns.two(noun1, noun2)
            # A hard row uses the first adjective of each sentiment whatever its label, so its words do not reveal the
            # label.
            bad, good = negative.two(adj1, adj2), positive.two(adj2, adj1)
            is_positive = sentiment.take(rows) == 1
            own, opposite = np.where(is_positive, good, bad), np.where(is_positive, bad[0], good[0])
            chosen[2, rows] = own[0]
            chosen[3, rows] = np.where(is_hard.take(rows), opposite, own[1])
        return chosen


writer_for = lru_cache(maxsize=8)(Writer)
