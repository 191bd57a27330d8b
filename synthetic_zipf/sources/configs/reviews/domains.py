"""The `domains` parameter: loads the built-in word lists, and validates those that users give."""

import json
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

from synthetic_zipf.foundations.refusals import brief, not_allowed, unknown
from synthetic_zipf.foundations.user_paths import user_path
from synthetic_zipf.parameters.compound import Compound
from synthetic_zipf.sources.configs.reviews import word_files
from synthetic_zipf.sources.configs.reviews.word_checks import check_words

_LISTS = ("nouns", "plural_nouns", "pos_adj", "neg_adj")
_IGNORED_LISTS = ("verbs",)
_MIN_WORDS = 2
_MAX_WORDS = 10_000
MAX_CHARACTERS = 60
_MAX_DOMAINS = 100
_FORMULA_STARTS = ("=", "+", "-", "@")
_NOT_IN_FILE_NAMES = '<>:"/\\|?*'


@dataclass(frozen=True, repr=False)
class Domain:
    """One domain's validated word lists. Any adjective may be combined with any noun."""

    name: str
    nouns: tuple[str, ...]
    plural_nouns: tuple[str, ...]
    pos_adj: tuple[str, ...]
    neg_adj: tuple[str, ...]

    def word_lists(self) -> dict[str, list[str]]:
        return {key: list(words) for key in _LISTS if (words := getattr(self, key))}

    def __repr__(self) -> str:
        return f"Domain({self.name!r})"


@cache
def built_in_domains() -> dict[str, Domain]:
    return {name: _domain(name, lists) for name, lists in word_files.built_in("domains.yaml").items()}


class Domains(Compound):
    """The `domains` parameter. In JSON, a built-in domain is stored by name, and any other with its words."""

    allowed = "built-in names, a dict of word lists, a YAML or JSON file, or a list of these"
    json_schema: ClassVar = {"type": "array", "items": {"type": ["string", "object"]}}

    def check(self, value: Any, name: str) -> tuple[Domain, ...]:
        is_one = isinstance(value, str | Mapping | set) or not isinstance(value, Iterable)
        given = built_in_domains().values() if value is None else [value] if is_one else value
        domains = tuple(dict.fromkeys(domain for item in given for domain in self._expand(item, name)))
        if not 1 <= len(domains) <= _MAX_DOMAINS:
            raise ValueError(f"{name} has {len(domains)} domains: give from 1 to {_MAX_DOMAINS}.")
        for first, second in combinations(domains, 2):
            _check_pair(first, second)
        return domains

    def _expand(self, item: Any, name: str) -> Iterator[Domain]:
        if isinstance(item, Domain):
            yield item
        elif isinstance(item, Mapping):
            yield from _domains(item)
        elif isinstance(item, os.PathLike) or (isinstance(item, str) and Path(item).suffix):
            try:
                yield from _domains(word_files.read(user_path(item)))
            except ValueError as error:
                raise ValueError(f"Domains file {item}: {error}") from None
        elif isinstance(item, str):
            if (domain := built_in_domains().get(item.strip().lower())) is None:
                raise unknown("domain", item, built_in_domains())
            yield domain
        else:
            raise not_allowed(name, item, self.allowed)

    def to_json(self, value: tuple[Domain, ...]) -> list[Any]:
        return [d.name if d == built_in_domains().get(d.name) else {d.name: d.word_lists()} for d in value]

    def from_json(self, value: list[Any]) -> list[Any]:
        """Reads stored domains without `check_words`. Earlier releases allowed more, and their exports must open."""
        stored: list[Any] = []
        for item in value:
            if isinstance(item, str):
                stored.append(item)
            else:
                stored += [_domain(name, lists, was_stored=True) for name, lists in item.items()]
        return stored

    def from_flag(self, given: list[str]) -> list[Any]:
        items: list[Any] = []
        for word in given:
            if word.startswith("{") and not word.lower().endswith(word_files.SUFFIXES):
                items.append(word_files.parse_json(word))
            else:
                items += [word] if Path(word).is_file() else filter(str.strip, word.split(","))
        return items

    def to_flag(self, value: tuple[Domain, ...]) -> list[str]:
        return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in self.to_json(value)]


def _domains(content: Any) -> list[Domain]:
    if not isinstance(content, Mapping) or not content or any(key in _LISTS for key in content):
        raise ValueError(
            "word lists go under a domain's name, as in {cars: {nouns: [...], pos_adj: [...], neg_adj: [...]}}."
        )
    if len(content) > _MAX_DOMAINS:
        raise ValueError(f"there are {len(content):,} domains: give from 1 to {_MAX_DOMAINS}.")
    return [_domain(name, lists) for name, lists in content.items()]


