"""The zipf config: independent tokens."""

from collections.abc import Callable
from dataclasses import dataclass

from synthetic_zipf.sampling.draws import Categorical, Floats, Ranks, Streams
from synthetic_zipf.sampling.information import entropy_nats
from synthetic_zipf.sources.documents.lengths import Documents
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.laws.law import Law, Scorer


class Zipf(LanguageSource):
    """Independent tokens: rank k has probability proportional to `(k + zipf_offset) ** -zipf_param`.

    At fixed length, `train` equals `numpy.random.default_rng(seed).choice(...)` token for token.

    >>> sz.Zipf(seq_len=6).rows("train", [0])["input_ids"].tolist()
    [[386, 10, 1466, 140, 1, 16812]]
    """

    config_name = "zipf"
    summary = "Independent tokens whose frequencies follow a Zipf-like law. Context tells a model nothing."

    @property
    def _law(self) -> Law:
        return _Independent(self.marginal)


@dataclass(frozen=True)
class _Independent(Law):
    marginal: Categorical
    order: int = 0

    def draw(self, streams: Streams, documents: Documents) -> Ranks:
        return self.marginal.draw(streams["tokens"], documents.rows, documents.width)

    def scorer(self) -> Scorer:
        def score(ranks: Ranks, positions: Ranks, scores: Floats) -> None:
            self.marginal.log_probabilities.take(ranks, out=scores, mode="wrap")  # The default mode buffers `out`.

        return score

    def entropy_rate_nats(self, weights: Callable[[], Floats]) -> tuple[float, float]:
        return entropy_nats(self.marginal.probabilities), 0.0
