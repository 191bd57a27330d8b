"""Language-model sources: documents of tokens, padded or packed into rows, with a known next-token law."""

import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX, integer_array
from synthetic_zipf.sampling.draws import Categorical, Floats, Indices, Ranks, integers
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_bits
from synthetic_zipf.sources.base import Column, Rows
from synthetic_zipf.sources.boundaries import continues_document, real_tokens
from synthetic_zipf.sources.tokens import MAX_SEQ_LEN, TokenSource, row_entropy_bits, zipf_law


class LanguageSource(TokenSource):
    """A first-order process over ranks whose marginal is the Zipf law at every position."""

    task = "text-generation"

    min_seq_len: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SEQ_LEN,
        description="Makes document lengths uniform from this to `seq_len`, padded on the right.",
    )
    packed: bool = Field(
        default=False, description="Fills each row with documents in place of padding; needs `min_seq_len`."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_seq_len is None and self.packed:
            raise ValueError("packed=True needs documents of varying length: set min_seq_len too.")
        if self.min_seq_len is not None and self.min_seq_len > self.seq_len:
            raise ValueError(f"min_seq_len={self.min_seq_len} is above seq_len={self.seq_len}: use at most that.")
        return self

    @abstractmethod
    def _ranks(self, split: str, rows: Indices, starts: Indices) -> Ranks:
        """Draws full rows of ranks. Documents begin at the flat positions `starts`."""

    @abstractmethod
    def _transition(self, previous: Ranks, following: Ranks) -> Floats:
        """P(following | previous), elementwise."""

    @abstractmethod
    def _entropy_rate_nats(self) -> float: ...

    @abstractmethod
    def advance(self, laws: Floats) -> Floats:
        """Takes laws over `vocabulary.ids`, one per row, to the laws of the token that follows."""

    @property
    def marginal(self) -> Categorical:
        """The law of any one token, over `vocabulary.ids`."""
        return zipf_law(*self._law_key)

    def columns(self) -> dict[str, Column]:
        layout = (
            {"position_ids": Column("int32", "Each token's place in its document.", per_token=True)}
            if self.packed
            else {"attention_mask": Column("int8", "1 on tokens, 0 on padding.", per_token=True)}
        )
        ignored = "the first token of each later document" if self.packed else "padding"
        return {
            "input_ids": Column("int32", "Token ids.", per_token=True),
            **layout,
            "labels": Column("int32", f"Equal to `input_ids`, not shifted; -100 on {ignored}.", per_token=True),
            **self._entropy_columns(),
        }

    def metrics(self) -> dict[str, float]:
        rate_nats = self._entropy_rate_nats()
        return {
            "unigram_entropy_bits": entropy_bits(self.marginal.probabilities),
            "entropy_rate_bits": rate_nats / NATS_PER_BIT,
            "loss_floor_nats": rate_nats,
            "perplexity_floor": math.exp(rate_nats),
        }

    def unigram_log_prob(self, input_ids: Any) -> Floats:
        """Each id's log-probability under the Zipf law alone: the best that a model can do without context."""
        ranks = self.vocabulary.ranks_of(integer_array(input_ids, "input_ids"))
        with np.errstate(divide="ignore"):
            return np.log(self.marginal.probabilities[ranks] * (ranks >= 0))

    def held_out(self, count: int) -> Rows:
        """`count` rows of this distribution, from random streams that no split uses."""
        return self._assemble("held-out", range(count), {name: c.dtype for name, c in self.columns().items()})

    def log_prob(self, input_ids: Any, attention_mask: Any = None, position_ids: Any = None) -> Floats:
        """Each token's log-probability in nats, given those before it along the last axis.

        A document's first token is scored by the marginal, padding scores 0, and an id that is never drawn scores -inf.
        """
        ids = integer_array(input_ids, "input_ids")
        if ids.ndim == 0:
            raise ValueError("input_ids must be a sequence of token ids, or a batch of such sequences.")
        real = real_tokens(ids, _matching(attention_mask, "attention_mask", ids))
        ranks = self.vocabulary.ranks_of(ids)
        has_context = continues_document(real & (ranks >= 0), _matching(position_ids, "position_ids", ids))

        given_previous = self._transition(np.roll(ranks, 1, axis=-1), ranks)
        probabilities = np.where(has_context, given_previous, self.marginal.probabilities[ranks])
        with np.errstate(divide="ignore"):
            scores: Floats = np.where(real, np.log(probabilities * (ranks >= 0)), 0.0)
        return scores

    def _block(self, split: str, rows: Indices) -> Rows:
        starts = self._packed_starts(split, rows) if self.packed else np.arange(len(rows)) * self.seq_len
        ids = self.vocabulary.ids_of(self._ranks(split, rows, starts))
        mask = None
        block: Rows
        if self.packed:
            positions = (np.arange(ids.size) - np.repeat(starts, np.diff(starts, append=ids.size))).reshape(ids.shape)
            labels = np.where(positions == 0, IGNORE_INDEX, ids)
            labels[:, 0] = ids[:, 0]
            block = {"input_ids": ids, "position_ids": positions, "labels": labels}
        elif self.min_seq_len is None:
            block = {"input_ids": ids, "attention_mask": np.broadcast_to(np.int8(1), ids.shape), "labels": ids}
        else:
            mask = np.arange(self.seq_len) < self._lengths(split, rows, document=0)[:, None]
            padded, labels = np.where(mask, ids, self.pad_token_id), np.where(mask, ids, IGNORE_INDEX)
            block = {"input_ids": padded, "attention_mask": mask, "labels": labels}
        if self.entropy_column:
            block["entropy"] = row_entropy_bits(ids, mask)
        return block

    def _lengths(self, split: str, rows: Indices, document: int) -> Indices:
        shortest = self.min_seq_len or self.seq_len
        words = self._stream(split, f"lengths/{document}").words(rows)[:, 0]
        return shortest + integers(words, self.seq_len - shortest + 1)

    def _packed_starts(self, split: str, rows: Indices) -> Indices:
        """The flat positions at which documents begin. A row holds fewer than three on average."""
        row_starts = np.arange(len(rows)) * self.seq_len
        filled = np.zeros(len(rows), np.int64)
        starts: list[Indices] = []
        while (has_room := filled < self.seq_len).any():
            starts.append((row_starts + filled)[has_room])
            filled += self._lengths(split, rows, document=len(starts) - 1)
        return np.sort(np.concatenate(starts))


def _matching(values: Any, name: str, ids: NDArray[Any]) -> NDArray[Any]:
    """`values` as an array in the shape of `ids`; all ones where it is None."""
    if values is None:
        return np.ones(ids.shape, np.int8)
    array = integer_array(values, name)
    if array.shape != ids.shape:
        raise ValueError(f"{name} has shape {array.shape}, but input_ids has shape {ids.shape}.")
    return array
