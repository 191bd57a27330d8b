"""Finds a tokenizer's whole-word tokens, and writes rows of them as text that tokenises back to the same ids."""

import hashlib
import json
import re
from collections.abc import Container, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sources.documents.vocabulary import Vocabulary, id_range
from synthetic_zipf.sources.text.tokenizer import LoadedTokenizer

_LETTER = r"(?:[^\W\d_]|\ufffd)"  # A byte-level token may hold part of a letter.
_CROSSES_WORDS = re.compile(rf" *{_LETTER}+ (?: |{_LETTER})*")
_SAMPLE_WORDS = 300  # About this many words are tried, to decide whether the text starts with a space.


class Openers(NamedTuple):
    """The runs of ids that the opener of a prompt, and that of a reply, may become."""

    prompt: tuple[tuple[int, ...], ...]
    reply: tuple[tuple[int, ...], ...]


class Spelling:
    """The text of a tokenizer's words, and of its special tokens that can end a document (`endings`).

    `lead` goes before a row's first word: a space, or nothing. Only the word lists of `chat` have `openers`.
    """

    def __init__(
        self,
        params: dict[str, Any],
        words: dict[int, str],
        endings: dict[int, str],
        lead: str,
        openers: Openers | None = None,
    ) -> None:
        self.params, self.endings, self.lead, self.openers = params, endings, lead, openers
        self.vocabulary = Vocabulary(np.array(list(words)))
        content = [params, words, endings, lead, *(openers or ())]
        self.digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
        self._words = words

    def __reduce__(self) -> tuple[Any, ...]:
        return Spelling, (self.params, self._words, self.endings, self.lead, self.openers)

    def for_chat(self, openers: Openers, without: Container[int]) -> "Spelling":
        words = {i: word for i, word in self._words.items() if i not in without}
        if len(words) < 2:
            raise ValueError("chat needs a tokenizer with two whole words that its chat template does not use.")
        return Spelling(self.params, words, self.endings, self.lead, openers)

    def texts(self, ids: NDArray[np.int32], opener: str = "") -> NDArray[Any]:
        """Each row as a string, which begins with `opener`. Negative ids are padding."""
        import pyarrow as pa
        import pyarrow.compute as pc

        pieces = self._pieces.take(np.maximum(ids + 1, 0).ravel())
        rows = pc.binary_join(pa.ListArray.from_arrays(np.arange(0, ids.size + 1, ids.shape[1]), pieces), "")
        if opener:
            rows = pc.binary_join_element_wise(opener, rows, "")
        elif not self.lead:
            rows = pc.ascii_ltrim(rows, " ")
        texts: NDArray[Any] = rows.to_numpy(zero_copy_only=False)
        return texts

    @cached_property
    def _pieces(self) -> Any:
        import pyarrow as pa

        pieces = {i: f" {word}" for i, word in self._words.items()} | self.endings
        return pa.array([pieces.get(i, "") for i in range(-1, self.params["vocab_size"])])


def spelling_of(tokenizer: LoadedTokenizer) -> Spelling:
    if tokenizer.backend is None:
        raise ValueError("Text needs a fast tokenizer, one with a tokenizer.json: load it with use_fast=True.")
    if getattr(tokenizer.backend.model, "dropout", None):
        raise ValueError("Text must tokenise back to the same ids: turn this tokenizer's dropout off.")
    try:
        definition = tokenizer.backend.to_str()
    except Exception as error:  # tokenizers raises nothing narrower.
        raise ValueError(f"Text needs a tokenizer that can be saved as a tokenizer.json: {error}") from None
    return _spelling(definition, tokenizer.backend.encode_special_tokens, json.dumps(tokenizer.params()))


@lru_cache(maxsize=2)
def _spelling(definition: str, splits_special_tokens: bool, params_json: str) -> Spelling:
    """Keeps each word for which "word word" tokenises back to its id twice.

    That is enough for any row of these words to tokenise back, provided that no token spans two words.
    """
    from tokenizers import Tokenizer

    backend, params = Tokenizer.from_str(definition), json.loads(params_json)
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = splits_special_tokens

    def round_tripping(texts: Mapping[int, str], lead: str) -> dict[int, str]:
        encoded = backend.encode_batch_fast([f"{lead}{w} {w}" for w in texts.values()], add_special_tokens=False)
        return {i: word for (i, word), twice in zip(texts.items(), encoded, strict=True) if twice.ids == [i, i]}

    def ids_of(text: str) -> list[int]:
        return list(backend.encode(text, add_special_tokens=False).ids)

    decoded = backend.decode_batch([[i] for i in range(params["vocab_size"])], skip_special_tokens=False)
    if crossing := next((text for text in decoded if _CROSSES_WORDS.fullmatch(text)), None):
        raise ValueError(f"Text needs a tokenizer that keeps words apart, and {crossing!r} is one token here.")
    ordinary = id_range(params["vocab_size"], params["min_token_id"], tuple(params["excluded_token_ids"]))
    stripped = {i: decoded[i].strip() for i in ordinary.ids.tolist()}
    candidates = {i: word for i, word in stripped.items() if len(word) > 1 and word.isalpha()}

    try:
        # Some tokenizers add a leading space themselves, and would turn ours into an extra token.
        sample = dict(list(candidates.items())[:: len(candidates) // _SAMPLE_WORDS + 1])
        lead = max(" ", "", key=lambda lead: len(round_tripping(sample, lead)))
        words = round_tripping(candidates, lead)
        all_round_trip = ids_of(lead + " ".join(words.values())) == list(words)
    except Exception as error:  # tokenizers raises nothing narrower.
        raise ValueError(f"Text needs a tokenizer that can read its own words: {error}") from None
    if len(words) < 2 or not all_round_trip:
        cause = "changes its ids in a round trip" if len(words) > 1 else "has fewer than two whole words as tokens"
        raise ValueError(f"Text must tokenise back to the same ids, and this tokenizer {cause}.")

    first, word = next(iter(words.items()))
    special = {i: token.content for i, token in sorted(backend.get_added_tokens_decoder().items()) if token.special}
    endings = {i: end for i, end in special.items() if ids_of(end) + ids_of(lead + word + end) == [i, first, i]}
    return Spelling(params, words, endings, lead)
