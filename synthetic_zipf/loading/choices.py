"""Checks a reader's choice of columns, splits and padding."""

from collections.abc import Sequence
from typing import Any

from synthetic_zipf.foundations.refusals import not_allowed, unknown
from synthetic_zipf.sources.base import Source


def chosen_names(what: str, given: Any, known: list[str]) -> list[str]:
    """The names in `given`, without repeats. `given` is one name, a list of names, or None for all that are `known`."""
    names = known if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not names:
        raise not_allowed(f"{what}s", given, f"a list of names from {', '.join(known)}")
    for name in names:
        if name not in known:
            raise unknown(what, name, known)
    return list(dict.fromkeys(names))


def cuts_padding(source: Source, names: list[str], padded: Any) -> bool:
    """Whether to remove the padding.

    Even with `padded=True` it is removed if no chosen column marks it, since a trainer would treat it as real tokens.
    """
    if not isinstance(padded, bool):
        raise not_allowed("padded", padded, "True or False")
    columns = [source.columns()[name] for name in names]
    holds_padding = source.has_padding and any(column.per_token for column in columns)
    is_marked = any(column.marks_padding for column in columns)
    return holds_padding and not (padded and is_marked)
