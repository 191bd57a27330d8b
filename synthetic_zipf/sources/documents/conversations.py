"""Finds the prompts and replies in tokenised rows of `chat`, whatever template, padding or packing surrounds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.text.spelling import Openers


@dataclass(frozen=True)
class Conversations:
    """Where the conversations of a batch lie. Each array has one entry for each of them, in order.

    An offset refers to the batch as one flat array. A place is a word's index in the prompt and the reply together.
    """

    prompt_len: int
    seq_len: int
    rows: Indices
    prompt_starts: Indices
    """The offset of the prompt's first word."""
    reply_starts: Indices
    reply_lengths: Indices
    reply_opener_lengths: Indices
    """The number of tokens in the opener, which stands right before the reply's first word."""

    @classmethod
    def of(cls, ids: NDArray[Any], is_word: Mask, openers: Openers, prompt_len: int, seq_len: int) -> "Conversations":
        """A prompt and a reply are each a run of words after their opener. `ids` is (rows, positions)."""
        edges = np.diff(is_word.astype(np.int8), axis=1, prepend=0, append=0)
        rows, columns = np.nonzero(edges == 1)
        lengths = np.nonzero(edges == -1)[1] - columns
        is_prompt = (_opener_lengths(ids, rows, columns, openers.prompt) > 0) & (lengths == prompt_len)
        opener_lengths = _opener_lengths(ids, rows, columns, openers.reply)
        is_reply = (opener_lengths > 0) & (lengths <= seq_len - prompt_len)

        # The other runs are a template's words, or a system prompt's.
        turns = np.flatnonzero(is_prompt | is_reply)
        first, second = turns[:-1], turns[1:]
        is_pair = is_prompt[first] & is_reply[second] & (rows[first] == rows[second])
        prompts, replies = first[is_pair], second[is_pair]
        starts = rows * ids.shape[1] + columns
        return cls(
            prompt_len,
            seq_len,
            rows=rows[prompts],
            prompt_starts=starts[prompts],
            reply_starts=starts[replies],
            reply_lengths=lengths[replies],
            reply_opener_lengths=opener_lengths[replies],
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def lengths(self) -> Indices:
        """In words."""
        return self.prompt_len + self.reply_lengths

    @property
    def has_word(self) -> Mask:
        """For each conversation and place, whether it reaches that far."""
        has_word: Mask = np.arange(self.seq_len) < self.lengths[:, None]
        return has_word

    @property
    def offsets(self) -> Indices:
        """For each conversation and place, the word's offset. It is 0 where there is no word."""
        places = np.arange(self.seq_len)
        in_prompt = self.prompt_starts[:, None] + places
        in_reply = self.reply_starts[:, None] + places - self.prompt_len
        return np.where(places < self.prompt_len, in_prompt, in_reply) * self.has_word

    @property
    def last_words(self) -> Indices:
        """The offset of each reply's last word. The token after it is the reply's end."""
        return self.reply_starts + self.reply_lengths - 1

    def is_followed_by(self, mask: Mask) -> Mask:
        """Whether the token after each reply's last word is in the same row, and in `mask`."""
        following = self.last_words + 1
        is_followed: Mask = (following % mask.shape[1] != 0) & mask.take(following, mode="clip")
        return is_followed

    def words_in(self, ids: NDArray[Any]) -> NDArray[Any]:
        """A row of words for each conversation, padded with -100."""
        return np.where(self.has_word, ids.ravel()[self.offsets], IGNORE_INDEX)


def _opener_lengths(ids: NDArray[Any], rows: Indices, columns: Indices, forms: tuple[tuple[int, ...], ...]) -> Indices:
    """For each of those positions, the length of the shortest form that stands right before it, or 0."""
    lengths = np.zeros(len(rows), np.int64)
    for form in sorted(forms, key=len, reverse=True):
        before = columns[:, None] + np.arange(-len(form), 0)
        is_match = (columns >= len(form)) & (ids[rows[:, None], before.clip(0)] == form).all(axis=1)
        lengths[is_match] = len(form)
    return lengths
