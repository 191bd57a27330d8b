"""Refuses a word that would make a review read badly, such as one with an article or a leftover bullet.

We refuse such words instead of cleaning them. Cleaning would change the rows of parameters that an earlier release
accepted.
"""

import re
import unicodedata
from collections.abc import Iterable

# Frames have "the {noun}" and "the {adjective} {noun}". "No good" and "all right" can follow "the"; "a joy" cannot.
_ARTICLE = re.compile(r"the$|(the|an?)(?= )", re.IGNORECASE)
_DETERMINER = re.compile(
    rf"{_ARTICLE.pattern}|(this|that|these|those|my|your|his|her|its|our|their|whose|which|what|some|any|no|each|every"
    r"|either|neither|another|both|all|such|enough|much)(?= )",
    re.IGNORECASE,
)

# The marks that end up inside a word when a list is not written in YAML syntax.
_LIST_MARK = re.compile(
    r"""
    [;\u3001] | [ ][-|][ ]                                    # A separator. U+3001 is a Chinese comma.
    | [\u2022\u2023\u2043\u25a0-\u25ff\uf0a7\uf0b7]           # A bullet. The last two are Word's.
    | ^[,|*\u00b7\u2013\u2014] | ^[\u201c\u2018\u201e]        # Another bullet, or a word processor's quote.
    | ^\(?(\d+|[a-z])\) | ^\d+\.(?!\d)                        # The item's number or letter.
    | ^(and|or)(?=[ ]) | ^etc\b                               # The end of a list in prose.
    | [,|:\u3002]$ | (?<!\.\w)(?<!Inc)(?<!Ltd)(?<![ ]Co)\.$   # Final punctuation, except in an abbreviation.
    """,
    re.VERBOSE,
)
_COMMAS_IN_NOUN = re.compile(r"(?<!\d),|,(?!\d)")  # The comma in 1,000 is allowed.
_COMMAS_IN_ADJECTIVE = re.compile(r",(?=.*,)")  # One comma is allowed, as in "cold, stale".


def check_words(words: Iterable[str], key: str, where: str) -> None:
    """`key` names the list, such as `nouns`. `where` begins each error message."""
    for word in words:
        _check_no_list_mark(word, key, where)
        _check_no_determiner(word, key, where)


def _check_no_list_mark(word: str, key: str, where: str) -> None:
    plain = unicodedata.normalize("NFKC", word)  # A full-width comma becomes a comma.
    commas = _COMMAS_IN_NOUN if "nouns" in key else _COMMAS_IN_ADJECTIVE
    if found := _LIST_MARK.search(plain) or commas.search(plain):
        raise ValueError(
            f"{where}, has {word!r}, and its {found[0]!r} would appear in the reviews: remove that. "
            "Write a list as [one, two], or with one word per line, after a dash and with no comma."
        )


def _check_no_determiner(word: str, key: str, where: str) -> None:
    if found := (_DETERMINER if "nouns" in key else _ARTICLE).match(word):
        plurals = " Plurals go in plural_nouns." if key == "nouns" else ""
        raise ValueError(
            f"{where}, has {word!r}, which would be written as {'the ' + word!r}: "
            f"drop {found[0]!r}, or join it with a hyphen if it is part of a name.{plurals}"
        )
