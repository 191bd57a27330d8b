"""The classification config: rows of Zipf tokens, in which a marker token gives the class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Bits, Categorical, Indices, Ranks, Streams, read_bits, uniform
from synthetic_zipf.sampling.information import entropy_bits
from synthetic_zipf.sampling.permutations import balanced
from synthetic_zipf.sources.base import Column
from synthetic_zipf.sources.configs.label_noise import LabelNoise, check_noise, label_metrics, with_noise
from synthetic_zipf.sources.documents.boundaries import before_padding, real_tokens
from synthetic_zipf.sources.documents.column_writer import SHAPE_COLUMNS, ColumnWriter
from synthetic_zipf.sources.documents.input_arrays import InputArrays
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.documents.vocabulary import Frequencies
from synthetic_zipf.sources.reader import Rows, Sampler
from synthetic_zipf.sources.tokens import ATTENTION_MASK, MAX_SEQ_LEN, TokenSource, VocabSize

# The markers have ranks 10, 15, 20, ... when counted from 1.
_FIRST_MARKER, _MARKER_SPACING = 9, 5
_MIN_LEN = 3  # One marker, between a first and a last token that are never markers.


class Classification(TokenSource):
    """Rows of Zipf tokens with marker tokens inserted, which occur nowhere else. The last marker gives the class.

    >>> source = sz.Classification(num_classes=3, decoys=2, min_seq_len=8)
    >>> rows = source.rows("train", range(100))
    >>> bool((source.classify(rows) == rows["labels"]).all())
    True
    """

    config_name = "classification"
    summary = (
        "Zipf background tokens with a marker token that gives the class, after any decoys. "
        "The background never holds a marker, so the task is solvable at any length."
    )
    task = "text-classification"

    seq_len: int = Field(default=32, ge=_MIN_LEN, le=MAX_SEQ_LEN, description="Tokens in a row.")
    vocab_size: VocabSize = 1_000
    num_classes: int = Field(
        default=2, ge=2, le=2**16, description="Class c is marked by the usable id of rank 10 + 5c."
    )
    decoys: int = Field(
        default=0, ge=0, le=2**16, description="This many markers of other classes come before the one that decides."
    )
    label_noise: LabelNoise = 0.0

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        missing = _marker_ranks(self.num_classes)[-1] + 1 - self._frequencies.count
        if missing > 0:
            name, size = ("vocab_size", self.vocab_size) if self.num_words is None else ("num_words", self.num_words)
            uses_every_word = self.text and self.num_words is None
            remedy = "a larger tokenizer" if uses_every_word else f"{name}={size + missing} or more"
            raise ValueError(
                f"{name}={size} is too small for the markers of num_classes={self.num_classes}: "
                f"use {remedy}, or fewer classes."
            )
        name = "seq_len" if self.min_seq_len is None else "min_seq_len"
        if (shortest := getattr(self, name)) < self.decoys + _MIN_LEN:
            raise ValueError(
                f"{name}={shortest} leaves no room for a marker and decoys={self.decoys} between the first token and "
                f"the last: use {self.decoys + _MIN_LEN} or more."
            )
        check_noise(self.label_noise, self.num_classes)
        return self

    @property
    def marker_ids(self) -> Ranks:
        """The token id of each class's marker."""
        return self.vocabulary.ids.take(_marker_ranks(self.num_classes))

    def columns(self) -> dict[str, Column]:
        return {
            "input_ids": Column("int32", "Token ids. No marker is first or last.", per_token=True),
            "attention_mask": ATTENTION_MASK,
            "labels": Column("int64", "The class.", class_names=_class_names(self.num_classes)),
            **self._optional_columns(),
        }

    def metrics(self) -> dict[str, float]:
        marker_share = (self.decoys + 1) / ((self.shortest_len + self.seq_len) / 2)
        shares = _background(self._frequencies, self.num_classes).probabilities * (1 - marker_share)
        shares[np.array(_marker_ranks(self.num_classes))] = marker_share / self.num_classes
        return {"unigram_entropy_bits": entropy_bits(shares), **label_metrics(self.label_noise, self.num_classes)}

    def classify(self, rows: Mapping[str, Any]) -> Indices:
        """The best possible answers: each row's class before label noise, or -1 if this source cannot draw the row."""
        ids, mask, _ = InputArrays.of(rows)
        if mask is None and (pad := self._unambiguous_pad_id) is not None:
            mask = before_padding(ids, pad)
        real, ranks = real_tokens(ids, mask), self.vocabulary.ranks_of(ids)
        classes, offsets = np.divmod(ranks - _FIRST_MARKER, _MARKER_SPACING)
        is_marker = real & (offsets == 0) & (classes >= 0) & (classes < self.num_classes)
        seen = is_marker.cumsum(axis=-1)
        possible = (is_marker.sum(axis=-1) == self.decoys + 1) & ~(real & (ranks < 0)).any(axis=-1)
        return np.where(possible, (classes * (is_marker & (seen == self.decoys + 1))).sum(axis=-1), -1)

    @property
    def _lengths(self) -> Lengths:
        return Lengths(self.shortest_len, self.seq_len)

    def _sampler(self) -> Sampler:
        background = _background(self._frequencies, self.num_classes)
        return _ClassificationSampler(
            background, self._lengths, self._column_writer, self.num_classes, self.decoys, self.label_noise
        )


