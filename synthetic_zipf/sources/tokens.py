"""The base class of the configs whose rows are token ids: their vocabulary, Zipf law, lengths and tokenizer."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from synthetic_zipf.parameters.curve import Curve
from synthetic_zipf.parameters.id_set import MAX_TOKEN_ID, IdSet
from synthetic_zipf.sources.base import Column, Source
from synthetic_zipf.sources.documents.column_writer import ColumnWriter
from synthetic_zipf.sources.documents.vocabulary import Frequencies, Vocabulary, curve_log_weights, id_range
from synthetic_zipf.sources.text.spelling import Spelling
from synthetic_zipf.sources.text.tiny import tiny_spelling
from synthetic_zipf.sources.text.tokenizer import VOCABULARY_PARAMETERS
from synthetic_zipf.sources.text.tokenizer_parameter import TokenizerParameter, check_agrees, with_tokenizer_read
from synthetic_zipf.sources.text.word_list_ref import WordListRef

MAX_SEQ_LEN = 2**24

VocabSize = Annotated[int, Field(ge=2, le=MAX_TOKEN_ID + 1, description="Every id is below this.")]
TokenId = Annotated[int, Field(ge=0, le=MAX_TOKEN_ID)]

ATTENTION_MASK = Column("int8", "1 on tokens, 0 on padding.", per_token=True, marks_padding=True)

_POWER_LAW = ("zipf_param", "zipf_offset")
# A curve may fall by this many powers of ten from its first rank to its last, so that a product of two weights still
# fits in a float.
_MAX_CURVE_DECADES = 100


class TokenSource(Source):
    """A source whose rows are token ids."""

    seq_len: int = Field(default=128, ge=1, le=MAX_SEQ_LEN, description="Tokens in a row.")
    min_seq_len: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SEQ_LEN,
        description="Makes lengths uniform from this to `seq_len`, padded on the right.",
    )
    vocab_size: VocabSize = 32_000
    zipf_param: float = Field(default=1.15, ge=0, le=10, description="The Zipf exponent; 0 is uniform.")
    zipf_offset: float = Field(
        default=0.0,
        ge=-0.9,
        le=10**6,
        description="Added to each rank; a larger one flattens the most frequent tokens.",
    )
    curve: Annotated[Any, Curve()] = Field(
        default=None, description="Replaces the power law by straight lines through these points, on log axes."
    )
    min_token_id: TokenId = Field(default=1, description="The lowest id that is drawn.")
    excluded_token_ids: Annotated[Sequence[int], IdSet()] = Field(default=(), description="Ids that are never drawn.")
    pad_token_id: TokenId = Field(default=0, description="The id that fills padded positions.")
    entropy_column: bool = Field(default=False, description="Adds `entropy`, each row's empirical entropy in bits.")
    tokenizer: Annotated[Any, TokenizerParameter()] = Field(
        default=None, description="Sets `vocab_size`, `min_token_id`, `excluded_token_ids` and `pad_token_id`."
    )
    text: bool = Field(
        default=False,
        description="Draws only whole words of `tokenizer`, or of the tiny one, and adds `text`, which tokenises back.",
    )
    num_words: int | None = Field(
        default=None, ge=2, le=MAX_TOKEN_ID + 1, description="Draws only this many of the usable ids, from the lowest."
    )

    @model_validator(mode="before")
    @classmethod
    def _read_tokenizer(cls, params: Any) -> Any:
        return with_tokenizer_read(params) if isinstance(params, dict) else params

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        # Check the words now if they are loaded. Otherwise they are fetched and checked on first use.
        if self.text and self._words.is_at_hand:
            self.spelling()
        return self

    @model_validator(mode="after")
    def _check_vocabulary(self) -> Self:
        highest = {
            "min_token_id": self.min_token_id,
            "pad_token_id": self.pad_token_id,
            "eos_token_id": self._eos or 0,
            "excluded_token_ids": max(self.excluded_token_ids, default=0),
        }
        for name, token_id in highest.items():
            if token_id >= self.vocab_size:
                raise ValueError(
                    f"{name} has id {token_id}, outside the vocabulary: use ids below vocab_size={self.vocab_size}."
                )
        if (self.num_words or 0) > self._usable_count:
            raise too_many_words(self.num_words, self._usable_count, has_tiny_words=self.text and not self.tokenizer)
        if self._usable_count < 2:
            raise ValueError(
                f"vocab_size={self.vocab_size} leaves fewer than two usable ids: "
                "raise it, lower min_token_id or exclude fewer ids."
            )
        return self

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        if self.curve is None:
            return self
        for name in _POWER_LAW:
            if name in self.model_fields_set:
                raise ValueError(f"curve replaces {name}: give only one.")
        first, last = curve_log_weights(self.curve, np.array([1, self._frequencies.count]))
        if first - last > _MAX_CURVE_DECADES * math.log(10):
            raise ValueError(
                f"curve falls by more than 10^{_MAX_CURVE_DECADES} over the {self._frequencies.count:,} usable ids: "
                "flatten it, or lower vocab_size."
            )
        return self

    @model_validator(mode="after")
    def _check_min_seq_len(self) -> Self:
        if self.min_seq_len is not None and self.min_seq_len > self.seq_len:
            raise ValueError(f"min_seq_len={self.min_seq_len} is above seq_len={self.seq_len}: use at most that.")
        return self

    @model_serializer(mode="wrap")
    def _omit_power_law_if_curve(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if self.curve is None or name not in _POWER_LAW}

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed. A new curve or tokenizer also resets the parameters that it replaces."""
        replaces = {"curve": _POWER_LAW, "tokenizer": VOCABULARY_PARAMETERS}
        dropped = {old for new, olds in replaces.items() if changes.get(new) is not None for old in olds}
        return type(self)(**{name: value for name, value in self.changed().items() if name not in dropped} | changes)

    @property
    def row_tokens(self) -> int:
        return self.seq_len

    @property
    def shortest_len(self) -> int:
        """The minimum length of a document, before a packed row cuts it."""
        return self.min_seq_len or self.seq_len

    @property
    def has_padding(self) -> bool:
        return self.shortest_len < self.seq_len and "attention_mask" in self.columns()

    @property
    def vocabulary(self) -> Vocabulary:
        return self._usable.first(self.num_words)

    @property
    def draws_pad_id(self) -> bool:
        """Whether the pad id can also be drawn as an ordinary token."""
        return bool(self.vocabulary.ranks_of(np.array(self.pad_token_id)) >= 0)

    def spelling(self) -> Spelling:
        """The words of a source with `text=True`, checked against its parameters."""
        words = self._words
        spelling = words.spelling()
        if len(spelling.vocabulary) != words.count:
            raise ValueError(f"This tokenizer has {len(spelling.vocabulary):,} words, not {words.count:,}.")
        check_agrees(vars(self), spelling.params)
        if self._eos is not None and self._eos not in spelling.endings:
            raise ValueError(
                f"eos_token_id={self._eos} would not tokenise back from text: "
                "use one of the tokenizer's special tokens."
            )
        return spelling

    @property
    def _eos(self) -> int | None:
        return None

    @property
    def _unambiguous_pad_id(self) -> int | None:
        """The pad id, if rows may be padded and it is never an ordinary token. Padding then needs no mask."""
        may_be_padded = self.shortest_len < self.seq_len or self.pad_token_id == self._eos
        return self.pad_token_id if may_be_padded and not self.draws_pad_id else None

    @property
    def _frequencies(self) -> Frequencies:
        return Frequencies(self.num_words or self._usable_count, self.zipf_param, self.zipf_offset, self.curve)

    @property
    def _usable(self) -> Vocabulary:
        """The ids that are drawn if there is no `num_words`."""
        if self.text:
            return self.spelling().vocabulary
        reserved = () if self._eos is None else (self._eos,)
        return id_range(self.vocab_size, self.min_token_id, (*self.excluded_token_ids, *reserved))

    @property
    def _usable_count(self) -> int:
        """Their number, which is known before a word list is loaded."""
        return self._words.count if self.text else len(self._usable)

    @property
    def _words(self) -> WordListRef:
        words: WordListRef = self.tokenizer or WordListRef.to(tiny_spelling())
        return words

    @property
    def _column_writer(self) -> ColumnWriter:
        return ColumnWriter(self.vocabulary.ids, self.pad_token_id, self._eos, self.spelling() if self.text else None)

    def _optional_columns(self) -> dict[str, Column]:
        entropy = Column("float64", "The empirical entropy of the row's tokens, in bits.")
        text = Column("string", "Tokenises to the row's tokens, without padding, if no special tokens are added.")
        return ({"entropy": entropy} if self.entropy_column else {}) | ({"text": text} if self.text else {})


def too_many_words(num_words: int | None, usable: int, *, has_tiny_words: bool) -> ValueError:
    other_remedy = ", or pass a larger tokenizer than the tiny one" if has_tiny_words else ""
    return ValueError(f"num_words={num_words} is more than the {usable:,} usable ids: use at most that{other_remedy}.")
