"""Loads the frames: sentence templates with slots for two nouns and two adjectives."""

import re
from dataclasses import dataclass

from synthetic_zipf.sources.configs.reviews import word_files

_SLOT = re.compile(r"\{(noun1|noun2|adj|adj2|opposite)\}")
_SLOT_NUMBERS = {"noun1": 0, "noun2": 1, "adj": 2, "adj2": 3, "opposite": 3}
_AGREEMENT = re.compile(r"\{([12]):([^/]*)/([^}]*)\}")  # As in {1:was/were}, which agrees with the first noun.

FIRST_HARD_GROUP = 4
"""The index in `frame_groups()` from which the frames are hard."""


@dataclass(frozen=True)
class Frame:
    """Five pieces of fixed text, and which word goes in each gap between them.

    The words are numbered: 0 and 1 the nouns, 2 an adjective of the label's sentiment, and 3 another adjective, of the
    same sentiment in a plain frame and of the opposite one in a hard frame.
    """

    pieces: tuple[str, ...]
    slots: tuple[int, ...]


def frame_groups() -> list[list[Frame]]:
    """All frames in eight groups. A group's index is 4 * (is hard) + 2 * (noun 1 is plural) + (noun 2 is plural)."""
    listed = word_files.built_in("frames.yaml")
    return [
        [
            _frame(opener + body, plural)
            for voice, bodies in listed[kind].items()
            for body in bodies
            for opener in listed["openers"][voice]
        ]
        for kind in ("plain", "hard")
        for plural in ((False, False), (False, True), (True, False), (True, True))
    ]


def _frame(template: str, plural: tuple[bool, bool]) -> Frame:
    text = _AGREEMENT.sub(lambda choice: choice[3 if plural[int(choice[1]) - 1] else 2], template)
    parts = _SLOT.split(text[0].upper() + text[1:])
    return Frame(tuple(parts[::2]), tuple(_SLOT_NUMBERS[name] for name in parts[1::2]))
