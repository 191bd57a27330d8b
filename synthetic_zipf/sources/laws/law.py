"""The interface of a language config's probability law. Lengths, padding, packing and EOS are handled elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from synthetic_zipf.sampling.draws import Floats, Ranks, Streams
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.reader import BLOCK_TOKENS

Scorer = Callable[[Ranks, Ranks, Floats], None]
"""Called as `(ranks, positions, scores)`. Writes each rank's log-probability, given its document so far, to `scores`.

`positions` holds each token's position in its document. A scorer keeps state, so a document may span several calls.
"""


class Law(ABC):
    """A probability distribution over documents of ranks. Its marginal is the Zipf law at every position."""

    order: int
    """The Markov order: how many earlier tokens the next token depends on."""
    scored_at_once: int = BLOCK_TOKENS
    """The most tokens to pass to a scorer in one call, so that the call takes a fraction of a second."""

    @abstractmethod
    def draw(self, streams: Streams, documents: Documents) -> Ranks:
        """A rank for every position of the rows, padding included, in one flat array."""

    @abstractmethod
    def scorer(self) -> Scorer: ...

    @abstractmethod
    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        """The mean loss on a token that is not its document's first, and the standard error of that mean.

        `weights()` returns the weight of each position in a document. Only a law whose loss varies by position calls
        it.
        """