def _domain(name: Any, lists: Any, was_stored: bool = False) -> Domain:
    name = _text(name, "A domain's name")
    where = f"Domain {name!r}"
    if any(character in name for character in _NOT_IN_FILE_NAMES):
        raise ValueError(f"{where} cannot be part of a file name: use none of {_NOT_IN_FILE_NAMES}")
    if not isinstance(lists, Mapping):
        raise ValueError(f"{where} is {brief(lists)}: give it the lists nouns, pos_adj and neg_adj.")

    words: dict[str, tuple[str, ...]] = dict.fromkeys(_LISTS, ())
    for given_key, entries in lists.items():
        key = str(given_key).strip().lower()
        if key in _LISTS:
            words[key] = _words(entries, f"{where}, {key}", words[key])
        elif key not in _IGNORED_LISTS:
            raise unknown(f"word list (in domain {name!r})", given_key, _LISTS)
    if not was_stored:
        for key in _LISTS:
            check_words(words[key], key, f"{where}, {key}")

    for first, second in (("pos_adj", "neg_adj"), ("nouns", "plural_nouns")):
        if both := _shared(words[first], words[second]):
            raise ValueError(f"{where} has {min(both)!r} in both {first} and {second}: keep it in one.")
    sizes = {key: len(words[key]) for key in ("nouns", "pos_adj", "neg_adj")}
    sizes["nouns"] += len(words["plural_nouns"])
    for key, size in sizes.items():
        if size < _MIN_WORDS:
            raise ValueError(f"{where} has too few {key}: it needs {_MIN_WORDS} different words and has {size}.")
    return Domain(name, **words)


def _words(entries: Any, where: str, earlier: tuple[str, ...]) -> tuple[str, ...]:
    """`earlier` followed by the cleaned `entries`, without duplicates. Case and spacing are ignored in comparing."""
    if entries is None or (isinstance(entries, str) and not entries):
        return earlier
    if isinstance(entries, str | Mapping | set) or not isinstance(entries, Iterable):
        raise ValueError(f"{where} is {brief(entries)}: write a list, such as [one, two].")
    unique = {word.casefold(): word for word in earlier}
    for number, entry in enumerate(entries, start=1):
        word = _text(entry, f"{where}, entry {number}")
        unique.setdefault(word.casefold(), word)
        if len(unique) > _MAX_WORDS:
            raise ValueError(f"{where} has too many words: the limit is {_MAX_WORDS:,}.")
    return tuple(unique.values())


def _text(entry: Any, where: str) -> str:
    """Normalises one word or name, and refuses one that is empty, too long or unsafe."""
    if not isinstance(entry, str):
        raise ValueError(f"{where} is {brief(entry)}, which is not text: put it in quotes.")
    text = " ".join(unicodedata.normalize("NFC", entry).replace("\u200b", "").replace("\ufeff", "").split())
    if not text:
        raise ValueError(f"{where} is empty: remove it, or put it in quotes if it starts with punctuation.")
    if unicodedata.normalize("NFKC", text).startswith(_FORMULA_STARTS):
        raise ValueError(f"{where} is {brief(text)}, which a spreadsheet would run as a formula: drop the {text[0]!r}.")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{where} is {brief(text)}: use at most {MAX_CHARACTERS} characters.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise ValueError(f"{where} is {brief(text)}: remove its control characters.")
    return text


def _shared(first: Iterable[str], second: Iterable[str]) -> set[str]:
    return set(map(str.casefold, first)) & set(map(str.casefold, second))


def _check_pair(a: Domain, b: Domain) -> None:
    if a.name.casefold() == b.name.casefold():
        raise ValueError(f"Two domains are named {b.name!r}: rename one.")
    # A review has two nouns and two adjectives. So one text can get both labels only if the domains share at least two
    # nouns and disagree on at least two adjectives.
    flipped = _shared(a.pos_adj, b.neg_adj) | _shared(a.neg_adj, b.pos_adj)
    if len(flipped) > 1 and len(_shared(a.nouns + a.plural_nouns, b.nouns + b.plural_nouns)) > 1:
        raise ValueError(
            f"Domains {a.name!r} and {b.name!r} share nouns but disagree on {brief(sorted(flipped))}, "
            "so one text could get both labels: give those words one sentiment."
        )
