"""What the token sources share: a vocabulary, a Zipf law over it, and the entropy column."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from synthetic_zipf.parameters.id_set import MAX_TOKEN_ID, IdSet
from synthetic_zipf.sampling.draws import Categorical, Floats, Ranks, zipf_weights
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_terms
from synthetic_zipf.sources.base import Column, Source

MAX_SEQ_LEN = 2**24

VocabSize = Annotated[int, Field(ge=2, le=MAX_TOKEN_ID + 1, description="Every id is below this.")]
TokenId = Annotated[int, Field(ge=0, le=MAX_TOKEN_ID)]


class Vocabulary:
    """The usable ids in ascending order. Ranks count from 0 here."""

    def __init__(self, size: int, lowest: int, excluded: tuple[int, ...]) -> None:
        usable = np.arange(size) >= lowest
        usable[list(excluded)] = False
        self.ids: Ranks = np.flatnonzero(usable).astype(np.int32)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    def ids_of(self, ranks: Ranks) -> Ranks:
        """The id of each rank. May overwrite `ranks`."""
        if self.ids[-1] - self.ids[0] == len(self) - 1:
            ranks += self.ids[0]
            return ranks
        return self.ids.take(ranks)

    def ranks_of(self, ids: NDArray[Any]) -> Ranks:
        """The rank of each id, and -1 for any that is not usable."""
        ranks: Ranks = self._rank_table.take(ids.astype(np.int64) + 1, mode="clip")
        return ranks

    @cached_property
    def _rank_table(self) -> Ranks:
        table = np.full(self.ids[-1] + 3, -1, np.int32)  # One spare cell at each end takes the ids outside.
        table[self.ids + 1] = np.arange(len(self))
        return table


_vocabulary = lru_cache(maxsize=8)(Vocabulary)


@lru_cache(maxsize=4)
def zipf_law(count: int, exponent: float, offset: float) -> Categorical:
    return Categorical(zipf_weights(count, exponent, offset))


class TokenSource(Source):
    """A source whose rows are token ids."""

    seq_len: int = Field(default=128, ge=1, le=MAX_SEQ_LEN, description="Tokens in a row.")
    vocab_size: VocabSize = 32_000
    zipf_param: float = Field(default=1.15, ge=0, le=10, description="The Zipf exponent; 0 is uniform.")
    zipf_offset: float = Field(
        default=0.0,
        ge=-0.9,
        le=10**6,
        description="Added to each rank; a larger one flattens the most frequent tokens.",
    )
    min_token_id: TokenId = Field(default=1, description="The lowest id that is drawn.")
    excluded_token_ids: Annotated[Sequence[int], IdSet()] = Field(default=(), description="Ids that are never drawn.")
    pad_token_id: TokenId = Field(default=0, description="The id that fills padded positions.")
    entropy_column: bool = Field(default=False, description="Adds `entropy`, each row's empirical entropy in bits.")

    @model_validator(mode="after")
    def _check_vocabulary(self) -> Self:
        highest = {
            "min_token_id": self.min_token_id,
            "pad_token_id": self.pad_token_id,
            "excluded_token_ids": max(self.excluded_token_ids, default=0),
        }
        for name, token_id in highest.items():
            if token_id >= self.vocab_size:
                raise ValueError(
                    f"{name} has id {token_id}, outside the vocabulary: use ids below vocab_size={self.vocab_size}."
                )
        if len(self.vocabulary) < 2:
            raise ValueError(
                f"vocab_size={self.vocab_size} leaves fewer than two usable ids: "
                "raise it, lower min_token_id or exclude fewer ids."
            )
        return self

    @property
    def row_tokens(self) -> int:
        return self.seq_len

    @property
    def vocabulary(self) -> Vocabulary:
        return _vocabulary(self.vocab_size, self.min_token_id, tuple(self.excluded_token_ids))

    @property
    def _law_key(self) -> tuple[int, float, float]:
        return len(self.vocabulary), self.zipf_param, self.zipf_offset

    def _entropy_columns(self) -> dict[str, Column]:
        column = Column("float64", "The empirical entropy of the row's tokens, in bits.")
        return {"entropy": column} if self.entropy_column else {}


def row_entropy_bits(ids: Ranks, mask: NDArray[np.bool_] | None = None) -> Floats:
    """The entropy of each row's own token counts, over the positions in `mask`."""
    ordered = np.sort(ids if mask is None else np.where(mask, ids, -1), axis=1)
    run_starts = np.flatnonzero(np.diff(ordered, axis=1, prepend=-2))
    counts = np.diff(run_starts, append=ordered.size)
    is_token = ordered.reshape(-1)[run_starts] >= 0
    row, counts = run_starts[is_token] // ids.shape[1], counts[is_token]
    shares = counts / np.bincount(row, counts)[row]
    return np.abs(np.bincount(row, entropy_terms(shares))) / NATS_PER_BIT
