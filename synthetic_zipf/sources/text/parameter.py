"""`tokenizer` as a parameter. Without `text` it only stands for four others; with it, it names a list of words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from synthetic_zipf.foundations.refusals import not_allowed
from synthetic_zipf.parameters.compound import Compound
from synthetic_zipf.parameters.id_set import MAX_TOKEN_ID, IdSet
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources.text.spelling import Spelling, spelling_of
from synthetic_zipf.sources.text.tokenizer import ALLOWED, load_tokenizer

_SPELLINGS: dict[str, Spelling] = {}
"""By digest, each that this process has read, so that a description leads back to a tokenizer with no Hub name."""


@dataclass(frozen=True)
class Words:
    """All that a cache key or a manifest holds of a tokenizer's words. A pickle also carries the words themselves."""

    name: str | None
    """On the Hub, if the tokenizer came from there."""
    digest: str
    count: int

    @property
    def is_at_hand(self) -> bool:
        return self.digest in _SPELLINGS

    def spelling(self) -> Spelling:
        if not self.is_at_hand and self.name is not None:
            _remember(spelling_of(load_tokenizer(self.name).as_used()))
        if not self.is_at_hand:
            origin = "has no Hub name" if self.name is None else f"differs from today's {self.name!r}"
            raise ValueError(
                f"These rows are words of a tokenizer that {origin}: pass that tokenizer, as in "
                "source_of(dataset, tokenizer=...) or source.replace(tokenizer=...)."
            )
        return _SPELLINGS[self.digest]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (asdict(self), _SPELLINGS.get(self.digest))


def _unpickled(fields: dict[str, Any], spelling: Spelling | None) -> Words:
    if spelling is not None:
        _remember(spelling)
    return Words(**fields)


def _remember(spelling: Spelling) -> Spelling:
    return _SPELLINGS.setdefault(spelling.digest, spelling)


def with_tokenizer_read(params: dict[str, Any]) -> dict[str, Any]:
    """A source's keywords, with the vocabulary parameters that `tokenizer` sets, and with `Words` or None for it."""
    tokenizer, has_text = params.get("tokenizer"), params.get("text") is True
    if tokenizer is None:
        return params
    if isinstance(tokenizer, Words | Mapping):
        words = WordsOfTokenizer().check(tokenizer, "tokenizer")
        return params | {"tokenizer": words if has_text else None}
    loaded, words = load_tokenizer(tokenizer).as_used() if has_text else load_tokenizer(tokenizer), None
    vocabulary = loaded.params()
    check_agrees(params, vocabulary)
    if has_text:
        spelling = _remember(spelling_of(loaded))
        words = Words(loaded.hub_name, spelling.digest, len(spelling.vocabulary))
    return params | vocabulary | {"tokenizer": words}


def check_agrees(params: Mapping[str, Any], vocabulary: Mapping[str, Any]) -> None:
    for name, value in vocabulary.items():
        given = params.get(name, value)
        if isinstance(value, list):  # Checking each id takes time, and a source's own tuple needs none.
            given = value if isinstance(given, tuple) and list(given) == value else list(IdSet().check(given, name))
        if given != value:
            raise ValueError(f"The tokenizer already sets {name}: give only one.")


class WordsOfTokenizer(Compound):
    allowed = ALLOWED
    json_schema: ClassVar = {"type": ["string", "object", "null"]}
    flag_words = "one"

    def check(self, value: Any, name: str) -> Words | None:
        if value is None or isinstance(value, Words):
            return value
        match value:
            case {"name": str() | None as hub_name, "digest": str() as digest, "count": count}:
                return Words(hub_name, digest, check_whole(f"{name}['count']", count, 2, MAX_TOKEN_ID + 1))
        raise not_allowed(name, value, self.allowed)

    def to_json(self, value: Words | None) -> dict[str, Any] | None:
        return None if value is None else asdict(value)

    def from_flag(self, given: str) -> str:
        return given

    def to_flag(self, value: Words) -> list[str]:
        return [value.name or "TOKENIZER"]
