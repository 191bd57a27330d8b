"""In `chat`, the loss must score the whole of each reply, and either the whole of a prompt or none of it."""

from typing import NamedTuple

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.sources.documents.boundaries import Mask


class _Turns(NamedTuple):
    """For one kind of turn in each conversation: how many tokens it has, and how many of them are scored."""

    lengths: Ids
    scored: Ids

    @classmethod
    def of(cls, is_scored: Mask, starts: Ids, lengths: Ids) -> "_Turns":
        """`starts` are offsets into the flat array `is_scored`, which marks the positions that predict a token."""
        so_far = np.append(0, is_scored.cumsum())
        return cls(lengths, so_far[starts + lengths - 1] - so_far[starts - 1])

    @classmethod
    def joined(cls, parts: list["_Turns"]) -> "_Turns":
        return cls(np.concatenate([part.lengths for part in parts]), np.concatenate([part.scored for part in parts]))

    @property
    def partly_scored(self) -> Ids:
        return np.flatnonzero((self.scored > 0) & (self.scored < self.lengths))

    def describe_partly(self, turns: str, tokens: str) -> str:
        first = self.partly_scored[0]
        return (
            f"The loss scores only part of {len(self.partly_scored):,} of {len(self.lengths):,} {turns}, "
            f"such as {self.scored[first]} of {self.lengths[first]} {tokens}."
        )


def _scored_turns(losses: LossView) -> tuple[_Turns, _Turns, _Turns]:
    """The words of the prompts, the words of the replies, and the openers of the replies."""
    prompts, replies, openers = [], [], []
    for loss, found in losses.conversations():
        is_scored, opener_lengths = loss.reading.scored.ravel(), found.reply_opener_lengths
        prompts.append(_Turns.of(is_scored, found.prompt_starts, np.full(len(found), found.prompt_len)))
        replies.append(_Turns.of(is_scored, found.reply_starts, found.reply_lengths))
        openers.append(_Turns.of(is_scored, found.reply_starts - opener_lengths, opener_lengths))
    if not prompts:
        raise Skip("only a chat source has prompts")
    return _Turns.joined(prompts), _Turns.joined(replies), _Turns.joined(openers)


PROMPT_MASK_WRONG = Fault(
    "prompt-mask-wrong",
    summary="In `chat`, the loss scores only part of a prompt, or only part of a reply.",
    cure="Count the prompt's tokens as they stand in the whole row: after the chat template, with the same special "
    "tokens, and with any padding on the left.",
    not_reported="The tokens of the chat template. A reply or its opener that is left out as a whole is a note.",
)


@PROMPT_MASK_WRONG.probe(LossView)
def mask_cuts_a_turn(losses: LossView) -> Evidence | None:
    """Each prompt and reply is found by its opener, and the gradient shows which of their tokens are scored."""
    prompts, replies, openers = _scored_turns(losses)
    count = len(replies.lengths)
    if len(replies.partly_scored):
        return Evidence(replies.describe_partly("replies", "words"))
    if len(prompts.partly_scored):
        return Evidence(prompts.describe_partly("prompts", "words"))
    left_out = np.count_nonzero(replies.scored == 0)
    if left_out == count:
        return Evidence(f"The loss scores no word of {count:,} replies.", cure="Mask the prompt, and not the reply.")
    # A model is soon sure of an opener, and then a gradient may now and then round to zero.
    if len(openers.partly_scored) > tolerances.MOST * count:
        return Evidence(openers.describe_partly("replies' openers", "tokens"))
    if left_out:
        cure = "See that the mask finds the reply in every row, and each reply in a packed row."
        return Evidence(f"The loss scores no word of {left_out:,} of {count:,} replies.", cure=cure, is_note=True)
    if np.count_nonzero(openers.scored == 0) > tolerances.MOST * count:
        return Evidence("The loss scores each reply's words, but not the opener that it begins with.", is_note=True)
    return None


PROMPT_SCORED = Fault(
    "prompt-scored",
    summary="A note: in `chat`, the loss scores whole prompts.",
    cure="Set the labels of the prompt to -100. In TRL, that is assistant_only_loss or completion_only_loss.",
)


@PROMPT_SCORED.probe(LossView)
def whole_prompts_are_scored(losses: LossView) -> Evidence | None:
    """The gradient shows that every word of a prompt is scored."""
    prompts, _, _ = _scored_turns(losses)
    whole = np.count_nonzero(prompts.scored == prompts.lengths)
    if not whole:
        return None
    return Evidence(f"The loss scores the whole of {whole:,} of {len(prompts.lengths):,} prompts.", is_note=True)
