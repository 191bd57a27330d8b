"""Recognises a loss that the Trainer of transformers has divided by too many tokens, and gives the cure."""

import math
import sys

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.views.losses import LossView

_MISCOUNT_FIXED_IN = (5, 10)
"""From this version of transformers on, the Trainer counts labels after their shift."""


def cure_for_miscount(losses: LossView, total: float) -> str:
    """For a loss that is `total` times the mean. Empty if transformers is not the cause."""
    if losses.transformers_loss_type is None or not _counts_first_tokens(losses, total):
        return ""
    version = sys.modules["transformers"].__version__ if "transformers" in sys.modules else None
    if version and tuple(map(int, version.split(".")[:2])) < _MISCOUNT_FIXED_IN:
        return (
            "Do not count each row's first token, which is never scored. "
            f"The Trainer of transformers {version} does: if you use it, upgrade to transformers 5.10 or newer, "
            "or set each row's first label to -100 in your collator."
        )
    if not losses.transformers_loss_type:
        return (
            'Set model.loss_type = "ForCausalLM" before building the Trainer. '
            "Without it, the Trainer counts each row's first token, which is never scored."
        )
    return ""


def _counts_first_tokens(losses: LossView, total: float) -> bool:
    """Whether the loss is short by just what counting each row's first token, which is never scored, would explain."""
    tokens = sum(loss.reading.tokens for loss in losses.batches)
    rows = sum(len(loss.layout.ids) for loss in losses.batches)
    return math.isclose(1 - total, rows / (tokens + rows), rel_tol=tolerances.MISCOUNT_LEEWAY)
