"""Refuses a word that would read wrongly in a review.

We refuse such words instead of cleaning them, so that parameters which a release took never give other rows.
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

# What is left in a word when a list is typed in some other way than YAML's.
_LIST_MARK = re.compile(
    r"""
    [;\u3001] | [ ][-|][ ]                                    # What parts two items. U+3001 is a Chinese comma.
    | [\u2022\u2023\u2043\u25a0-\u25ff\uf0a7\uf0b7]           # A bullet. The last two are Word's.
    | ^[,|*\u00b7\u2013\u2014] | ^[\u201c\u2018\u201e]        # Another bullet, or a word processor's quote.
    | ^\(?(\d+|[a-z])\) | ^\d+\.(?!\d)                        # The item's number or letter.
    | ^(and|or)(?=[ ]) | ^etc\b                               # How a list ends in a sentence.
    | [,|:\u3002]$ | (?<!\.\w)(?<!Inc)(?<!Ltd)(?<![ ]Co)\.$   # What ended the item, but not an abbreviation.
    """,
    re.VERBOSE,
)
_COMMAS_IN_NOUN = re.compile(r"(?<!\d),|,(?!\d)")  # Not that of 1,000.
_COMMAS_IN_ADJECTIVE = re.compile(r",(?=.*,)")  # It may have one, as in "cold, stale".


def check_words(words: Iterable[str], key: str, where: str) -> None:
    """`key` names the list, such as `nouns`."""
    for word in words:
        _check_no_list_mark(word, key, where)
        _check_no_determiner(word, key, where)


def _check_no_list_mark(word: str, key: str, where: str) -> None:
    plain = unicodedata.normalize("NFKC", word)  # A full-width comma becomes a comma.
    commas = _COMMAS_IN_NOUN if "nouns" in key else _COMMAS_IN_ADJECTIVE
    if found := _LIST_MARK.search(plain) or commas.search(plain):
        raise ValueError(
            f"{where}, has {word!r}, which would be written with its {found[0]!r}: "
            "drop that. List words as [one, two], or one a line, each after a dash and with no comma."
        )


def _check_no_determiner(word: str, key: str, where: str) -> None:
    if found := (_DETERMINER if "nouns" in key else _ARTICLE).match(word):
        plurals = " Plurals go in plural_nouns." if key == "nouns" else ""
        raise ValueError(
            f"{where}, has {word!r}, which would be written as {'the ' + word!r}: "
            f"drop {found[0]!r}, or join it with a hyphen if it is part of a name.{plurals}"
        )
