"""Recognises a loss that is divided by a wrong count of its batch's tokens, and gives the cure for the Trainer's."""

import math
import sys

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.views.losses import LossView, StepLoss
from synthetic_zipf.sampling.draws import Floats

_MISCOUNT_FIXED_IN = (5, 10)
"""From this version of transformers on, the Trainer counts labels after their shift."""


def is_miscounted(steps: list[StepLoss], totals: Floats) -> bool:
    """Whether one way of miscounting explains why the loss of each step is its `totals` times the mean."""
    tokens = np.array([step.tokens for step in steps])
    divisors = tokens / totals
    errors = np.array([step.total_error for step in steps])
    wrong_counts = np.array([_wrong_counts(step) for step in steps])
    fits = abs(wrong_counts / divisors[:, None] - 1) < errors[:, None]
    return bool(fits.mean(axis=0).max() > tolerances.MIN_MISREPORTED_SHARE)


def _wrong_counts(step: StepLoss) -> list[float]:
    """What a loop might count in place of the step's scored tokens."""
    scored, documents = step.tokens, step.documents
    rows = sum(len(loss.layout.ids) for loss in step.batches)
    real = sum(int(loss.layout.real.sum()) for loss in step.batches)
    positions = sum(loss.layout.ids.size for loss in step.batches)
    # Each count may be taken before or after the shift, which drops one token of each row.
    counts = [count + shift for count in (scored, real, positions) for shift in (-rows, 0, rows)]
    with_calls_that_had_no_backward = scored * (1 + step.idle_calls / step.micro_batches)
    of_one_micro_batch = scored / step.micro_batches
    return [*counts, scored + documents, of_one_micro_batch, with_calls_that_had_no_backward]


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
