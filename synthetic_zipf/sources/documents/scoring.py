"""Computes `log_prob` for any batch, in blocks: finds its documents, scores them by the law, and accounts for EOS."""

from dataclasses import dataclass

import numpy as np

from synthetic_zipf.foundations.threads import run_each
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Floats, Ranks
from synthetic_zipf.sources.documents.boundaries import Mask, before_padding, continues_document, real_tokens
from synthetic_zipf.sources.documents.endings import end_probabilities
from synthetic_zipf.sources.documents.input_arrays import InputArrays
from synthetic_zipf.sources.documents.lengths import Lengths
from synthetic_zipf.sources.documents.vocabulary import Vocabulary
from synthetic_zipf.sources.laws.law import Law
from synthetic_zipf.sources.reader import threads_for

_MAX_POSITION = 2**31 - 1  # Positions are stored as int32.


@dataclass(frozen=True)
class Scoring:
    """Everything about a source that its log-probabilities depend on."""

    law: Law
    lengths: Lengths
    vocabulary: Vocabulary
    unambiguous_pad_id: int | None
    eos_token_id: int | None

    def log_prob(self, batch: InputArrays) -> Floats:
        scores = np.empty(batch.input_ids.shape)
        if not scores.size:
            return scores
        width = batch.input_ids.shape[-1]
        batch = InputArrays._make(None if array is None else array.reshape(-1, width) for array in batch)
        out = scores.reshape(-1, width)
        step = max(1, self.law.scored_at_once // width)

        def score(first: int) -> None:
            self._score_rows(batch.sliced(slice(first, first + step)), out[first : first + step])

        # Rows longer than one block are slow to score, so they stay on this thread, where Ctrl-C can stop them.
        run_each(score, range(0, len(out), step), threads_for(out.size) if width <= self.law.scored_at_once else 1)
        return scores

    def _score_rows(self, batch: InputArrays, out: Floats) -> None:
        """Scores rows that fit in one block, or one row of any length."""
        batch = self._checked_and_masked(batch)
        scorer, step, position = self.law.scorer(), self.law.scored_at_once, 0
        for start in range(0, out.shape[1], step):
            # Blocks overlap by one token, since whether a token continues a document depends on the one before it.
            overlap = min(start, 1)
            ids, mask, position_ids = batch.sliced(np.s_[:, start - overlap : start + step])
            real, ranks = real_tokens(ids, mask), self.vocabulary.ranks_of(ids)
            impossible = ranks < 0
            continues = continues_document(real, position_ids)
            # An id that is never drawn gives no context, so the next token is scored as a document's first.
            continues[:, 1:] &= ~impossible[:, :-1]

            scores = out[:, start : start + step]
            positions = np.empty(scores.shape, np.int32)
            position = _count_positions(continues[:, overlap:].ravel(), position, positions.ravel())
            scorer(np.maximum(ranks[:, overlap:], 0).ravel(), positions.ravel(), scores.ravel())
            np.copyto(scores, -np.inf, where=impossible[:, overlap:])
            if self.eos_token_id is not None:
                # A slice of a packed row may begin inside a document, and only its position_ids show that.
                eos_positions = (
                    position_ids[:, overlap:] if self.lengths.packed and position_ids is not None else positions
                )
                ends = ids[:, overlap:] == self.eos_token_id
                chances = end_probabilities(self.lengths, eos_positions.astype(np.int64))
                scores[ends] = 0
                with np.errstate(divide="ignore"):
                    scores += np.log(np.where(ends, chances, 1 - chances))
            np.copyto(scores, 0, where=~real[:, overlap:])

    def _checked_and_masked(self, batch: InputArrays) -> InputArrays:
        """Infers a missing attention mask, and refuses rows that lack something their scores depend on."""
        ids, mask, position_ids = batch
        if self.lengths.packed:
            can_score = position_ids is not None or self.eos_token_id is not None or self.law.order == 0
            if not can_score and ids.shape[1] > self.lengths.shortest:
                raise ValueError(
                    "A packed row holds several documents: pass its position_ids too, or the whole batch as a dict."
                )
        elif mask is None and self.unambiguous_pad_id is not None:
            mask = before_padding(ids, self.unambiguous_pad_id, self.eos_token_id)
        if (self.law.order > 1 or self.eos_token_id is not None) and ids.min() < 0:
            hidden = (ids[:, :-1] == IGNORE_INDEX) & real_tokens(ids, mask)[:, 1:]
            if mask is not None:
                hidden &= mask[:, :-1] != 0
            if position_ids is not None:
                hidden &= position_ids[:, 1:] != 0
            if hidden.any():
                raise ValueError(
                    "-100 hides tokens that the later ones depend on: score input_ids, and select from the result by "
                    "the labels. If it is padding, pass its attention_mask."
                )
        return InputArrays(ids, mask, position_ids)


@kernel
def _count_positions(continues: Mask, position: int, positions: Ranks) -> int:
    """Writes each token's position in its document, and returns the last. `position` is that of the token before."""
    for t in range(len(continues)):
        position = min(position + 1, _MAX_POSITION) * continues[t]
        positions[t] = position
    return position
