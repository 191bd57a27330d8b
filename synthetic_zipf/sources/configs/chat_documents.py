"""The documents behind `chat`, as token ids. They give its metrics, and score its tokenised replies."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.configs.recall import Recall
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.documents.conversations import Conversations
from synthetic_zipf.sources.documents.endings import Endings, end_probabilities
from synthetic_zipf.sources.documents.lengths import Lengths


class ReplyScores(NamedTuple):
    """Arrays in the shape of a batch. The log-probabilities are in nats, and are 0 on any other token."""

    in_reply: Mask
    """The words of each reply, and its end."""
    log_prob: Floats
    unigram_log_prob: Floats


class ChatDocuments(Recall):
    """`Recall`'s rows, with the figures of their replies. A reply's end is a token that the rows do not hold."""

    prompt_len: int

    @property
    def floor_depends_on_lengths(self) -> bool:
        return True

    def conversations(self, ids: NDArray[Any]) -> Conversations:
        """Those in a batch that the source's tokenizer made. `ids` is (rows, positions)."""
        openers = self.spelling().openers
        assert openers is not None
        return Conversations.of(ids, self.vocabulary.ranks_of(ids) >= 0, openers, self.prompt_len, self.seq_len)

    def score_replies(self, ids: NDArray[Any], can_be_end: Mask) -> ReplyScores:
        """`can_be_end` is false on padding, and on the first token of each conversation in a packed row."""
        found = self.conversations(ids)
        words = found.words_in(ids)
        lengths_with_end = Lengths(self.shortest_len + 1, self.seq_len + 1)
        end_chances = end_probabilities(lengths_with_end, np.arange(lengths_with_end.longest))
        scores = ReplyScores(np.zeros(ids.shape, np.bool_), np.zeros(ids.shape), np.zeros(ids.shape))

        is_reply_word = found.has_word & (np.arange(self.seq_len) >= self.prompt_len)
        offsets = found.offsets[is_reply_word]
        scores.in_reply.put(offsets, True)
        scores.log_prob.put(offsets, (self.log_prob(words) + np.log1p(-end_chances[:-1]))[is_reply_word])
        scores.unigram_log_prob.put(offsets, self.unigram_log_prob(words)[is_reply_word])

        has_end = found.is_followed_by(can_be_end) & (found.lengths >= self.shortest_len)  # A shorter one was cut.
        ends = found.last_words[has_end] + 1
        scores.in_reply.put(ends, True)
        scores.log_prob.put(ends, np.log(end_chances[found.lengths[has_end]]))
        scores.unigram_log_prob.put(ends, math.log(self._endings.share))
        return scores

    @property
    def _first_scored(self) -> int:
        return self.prompt_len

    @property
    def _endings(self) -> Endings:
        mean_reply_words = (self.shortest_len + self.seq_len) / 2 - self.prompt_len
        share = 1 / (mean_reply_words + 1)  # The end is one more token.
        # Each length is equally likely, and all that it costs to predict it falls on the reply.
        length_nats = math.log(self.seq_len - self.shortest_len + 1)
        return Endings(share=share, scored_share=share, entropy_nats=share * length_nats)
