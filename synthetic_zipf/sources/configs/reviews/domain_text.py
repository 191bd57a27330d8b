"""The domain-text config: short English reviews with a sentiment label."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from synthetic_zipf.sampling.draws import Indices, Streams, chance, read_bits
from synthetic_zipf.sampling.permutations import balanced
from synthetic_zipf.sources.base import Column, Source
from synthetic_zipf.sources.configs.label_noise import LabelNoise, check_noise, label_metrics, with_noise
from synthetic_zipf.sources.configs.reviews.domains import Domains, built_in_domains
from synthetic_zipf.sources.reader import Rows, Sampler

_WORDS_PER_VERDICT, _WORDS_PER_ASIDE = 16, 7  # On average, rounded up.


class DomainText(Source):
    """Short English reviews with a sentiment label. No text is in two splits, whatever the seeds.

    >>> rows = sz.DomainText(domains="books", asides=3).rows("train", range(2))
    >>> list(rows)
    ['text', 'label', 'domain']
    """

    config_name = "domain-text"
    summary = (
        "Short English reviews with a sentiment label, filled into fixed frames from word lists. "
        "The frames and the built-in word lists are model-written, and each label follows from how its text was built."
    )
    task = "text-classification"

    # Accepts names, dicts and files. After validation it is a tuple of `Domain`.
    domains: Annotated[Any, Domains()] = Field(
        default=tuple(built_in_domains().values()),
        description="What the reviews are about.",
        json_schema_extra={"default": list(built_in_domains())},
    )
    difficulty: float = Field(
        default=0.5, ge=0, le=1, description="The share of rows whose label depends on negation or contrast."
    )
    label_noise: LabelNoise = 0.0
    asides: int = Field(
        default=0, ge=0, le=1_000, description="Puts up to this many neutral sentences around each verdict."
    )

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        check_noise(self.label_noise, classes=2)
        return self

    @property
    def row_tokens(self) -> int:
        return _WORDS_PER_VERDICT + self.asides * _WORDS_PER_ASIDE // 2

    def columns(self) -> dict[str, Column]:
        return {
            "text": Column("string", "The review."),
            "label": Column("int64", "Its sentiment: negative 0, positive 1.", class_names=("negative", "positive")),
            "domain": Column("string", "What it is about."),
        }

    def metrics(self) -> dict[str, float]:
        return label_metrics(self.label_noise, classes=2)

    def classify(self, rows: Mapping[str, Any]) -> Indices:
        """The label of each of `rows["text"]` before noise, and -1 for a text that this source cannot produce."""
        from synthetic_zipf.sources.configs.reviews.sentiment_parser import SentimentParser

        texts = np.asarray(rows["text"], object)
        return np.fromiter(map(SentimentParser(self.domains).sentiment, texts.flat), np.int64).reshape(texts.shape)

    def _sampler(self) -> Sampler:
        return self._fill

    def _fill(self, streams: Streams, rows: Indices, out: Rows) -> None:
        domain, sentiment = np.divmod(balanced(streams["classes"], rows, 2 * len(self.domains)), 2)
        if "text" in out:
            out["text"][:] = self._texts(streams, rows, domain, sentiment)
        if "label" in out:
            out["label"][:] = with_noise(sentiment, streams["noise"], rows, self.label_noise, classes=2)
        if "domain" in out:
            out["domain"][:] = np.array([d.name for d in self.domains], object)[domain]

    def _texts(self, streams: Streams, rows: Indices, domain: Indices, sentiment: Indices) -> Any:
        # Imported here because they import pyarrow, which is slow to load and which other configs do not need.
        from synthetic_zipf.sources.configs.reviews import asides, writer

        is_hard = chance(read_bits(streams["difficulty"], rows)[:, 0], self.difficulty)
        bits = read_bits(streams["words"], rows, writer.DRAWS_PER_ROW)
        texts = writer.writer_for(self.domains).write(streams.split, domain, sentiment, is_hard, bits)
        if self.asides:
            texts = asides.with_asides(texts, self.asides, read_bits(streams["asides"], rows, asides.DRAWS_PER_ROW))
        return texts.to_numpy(zero_copy_only=False)
