"""The base class of the language-model configs: documents of tokens, padded or packed into rows."""

import math
from abc import abstractmethod
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sampling.draws import Categorical, Floats, Indices, Streams
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_bits
from synthetic_zipf.sources.base import MAX_SPLIT_TOKENS, Column
from synthetic_zipf.sources.documents.boundaries import real_tokens
from synthetic_zipf.sources.documents.column_writer import SHAPE_COLUMNS, ColumnWriter
from synthetic_zipf.sources.documents.endings import NO_ENDINGS, Endings, end_probabilities, endings
from synthetic_zipf.sources.documents.input_arrays import InputArrays
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.documents.scoring import Scoring
from synthetic_zipf.sources.documents.vocabulary import zipf_law
from synthetic_zipf.sources.laws.law import Law
from synthetic_zipf.sources.reader import Rows, Sampler
from synthetic_zipf.sources.tokens import ATTENTION_MASK, TokenId, TokenSource


class LanguageSource(TokenSource):
    """The base class of `Zipf`, `Markov` and `Recall`. It draws documents, and gives their exact log-probabilities."""

    task = "text-generation"

    packed: bool = Field(
        default=False, description="Fills each row with documents in place of padding; needs `min_seq_len`."
    )
    eos_token_id: TokenId | None = Field(
        default=None, description="Ends each whole document, counts in its length, and is otherwise never drawn."
    )

    @model_validator(mode="after")
    def _check_documents(self) -> Self:
        if self.min_seq_len is None and self.packed:
            raise ValueError("packed=True needs documents of varying length: set min_seq_len too.")
        if self.text and self.packed:
            raise ValueError("text=True gives one document a row: leave out packed=True, and pack after tokenising.")
        if self.eos_token_id is not None and self.seq_len == 1:
            raise ValueError("seq_len=1 leaves room for nothing but eos_token_id: use 2 or more.")
        return self

    @property
    @abstractmethod
    def _law(self) -> Law: ...

    @property
    def is_first_order(self) -> bool:
        """Whether the law's next token depends on the previous token at most, and not on earlier ones."""
        return self._law.order <= 1

    @property
    def floor_depends_on_lengths(self) -> bool:
        """Whether the loss floor changes when documents are cut to other lengths."""
        return not self.is_first_order or self.eos_token_id is not None

    @property
    def marginal(self) -> Categorical:
        """The distribution of any single token other than EOS, over `vocabulary.ids`."""
        return zipf_law(self._frequencies)

    def columns(self) -> dict[str, Column]:
        shape_columns = (
            {"position_ids": Column("int32", "Each token's place in its document.", per_token=True)}
            if self.packed
            else {"attention_mask": ATTENTION_MASK}
        )
        ignored = "the first token of each later document" if self.packed else "padding"
        return {
            "input_ids": Column("int32", "Token ids.", per_token=True),
            **shape_columns,
            "labels": Column(
                "int32", f"Equal to `input_ids`, not shifted; -100 on {ignored}.", per_token=True, marks_padding=True
            ),
            **self._optional_columns(),
        }

    def metrics(self) -> dict[str, float]:
        ending, (floor_nats, _) = self._endings, self._floor_nats
        shares = np.append(self.marginal.probabilities * (1 - ending.share), ending.share)
        return {
            "unigram_entropy_bits": entropy_bits(shares),
            "entropy_rate_bits": floor_nats / NATS_PER_BIT,
            "loss_floor_nats": floor_nats,
            "perplexity_floor": math.exp(floor_nats),
        }

    def log_prob(self, input_ids: Any, attention_mask: Any = None, position_ids: Any = None) -> Floats:
        """Each token's log-probability in nats, given the earlier tokens of its document. Rows run along the last axis.

        `input_ids` may be a whole batch, as a dict. A document's first token is scored by the marginal distribution.
        An id that is never drawn scores -inf. Padding scores 0, and rows of unequal length are padded on the right.
        Packed rows of `Markov` and `Recall` need `position_ids`, or an `eos_token_id`, to show where documents begin.

        A -100 after a document's last token is padding. A -100 before a token hides that token's context: `Zipf` and
        `Markov` then score the token as a document's first, while `Recall` and any source with an `eos_token_id` raise
        `ValueError`. To get the floor on labels that mask a prompt, score `input_ids` and select by the labels.

        >>> source = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=4)
        >>> source.log_prob(source.rows("test", range(8))).shape
        (8, 32)
        """
        scoring = Scoring(self._law, self._lengths, self.vocabulary, self._unambiguous_pad_id, self.eos_token_id)
        return scoring.log_prob(InputArrays.of(input_ids, attention_mask, position_ids))

    def unigram_log_prob(self, input_ids: Any) -> Floats:
        """Each id's log-probability in nats from its frequency alone: the best that a model can do without context."""
        ids, mask, _ = InputArrays.of(input_ids)
        ranks, eos_share = self.vocabulary.ranks_of(ids), self._endings.share
        scores = np.where(ranks < 0, -np.inf, self.marginal.log_probabilities[ranks] + math.log1p(-eos_share))
        if self.eos_token_id is not None:
            scores[ids == self.eos_token_id] = math.log(eos_share)
        return np.where(real_tokens(ids, mask), scores, 0)

    def held_out(self, count: int) -> Rows:
        """`count` rows of this distribution, from random streams that no split uses."""
        count = check_whole("count", count, 0, MAX_SPLIT_TOKENS // self.seq_len)
        return self.reader().read(Streams(self.seed, "held-out"), range(count))

    @property
    def _eos(self) -> int | None:
        return self.eos_token_id

    @property
    def _lengths(self) -> Lengths:
        return Lengths(self.shortest_len, self.seq_len, self.packed)

    @property
    def _endings(self) -> Endings:
        return NO_ENDINGS if self.eos_token_id is None else endings(self._lengths)

    @property
    def _first_scored(self) -> int:
        """The floor is on the tokens of a document from this position on."""
        return 1

    @property
    def _floor_nats(self) -> tuple[float, float]:
        """The mean loss on the scored tokens, and its standard error."""
        ending = self._endings
        rate, stderr = _entropy_rate_nats(self._law, self._lengths, self.eos_token_id is not None, self._first_scored)
        return ending.entropy_nats + (1 - ending.scored_share) * rate, (1 - ending.scored_share) * stderr

    def _sampler(self) -> Sampler:
        return partial(_fill_rows, self._law, self._lengths, self._column_writer)


def _fill_rows(law: Law, lengths: Lengths, writer: ColumnWriter, streams: Streams, rows: Indices, out: Rows) -> None:
    documents = lengths.draw(streams, rows)
    writer.write_shape(documents, out)
    if SHAPE_COLUMNS.issuperset(out):
        return
    ranks = law.draw(streams, documents)
    writer.write_tokens(documents, ranks, out)
    if "labels" in out:
        writer.write_ids(documents, ranks, IGNORE_INDEX, out["labels"])
        if lengths.packed:
            # A document's first token cannot be predicted from the document before it in the row.
            out["labels"].put(documents.bounds[documents.bounds % documents.width != 0], IGNORE_INDEX)


@lru_cache(maxsize=4)
def _entropy_rate_nats(law: Law, lengths: Lengths, has_eos: bool, first_scored: int) -> tuple[float, float]:
    """The law's mean loss over the tokens of a document from `first_scored` on, apart from its EOS."""

    def weights() -> Floats:
        tokens = lengths.tokens_at()
        tokens[:first_scored] = 0
        return tokens * (1 - end_probabilities(lengths, np.arange(len(tokens)))) if has_eos else tokens

    return law.entropy_rate_nats(weights)
