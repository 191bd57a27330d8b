"""Recovers a review's sentiment from its text, by finding the frame and the words that it was built from."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from synthetic_zipf.sources.configs.reviews.asides import without_asides
from synthetic_zipf.sources.configs.reviews.domains import MAX_CHARACTERS, Domain
from synthetic_zipf.sources.configs.reviews.frames import FIRST_HARD_GROUP, Frame, frame_groups


class SentimentParser:
    """Parses reviews of a fixed set of domains."""

    def __init__(self, domains: tuple[Domain, ...]) -> None:
        self._domains = [
            ({*d.nouns, *d.plural_nouns}, dict.fromkeys(d.neg_adj, 0) | dict.fromkeys(d.pos_adj, 1)) for d in domains
        ]

    def sentiment(self, text: Any) -> int:
        """0 for negative, 1 for positive, and -1 for anything that the writer could not have written."""
        return next(self._possible_sentiments(without_asides(text)), -1) if isinstance(text, str) else -1

    def _possible_sentiments(self, verdict: str) -> Iterator[int]:
        for frame, is_hard in _candidates(verdict):
            for filling in _fillings(verdict, len(frame.pieces[0]), frame.pieces[1:]):
                noun1, noun2, adjective, other = (filling[frame.slots.index(slot)] for slot in range(4))
                for nouns, sentiments in self._domains:
                    own = sentiments.get(adjective)
                    if own is not None and sentiments.get(other) == own ^ is_hard and {noun1, noun2} <= nouns:
                        yield own


def _candidates(verdict: str) -> Iterator[tuple[Frame, bool]]:
    """The frames whose fixed pieces all occur in `verdict`, and whether each is hard."""
    for opening, frames in _frames_by_opening().items():
        if verdict.startswith(opening):
            yield from (pair for pair in frames.items() if all(map(verdict.__contains__, pair[0].pieces)))


@cache
def _frames_by_opening() -> dict[str, dict[Frame, bool]]:
    frames: dict[str, dict[Frame, bool]] = {}
    for number, group in enumerate(frame_groups()):
        for frame in group:
            frames.setdefault(frame.pieces[0], {})[frame] = number >= FIRST_HARD_GROUP
    return frames


def _fillings(text: str, start: int, pieces: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Every way to split `text[start:]` into word, piece, word, piece, and so on. Yields the words."""
    if not pieces:
        if start == len(text):
            yield ()
        return
    end = start
    while (end := text.find(pieces[0], end + 1, start + MAX_CHARACTERS + len(pieces[0]))) >= 0:
        for later in _fillings(text, end + len(pieces[0]), pieces[1:]):
            yield (text[start:end], *later)
