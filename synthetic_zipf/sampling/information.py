"""Shannon entropy, in nats and in bits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

NATS_PER_BIT = math.log(2)


def entropy_terms(x: NDArray[Any]) -> NDArray[np.float64]:
    """-x log x, which is 0 at 0."""
    terms: NDArray[np.float64] = -x * np.log(np.where(x > 0, x, 1))
    return terms


def entropy_nats(weights: NDArray[Any]) -> float:
    """The Shannon entropy of probabilities or counts. The weights are normalised first."""
    return abs(float(entropy_terms(weights[weights > 0] / weights.sum()).sum()))


def entropy_bits(weights: NDArray[Any]) -> float:
    return entropy_nats(weights) / NATS_PER_BIT
