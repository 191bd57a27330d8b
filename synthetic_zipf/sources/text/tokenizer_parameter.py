"""The `tokenizer` parameter. It sets the four vocabulary parameters, and with `text=True` also the word list."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar

from synthetic_zipf.foundations.refusals import not_allowed
from synthetic_zipf.parameters.compound import Compound
from synthetic_zipf.parameters.id_set import MAX_TOKEN_ID, IdSet
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources.text.spelling import spelling_of
from synthetic_zipf.sources.text.tiny import tiny_spelling
from synthetic_zipf.sources.text.tokenizer import ALLOWED, load_tokenizer
from synthetic_zipf.sources.text.word_list_ref import WordListRef


def with_tokenizer_read(params: dict[str, Any]) -> dict[str, Any]:
    """Loads `params["tokenizer"]`, and returns `params` with the vocabulary parameters that it sets.

    In the result, `tokenizer` is a `WordListRef` if `text=True` and the words are not the tiny tokenizer's. Otherwise
    it is None. A tokenizer that is already a reference is not loaded, and sets no other parameter.
    """
    tokenizer, has_text = params.get("tokenizer"), params.get("text") is True
    if tokenizer is None:
        return _with_tiny_vocabulary(params) if has_text else params
    if is_reference(tokenizer):
        words = TokenizerParameter().check(tokenizer, "tokenizer")
        return params | {"tokenizer": words if has_text else None}
    loaded, words = load_tokenizer(tokenizer), None
    if has_text:
        loaded = loaded.with_transformers_settings()
    vocabulary = loaded.params()
    check_agrees(params, vocabulary)
    if has_text and (spelling := spelling_of(loaded)).digest != tiny_spelling().digest:
        words = WordListRef.to(spelling, loaded.hub_name)
    return params | vocabulary | {"tokenizer": words}


def is_reference(tokenizer: Any) -> bool:
    """Whether `tokenizer` is a `WordListRef`, or the JSON form of one."""
    return isinstance(tokenizer, WordListRef | Mapping)


def _with_tiny_vocabulary(params: dict[str, Any]) -> dict[str, Any]:
    vocabulary = tiny_spelling().params
    if name := _first_disagreement(params, vocabulary):
        raise ValueError(
            f"text=True without a tokenizer uses the tiny tokenizer, which sets {name}: "
            "use num_words for fewer words, or pass tokenizer= in the same call."
        )
    return params | vocabulary


def check_agrees(params: Mapping[str, Any], vocabulary: Mapping[str, Any]) -> None:
    """Refuses any of `params` that differs from the value which the tokenizer sets in `vocabulary`."""
    if name := _first_disagreement(params, vocabulary):
        raise ValueError(f"The tokenizer already sets {name}: give only one.")


def _first_disagreement(params: Mapping[str, Any], vocabulary: Mapping[str, Any]) -> str | None:
    for name, value in vocabulary.items():
        given = params.get(name, value)
        if isinstance(value, list):  # Validating each id is slow, so skip that for a tuple that already matches.
            given = value if isinstance(given, tuple) and list(given) == value else list(IdSet().check(given, name))
        if given != value:
            return name
    return None


class TokenizerParameter(Compound):
    """Validates and serialises `tokenizer`, after `with_tokenizer_read` has made it a `WordListRef` or None."""

    allowed = ALLOWED
    json_schema: ClassVar = {"type": ["string", "object", "null"]}
    flag_words = "one"

    def check(self, value: Any, name: str) -> WordListRef | None:
        if value is None or isinstance(value, WordListRef):
            return value
        match value:
            case {"name": str() | None as hub_name, "digest": str() as digest, "count": count}:
                return WordListRef(hub_name, digest, check_whole(f"{name}['count']", count, 2, MAX_TOKEN_ID + 1))
        raise not_allowed(name, value, self.allowed)

    def to_json(self, value: WordListRef | None) -> dict[str, Any] | None:
        return None if value is None else asdict(value)

    def from_flag(self, given: str) -> str:
        return given

    def to_flag(self, value: WordListRef) -> list[str]:
        return [value.name or "TOKENIZER"]
