"""The zipf config."""

import numpy as np

from synthetic_zipf.sampling.draws import Floats, Indices, Ranks
from synthetic_zipf.sampling.information import entropy_nats
from synthetic_zipf.sources.language import LanguageSource


class Zipf(LanguageSource):
    """Independent tokens: rank k has probability proportional to `(k + zipf_offset) ** -zipf_param`.

    At fixed length, `train` equals `numpy.random.default_rng(seed).choice(...)` token for token.
    """

    config_name = "zipf"
    summary = "Independent tokens whose frequencies follow a Zipf law. Context tells a model nothing."

    def advance(self, laws: Floats) -> Floats:
        return np.broadcast_to(self.marginal.probabilities, laws.shape)

    def _ranks(self, split: str, rows: Indices, starts: Indices) -> Ranks:
        return self.marginal.draw(self._stream(split, "tokens").words(rows, self.seq_len))

    def _transition(self, previous: Ranks, following: Ranks) -> Floats:
        return self.marginal.probabilities[following]

    def _entropy_rate_nats(self) -> float:
        return entropy_nats(self.marginal.probabilities)
