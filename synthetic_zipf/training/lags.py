"""`loss_by_lag`: how far back does a model see?"""

from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from typing import Any

from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import ahead, distances_to_same
from synthetic_zipf.checking.figures.plot import new_figure
from synthetic_zipf.checking.model.batches import default_call
from synthetic_zipf.checking.model.logits_finder import LogitsFinder
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.scoring import document_losses, of_next_token
from synthetic_zipf.checking.model.template import BatchTemplate
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_paths import output_path
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.configs.chat import Chat
from synthetic_zipf.sources.configs.recall import Recall
from synthetic_zipf.training.check import is_trainer

_MAX_TOKENS, _MAX_LOGITS = 1 << 16, 1 << 29
_MAX_BANDS = 16
_MIN_BAND_TOKENS = 30


@dataclass(frozen=True)
class LagBand:
    """The tokens that were copied from `min_lag` to `max_lag` places back. Losses are per token, in nats."""

    min_lag: int
    max_lag: int
    tokens: int
    loss_nats: float
    floor_nats: float
    baseline_nats: float
    """The loss of the source's chain alone, which looks one token back."""

    @property
    def gap_closed(self) -> float:
        """About 0 or less for a model that does not see that far, and 1 for one that predicts as the source does."""
        return (self.baseline_nats - self.loss_nats) / (self.baseline_nats - self.floor_nats)

    @property
    def lags(self) -> str:
        """Such as `5` or `64-127`."""
        return str(self.min_lag) if self.min_lag == self.max_lag else f"{self.min_lag}-{self.max_lag}"


@dataclass(frozen=True, repr=False)
class LossByLag:
    """Prints as a table. A band with too few tokens to judge is left out."""

    bands: list[LagBand]

    def __repr__(self) -> str:
        rows = [
            f"{b.lags:>11}{b.tokens:>8,}{b.loss_nats:>7.3f}{b.floor_nats:>7.3f}{b.gap_closed:>12.0%}"
            for b in self.bands
        ]
        return "\n".join([f"{'lag':>11}{'tokens':>8}{'loss':>7}{'floor':>7}{'gap closed':>12}", *rows])

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """Returns a matplotlib figure of the gap closed by lag, and saves it to `path` if one is given."""
        figure = new_figure(path)
        figure.set_figheight(3.2)
        axes = figure.subplots()
        axes.bar([band.lags for band in self.bands], [band.gap_closed for band in self.bands])
        axes.axhline(1, color="black", linestyle="--", linewidth=1)
        axes.axhline(0, color="black", linewidth=1)
        axes.set(xlabel="Copied from this many tokens back", ylabel="Gap closed")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.tick_params("x", rotation=45 * any(len(band.lags) > 4 for band in self.bands))
        if path is not None:
            figure.savefig(output_path(path), dpi=120)
        return figure


def loss_by_lag(model: Any, source: Source) -> LossByLag:
    """The share of the gap that a model, or a Trainer's, closes on copied tokens, by how far back they come from.

    The gap runs from what the source's chain predicts alone to the true distribution. Up to 16 lags get a band each;
    more are grouped by powers of two. A token counts only if the same id stands nowhere nearer than its original,
    so that a short window cannot guess it. The rows are the first of the `test` split.

    >>> import transformers
    >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    >>> [band.lags for band in sz.training.loss_by_lag(model, sz.Recall.tiny(min_lag=4, max_lag=6)).bands]
    ['4', '5', '6']
    """
    if isinstance(source, Chat):
        raise ValueError("loss_by_lag needs rows of token ids, and chat has only text: pass a Recall.")
    if not isinstance(source, Recall) or source.is_first_order or source.min_lag >= source.seq_len:
        raise ValueError(
            f"source={brief(source)} copies no tokens: pass a Recall with repeat above 0 and min_lag below seq_len."
        )
    count = max(2, min(_MAX_TOKENS, _MAX_LOGITS // source.vocab_size) // source.seq_len)
    source = source.replace(num_eval_samples=count)
    layout = Layout.of_rows(source, source.rows("test", range(count)))
    with Replayer(model.model if is_trainer(model) else model, source) as replayer:
        call = LogitsFinder(replayer).giving_logits(default_call(replayer, source))
        template = BatchTemplate.of(source, call, Layout.of_call(source, call))
        losses = document_losses(replayer, template, source, layout)
    # The gap is measured from the chain's loss, so that takes the place of the unigram loss.
    chain = -source.replace(repeat=0).log_prob(layout.ids, layout.real, layout.places)
    losses = replace(losses, unigram=of_next_token(layout.by_document(chain)))
    lags = layout.by_document(source.copy_lags("test", range(count)))
    is_nearest = lags == distances_to_same(layout.by_document(layout.ids))
    next_lags = ahead(lags * is_nearest, 1)

    bands = []
    for first, stop in pairwise(_edges(source.min_lag, min(source.max_lag, source.seq_len - 1) + 1)):
        score = replace(losses, scored=losses.scored & (first <= next_lags) & (next_lags < stop)).score()
        if score.tokens >= _MIN_BAND_TOKENS and score.unigram > score.true:
            bands.append(LagBand(first, stop - 1, score.tokens, score.model, score.true, score.unigram))
    return LossByLag(bands)


def _edges(first: int, stop: int) -> list[int]:
    """Where the bands begin and end: at every lag if there are few, and otherwise at powers of two."""
    if stop - first <= _MAX_BANDS:
        return list(range(first, stop + 1))
    powers_of_two = (1 << power for power in range(stop.bit_length()))
    return [first, *(edge for edge in powers_of_two if first < edge < stop), stop]
