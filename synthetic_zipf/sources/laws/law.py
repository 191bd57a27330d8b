"""What a language config must give. Lengths, padding, packing and the end of a document are not its concern."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from synthetic_zipf.sampling.draws import Floats, Ranks, Streams
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.reader import BLOCK_TOKENS

Scorer = Callable[[Ranks, Ranks, Floats], None]
"""Takes ranks and their positions in their documents, and writes each one's log-probability given its document so far.

Each call goes on from the one before, so a document may span several.
"""


class Law(ABC):
    """A law over documents of ranks, whose marginal is the Zipf law at every position."""

    order: int
    """How many of the tokens before one say all that there is to say about it."""
    scored_at_once: int = BLOCK_TOKENS
    """The most tokens that a scorer gets through in a fraction of a second."""

    @abstractmethod
    def draw(self, streams: Streams, documents: Documents) -> Ranks:
        """Ranks that fill each document's room, in one flat array."""

    @abstractmethod
    def scorer(self) -> Scorer: ...

    @abstractmethod
    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        """The mean loss on a token that is not its document's first, and that figure's standard error.

        `weights()` gives how much each position of a document counts, for a law whose loss depends on that.
        """
