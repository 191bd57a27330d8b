"""Tests whether rows were made from the rows that a source has at their places.

A row that came from elsewhere is as likely to resemble the row at another place more. So the evidence is a count of
coin tosses, whatever the law and the lengths.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.base import Rows

_REFUSAL_DEVIATIONS = 6  # By Hoeffding's bound, chance gets there once in e^18 times.
_COMPARED_TOKENS = 1024


def equal_columns(rows: Rows, others: Rows) -> NDArray[np.bool_]:
    """At [column, row], whether the row has its counterpart's value."""
    return np.array([np.all(rows[name] == others[name], axis=tuple(range(1, rows[name].ndim))) for name in rows])


def are_made_from(rows: Rows, originals: Rows) -> bool:
    """Whether, by any one measure, rows resemble their own originals, all distinct, more often than by chance."""
    controls = {name: np.roll(values, 1, axis=0) for name, values in originals.items()}
    for own, control in zip(_likeness(rows, originals), _likeness(rows, controls), strict=True):
        tosses = np.sign(own - control)
        if tosses.sum() > _REFUSAL_DEVIATIONS * np.count_nonzero(tosses) ** 0.5:
            return True
    return False


def _likeness(rows: Rows, others: Rows) -> Iterator[Indices]:
    yield from equal_columns(rows, others).astype(np.int64)
    if "input_ids" in rows:
        ids, other_ids = (side["input_ids"][:, :_COMPARED_TOKENS].astype(np.int64) for side in (rows, others))
        yield -_distinct(np.hstack([ids, other_ids]))  # Tokens that were moved add no id,
        yield -_distinct((ids << 32) + other_ids)  # and those that were swapped for others pair up in few ways.


def _distinct(values: NDArray[Any]) -> Indices:
    counts: Indices = 1 + np.count_nonzero(np.diff(np.sort(values)), axis=1)
    return counts
