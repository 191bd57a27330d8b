"""Refers to a tokenizer's word list by its digest, so that cache keys and manifests need not store the words."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from synthetic_zipf.sources.text.spelling import Spelling, spelling_of
from synthetic_zipf.sources.text.tokenizer import LoadedTokenizer, load_tokenizer

_SPELLINGS: dict[str, Spelling] = {}
"""Every word list that this process has loaded, by digest. It is the only way to find one that has no Hub name."""


@dataclass(frozen=True)
class WordListRef:
    """What a cache key or a manifest stores about a tokenizer's word list. A pickle also includes the words."""

    name: str | None
    """The tokenizer's name on the Hub, if it came from there."""
    digest: str
    count: int

    @classmethod
    def to(cls, spelling: Spelling, name: str | None = None) -> "WordListRef":
        """A reference to `spelling`, which is at hand from now on."""
        return cls(name, _register(spelling).digest, len(spelling.vocabulary))

    @property
    def is_at_hand(self) -> bool:
        """Whether this process has already loaded the word list."""
        return self.digest in _SPELLINGS

    def spelling(self, read: Callable[[LoadedTokenizer], Spelling] = spelling_of) -> Spelling:
        """The word list. If it is not loaded yet, the tokenizer is fetched from the Hub, and `read` finds its words."""
        if not self.is_at_hand and self.name is not None:
            _register(read(load_tokenizer(self.name).with_transformers_settings()))
        if not self.is_at_hand:
            origin = "has no Hub name" if self.name is None else f"differs from the current {self.name!r}"
            raise ValueError(
                f"These rows were drawn with a tokenizer that {origin}: pass that tokenizer, as in "
                "source_of(dataset, tokenizer=...) or source.replace(tokenizer=...)."
            )
        return _SPELLINGS[self.digest]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (asdict(self), _SPELLINGS.get(self.digest))


def _unpickled(fields: dict[str, Any], spelling: Spelling | None) -> WordListRef:
    if spelling is not None:
        _register(spelling)
    return WordListRef(**fields)


def _register(spelling: Spelling) -> Spelling:
    return _SPELLINGS.setdefault(spelling.digest, spelling)
