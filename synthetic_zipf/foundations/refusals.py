"""Builds the error messages for bad input, with "did you mean" suggestions."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80

# Other libraries' names for `seq_len`. Matching by spelling would suggest the wrong parameter for some of them.
_SEQ_LEN_SYNONYMS = {"block_size", "context_length", "context_size", "n_ctx", "n_positions", "sequence_length"}
_SEQ_LEN_SYNONYMS |= {"max_len", "max_length", "max_seq_len", "max_seq_length"}

_CHARACTERS_PER_TYPO = 5
_SHORTEST_ABBREVIATION = 3


def brief(value: object) -> str:
    """A value's repr, cut to fit in one line of a message."""
    return " ".join(_BRIEF.repr(value).split("\n"))


def not_allowed(name: str, value: object, allowed: str) -> ValueError:
    return ValueError(f"{name}={brief(value)} is not allowed: use {allowed}.")


def unknown(what: str, name: object, choices: Iterable[str], otherwise: str | None = None) -> ValueError:
    """The error for a name that is not among `choices`.

    It suggests a close match. If there is none, it gives the advice `otherwise`, or else lists the choices.
    """
    choices = list(choices)
    meant = _likely_meant(str(name), choices)
    remedy = f"did you mean {meant!r}?" if meant else otherwise or f"choose from {', '.join(choices)}."
    return ValueError(f"Unknown {what} {brief(name)}: {remedy}")


def _likely_meant(name: str, choices: list[str]) -> str | None:
    by_spelling = {_normalised(choice): choice for choice in choices}
    typed = _normalised(name)
    if typed in _SEQ_LEN_SYNONYMS:
        return by_spelling.get("seq_len")
    close = [spelling for spelling in by_spelling if _is_close(typed, spelling)]
    return by_spelling[min(close, key=lambda spelling: _typos(typed, spelling))] if close else None


def _normalised(name: str) -> str:
    return name.strip().lower().lstrip("-").replace("-", "_")


def _is_close(typed: str, choice: str) -> bool:
    """Whether `typed` abbreviates `choice`, spells out its last word, or differs from it by a few typos."""
    is_start = len(typed) >= _SHORTEST_ABBREVIATION and choice.startswith(typed)
    is_most_of_end = choice.endswith(f"_{typed}") and 2 * len(typed) > len(choice)
    is_spelt_out = len(choice) >= _SHORTEST_ABBREVIATION and typed.startswith(choice) and typed[len(choice) :].isalpha()
    if is_start or is_most_of_end or is_spelt_out:
        return True
    shorter, longer = sorted((typed, choice), key=len)
    allowed = max(1, len(longer) // _CHARACTERS_PER_TYPO)
    # A very short name would match anything, and one of a very different length cannot match.
    if len(shorter) <= allowed or len(longer) - len(shorter) > allowed:
        return False
    return _typos(typed, choice) <= allowed


def _typos(typed: str, choice: str) -> int:
    matching = sum(block.size for block in difflib.SequenceMatcher(None, typed, choice).get_matching_blocks())
    return max(len(typed), len(choice)) - matching


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the import of an optional package. If the package is missing, the error says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        raise ModuleNotFoundError(
            f"This needs {package}: run `pip install {package}`, or install synthetic-zipf with its [{extra}] extra.",
            name=error.name,
        ) from None
