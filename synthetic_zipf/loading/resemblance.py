"""A sign test of whether rows are edited copies of the source's rows at the same indices.

Each row is compared with the source's row at its own index, and with a control: the source's row at another index. An
unrelated row is equally likely to be closer to either, like a coin toss, whatever the distribution and the lengths. An
edited copy is usually closer to its own original.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.base import Rows

# In standard deviations. By Hoeffding's bound, unrelated rows reach this with a probability of at most e^-18.
_REFUSAL_DEVIATIONS = 6
_COMPARED_TOKENS = 1024  # From the start of each row.


def equal_columns(rows: Rows, others: Rows) -> NDArray[np.bool_]:
    """For each column and row, whether `rows` and `others` are equal there. The shape is (columns, rows)."""
    return np.array([np.all(rows[name] == others[name], axis=tuple(range(1, rows[name].ndim))) for name in rows])


def are_made_from(rows: Rows, originals: Rows) -> bool:
    """Whether any similarity score puts rows closer to their `originals` than chance would. These must be distinct."""
    controls = {name: np.roll(values, 1, axis=0) for name, values in originals.items()}
    for own, control in zip(_similarities(rows, originals), _similarities(rows, controls), strict=True):
        tosses = np.sign(own - control)
        if tosses.sum() > _REFUSAL_DEVIATIONS * np.count_nonzero(tosses) ** 0.5:
            return True
    return False


def _similarities(rows: Rows, others: Rows) -> Iterator[Indices]:
    """Several scores for each pair of rows, each of which detects one kind of edit. Higher is more similar."""
    yield from equal_columns(rows, others).astype(np.int64)
    if "input_ids" in rows:
        ids, other_ids = (side["input_ids"][:, :_COMPARED_TOKENS].astype(np.int64) for side in (rows, others))
        # If the tokens were reordered, the two rows together have few distinct ids.
        yield -_distinct_per_row(np.hstack([ids, other_ids]))
        # If the ids were mapped to other ids, there are few distinct (id, other id) pairs.
        yield -_distinct_per_row((ids << 32) + other_ids)


def _distinct_per_row(values: NDArray[Any]) -> Indices:
    counts: Indices = 1 + np.count_nonzero(np.diff(np.sort(values)), axis=1)
    return counts
