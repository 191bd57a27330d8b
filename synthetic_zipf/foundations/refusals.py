"""The pieces that refusals are made of."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80

# Other libraries' words for a row's length. By spelling alone, they would be taken for `vocab_size`.
_ROW_LENGTHS = ("block_size", "max_length", "max_seq_length", "context_length", "context_size", "n_ctx", "n_positions")
_KNOWN_ELSEWHERE_AS = dict.fromkeys(_ROW_LENGTHS, "seq_len")
_KNOWN_ELSEWHERE_AS |= {f"--{name.replace('_', dash)}": "--seq-len" for name in _ROW_LENGTHS for dash in "_-"}


def brief(value: object) -> str:
    """A value's repr, cut to fit in one line of a message."""
    return " ".join(_BRIEF.repr(value).split("\n"))


def not_allowed(name: str, value: object, allowed: str) -> ValueError:
    return ValueError(f"{name}={brief(value)} is not allowed: use {allowed}.")


def unknown(what: str, name: object, choices: Iterable[str]) -> ValueError:
    """The error for a name that is not among `choices`, with the one that was likely meant."""
    choices = list(choices)
    typed = str(name).lower()
    usual = [_KNOWN_ELSEWHERE_AS[typed]] if _KNOWN_ELSEWHERE_AS.get(typed) in choices else []
    nearest = usual or difflib.get_close_matches(typed, choices, n=1)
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
