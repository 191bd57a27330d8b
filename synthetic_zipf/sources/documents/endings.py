"""The end of a document: how likely EOS is at each position, and how it changes a source's metrics."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sampling.information import entropy_terms
from synthetic_zipf.sources.documents.lengths import Lengths


class Endings(NamedTuple):
    """The statistics of EOS that a source's metrics need. A scored token is any token but its document's first."""

    share: float
    """The fraction of all tokens that are EOS."""
    scored_share: float
    """The fraction of scored tokens that are EOS."""
    entropy_nats: float
    """The mean loss per scored token that comes from not knowing whether the document ends there."""


NO_ENDINGS = Endings(share=0.0, scored_share=0.0, entropy_nats=0.0)
"""For a source without an `eos_token_id`."""


def end_probabilities(lengths: Lengths, positions: NDArray[Any]) -> Floats:
    """For each position, counted from 0, the probability that a document ends there, given that it got that far."""
    probabilities: Floats = (positions >= lengths.shortest - 1) / np.maximum(lengths.longest - positions, 1)
    return probabilities


@lru_cache(maxsize=16)
def endings(lengths: Lengths) -> Endings:
    """Averages over the positions of a document, each weighted by how often it occurs in a row."""
    tokens = lengths.tokens_at()
    ends = end_probabilities(lengths, np.arange(lengths.longest))
    end_entropy_nats = entropy_terms(ends) + entropy_terms(1 - ends)
    scored = tokens[1:] / tokens[1:].sum()
    return Endings(
        share=float(tokens @ ends / tokens.sum()),
        scored_share=float(scored @ ends[1:]),
        entropy_nats=float(scored @ end_entropy_nats[1:]),
    )
