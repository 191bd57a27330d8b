"""The classification config."""

from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from synthetic_zipf.sampling.draws import Categorical, Indices, Ranks, balanced, integers, zipf_weights
from synthetic_zipf.sampling.information import entropy_bits
from synthetic_zipf.sources.base import Column, Rows
from synthetic_zipf.sources.labels import LabelNoise, check_noise, label_metrics, with_noise
from synthetic_zipf.sources.tokens import MAX_SEQ_LEN, TokenSource, VocabSize, row_entropy_bits


class Classification(TokenSource):
    """Zipf background with one marker token, which gives the class and which the background never draws."""

    config_name = "classification"
    summary = (
        "Zipf background tokens with one marker token that gives the class. "
        "The background never holds a marker, so the task is solvable at any length."
    )
    task = "text-classification"

    seq_len: int = Field(default=32, ge=3, le=MAX_SEQ_LEN, description="Tokens in a row.")
    vocab_size: VocabSize = 1_000
    num_classes: int = Field(
        default=2, ge=2, le=2**16, description="Class c is marked by the usable id of rank 10 + 5c."
    )
    label_noise: LabelNoise = 0.0

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        missing = int(_marker_ranks(self.num_classes)[-1]) + 1 - len(self.vocabulary)
        if missing > 0:
            raise ValueError(
                f"vocab_size={self.vocab_size} is too small for the markers of num_classes={self.num_classes}: "
                f"use vocab_size={self.vocab_size + missing} or more, or fewer classes."
            )
        check_noise(self.label_noise, self.num_classes)
        return self

    @property
    def marker_ids(self) -> Ranks:
        """Each class's marker."""
        return self.vocabulary.ids[_marker_ranks(self.num_classes)]

    def columns(self) -> dict[str, Column]:
        return {
            "input_ids": Column("int32", "Token ids, with one marker that is neither first nor last.", per_token=True),
            "attention_mask": Column("int8", "All ones.", per_token=True),
            "labels": Column("int64", "The class.", class_names=tuple(map(str, range(self.num_classes)))),
            **self._entropy_columns(),
        }

    def metrics(self) -> dict[str, float]:
        shares = _background(self._law_key, self.num_classes).probabilities * (1 - 1 / self.seq_len)
        shares[_marker_ranks(self.num_classes)] = 1 / (self.seq_len * self.num_classes)
        return {
            "unigram_entropy_bits": entropy_bits(shares),
            **label_metrics(self.label_noise, self.num_classes),
        }

    def _block(self, split: str, rows: Indices) -> Rows:
        words = self._stream(split, "tokens").words(rows, self.seq_len)
        ids = self.vocabulary.ids_of(_background(self._law_key, self.num_classes).draw(words))
        classes = balanced(self._stream(split, "classes"), rows, self.num_classes)
        places = 1 + integers(self._stream(split, "places").words(rows)[:, 0], self.seq_len - 2)
        ids[np.arange(len(rows)), places] = self.marker_ids[classes]
        block: Rows = {
            "input_ids": ids,
            "attention_mask": np.broadcast_to(np.int8(1), ids.shape),
            "labels": with_noise(classes, self._stream(split, "noise"), rows, self.label_noise, self.num_classes),
        }
        if self.entropy_column:
            block["entropy"] = row_entropy_bits(ids)
        return block


def _marker_ranks(classes: int) -> Indices:
    """Ranks 10, 15, 20, ... when counted from 1."""
    return 9 + 5 * np.arange(classes)


@lru_cache(maxsize=4)
def _background(law_key: tuple[int, float, float], classes: int) -> Categorical:
    weights = zipf_weights(*law_key)
    weights[_marker_ranks(classes)] = 0
    return Categorical(weights)
