"""Refuses a word that would read wrongly in a review.

None is cleaned instead, since parameters that a release took must never give other rows.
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
    [;\u3001\u2022]                                    # A semicolon, a Chinese comma or a bullet, anywhere.
    | \ \|\                                            # A bar between words.
    | ^[,*|\u00b7\u2013\u2014] | ^\d+[.)](?=\ )        # Another bullet, or a number, before the word.
    | [,:|]$ | (?<=[a-z]{4})\.$                        # What ended the item. "Inc." may keep its full stop.
    | ^[\u201c\u2018\u201e](?=.*[\u201d\u2019\u201c]$)  # A word processor's quotes, around the whole.
    """,
    re.VERBOSE,
)
_COMMA_BETWEEN_WORDS = re.compile(r"(?<!\d),|,(?!\d)")  # An adjective may have one, as in "cold, stale".


def check_wording(words: Iterable[str], key: str, where: str) -> None:
    """`key` names the list, such as `nouns`."""
    for word in words:
        _check_no_list_mark(word, key, where)
        _check_no_determiner(word, key, where)


def _check_no_list_mark(word: str, key: str, where: str) -> None:
    plain = unicodedata.normalize("NFKC", word)  # A full-width comma becomes a comma.
    found = _LIST_MARK.search(plain)
    if not found and "nouns" in key:
        found = _COMMA_BETWEEN_WORDS.search(plain)
    if found:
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