@dataclass(frozen=True)
class _ClassificationSampler:
    background: Categorical
    lengths: Lengths
    writer: ColumnWriter
    num_classes: int
    decoys: int
    noise: float

    def __call__(self, streams: Streams, rows: Indices, out: Rows) -> None:
        documents = self.lengths.draw(streams, rows)
        self.writer.write_shape(documents, out)
        classes = balanced(streams["classes"], rows, self.num_classes)
        if "labels" in out:
            out["labels"][:] = with_noise(classes, streams["noise"], rows, self.noise, self.num_classes)
        if out.keys() - SHAPE_COLUMNS - {"labels"}:
            ranks = self.background.draw(streams["tokens"], rows, documents.width)
            places = read_bits(streams["places"], rows, self.decoys + 1)
            others = read_bits(streams["decoys"], rows, self.decoys)
            _place_markers(documents.bounds, documents.lengths, places, others, classes, self.num_classes, ranks)
            self.writer.write_tokens(documents, ranks, out)


@kernel
def _place_markers(
    bounds: Indices, lengths: Indices, places: Bits, others: Bits, classes: Indices, count: int, ranks: Ranks
) -> None:
    """Writes each row's decoys and its class marker into `ranks`. The class marker comes last.

    Floyd's sampling algorithm picks distinct positions. A partial Fisher-Yates shuffle picks the decoys' classes, so no
    class is used twice before all the other classes have been used.
    """
    decoys = others.shape[1]
    chosen, swaps = np.empty(decoys + 1, np.int64), np.empty(decoys, np.int64)
    pool = np.empty(count - 1 if decoys else 0, np.int64)
    for k in range(len(pool)):
        pool[k] = k + 1
    for row, length in enumerate(lengths):
        first, last = bounds[row] + 1, 0
        for k in range(decoys + 1):
            choices = length - 2 - decoys + k
            place = first + int(uniform(places[row, k]) * choices)
            chosen[k] = place if ranks[place] >= 0 else first + choices - 1
            ranks[chosen[k]] = -1  # Marks the position as taken.
            last = k if chosen[k] > chosen[last] else last
        ranks[chosen[last]] = _FIRST_MARKER + _MARKER_SPACING * classes[row]
        chosen[last] = chosen[decoys]

        for k in range(decoys):
            used = k % len(pool)
            swaps[k] = used + int(uniform(others[row, k]) * (len(pool) - used))
            pool[used], pool[swaps[k]] = pool[swaps[k]], pool[used]
            ranks[chosen[k]] = _FIRST_MARKER + _MARKER_SPACING * ((classes[row] + pool[used]) % count)
        for k in range(decoys):  # Undo the shuffle, so that no row depends on the rows before it.
            pool[k % len(pool)], pool[swaps[k]] = k % len(pool) + 1, swaps[k] + 1


def _marker_ranks(classes: int) -> range:
    return range(_FIRST_MARKER, _FIRST_MARKER + _MARKER_SPACING * classes, _MARKER_SPACING)


@lru_cache(maxsize=4)
def _class_names(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


@lru_cache(maxsize=4)
def _background(frequencies: Frequencies, classes: int) -> Categorical:
    """The Zipf law without the markers."""
    weights = frequencies.weights()
    weights[np.array(_marker_ranks(classes))] = 0
    return Categorical(weights)
