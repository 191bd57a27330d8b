"""The pieces that refusals are made of."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def brief(value: object) -> str:
    """A value's repr, cut to fit in one line of a message."""
    return " ".join(_BRIEF.repr(value).split("\n"))


def unknown(what: str, name: object, choices: Iterable[str]) -> ValueError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}."
    return ValueError(f"Unknown {what} {brief(name)}: {remedy}")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package, makes its absence say what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {package}: run `pip install {package}`, or install synthetic-zipf with its [{extra}] extra.",
            name=error.name,
        ) from None
