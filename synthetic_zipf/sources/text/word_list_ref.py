"""Refers to a tokenizer's word list by its digest, so that cache keys and manifests need not store the words."""

from dataclasses import asdict, dataclass
from typing import Any

from synthetic_zipf.sources.text.spelling import Spelling, spelling_of
from synthetic_zipf.sources.text.tokenizer import load_tokenizer

_SPELLINGS: dict[str, Spelling] = {}
"""By digest, each that this process has read, so that a description leads back to a tokenizer with no Hub name."""


@dataclass(frozen=True)
class WordListRef:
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
            register_spelling(spelling_of(load_tokenizer(self.name).as_used()))
        if not self.is_at_hand:
            origin = "has no Hub name" if self.name is None else f"differs from today's {self.name!r}"
            raise ValueError(
                f"These rows are words of a tokenizer that {origin}: pass that tokenizer, as in "
                "source_of(dataset, tokenizer=...) or source.replace(tokenizer=...)."
            )
        return _SPELLINGS[self.digest]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (asdict(self), _SPELLINGS.get(self.digest))


def _unpickled(fields: dict[str, Any], spelling: Spelling | None) -> WordListRef:
    if spelling is not None:
        register_spelling(spelling)
    return WordListRef(**fields)


def register_spelling(spelling: Spelling) -> Spelling:
    return _SPELLINGS.setdefault(spelling.digest, spelling)
