"""The pieces that refusals are made of."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80

# Other libraries' words for a row's length. By spelling alone, some would be taken for another parameter.
_ROW_LENGTHS = {"block_size", "context_length", "context_size", "n_ctx", "n_positions", "sequence_length"}
_ROW_LENGTHS |= {"max_len", "max_length", "max_seq_len", "max_seq_length"}

_CHARACTERS_PER_TYPO = 5
_SHORTEST_ABBREVIATION = 3


def brief(value: object) -> str:
    """A value's repr, cut to fit in one line of a message."""
    return " ".join(_BRIEF.repr(value).split("\n"))


def not_allowed(name: str, value: object, allowed: str) -> ValueError:
    return ValueError(f"{name}={brief(value)} is not allowed: use {allowed}.")


def unknown(what: str, name: object, choices: Iterable[str], otherwise: str | None = None) -> ValueError:
    """The error for a name that is not among `choices`. It offers one that is close, or `otherwise`, or them all."""
    choices = list(choices)
    meant = _likely_meant(str(name), choices)
    remedy = f"did you mean {meant!r}?" if meant else otherwise or f"choose from {', '.join(choices)}."
    return ValueError(f"Unknown {what} {brief(name)}: {remedy}")


def _likely_meant(name: str, choices: list[str]) -> str | None:
    by_spelling = {_spelling(choice): choice for choice in choices}
    typed = _spelling(name)
    if typed in _ROW_LENGTHS:
        return by_spelling.get("seq_len")
    close = [spelling for spelling in by_spelling if _is_close(typed, spelling)]
    return by_spelling[min(close, key=lambda spelling: _typos(typed, spelling))] if close else None


def _spelling(name: str) -> str:
    return name.strip().lower().lstrip("-").replace("-", "_")


def _is_close(typed: str, choice: str) -> bool:
    """Whether `typed` is `choice` cut short, with its last word spelt out, or with a typo or two."""
    is_start = len(typed) >= _SHORTEST_ABBREVIATION and choice.startswith(typed)
    is_most_of_end = choice.endswith(f"_{typed}") and 2 * len(typed) > len(choice)
    is_spelt_out = len(choice) >= _SHORTEST_ABBREVIATION and typed.startswith(choice) and typed[len(choice) :].isalpha()
    if is_start or is_most_of_end or is_spelt_out:
        return True
    shorter, longer = sorted((typed, choice), key=len)
    allowed = max(1, len(longer) // _CHARACTERS_PER_TYPO)
    if len(shorter) <= allowed or len(longer) - len(shorter) > allowed:  # Nothing would be left, or it cannot match.
        return False
    return _typos(typed, choice) <= allowed


def _typos(typed: str, choice: str) -> int:
    matching = sum(block.size for block in difflib.SequenceMatcher(None, typed, choice).get_matching_blocks())
    return max(len(typed), len(choice)) - matching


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
