"""`Recall.tiny()` takes working attention and positions, and `loss_by_lag` shows how far they reach."""

import pytest
import tiny
import torch

import synthetic_zipf as sz
from synthetic_zipf.training import loss_by_lag

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("architecture", "layout"), [("llama", "packed"), ("gpt2", "padded"), ("neox", "full")])
def test_a_tiny_model_learns_it(architecture, layout):
    assert tiny.gap_closed_on_recall(architecture, layout, seed=0) >= 0.85


@pytest.mark.parametrize("without", ["positions", "attention"])
def test_but_not_without(without):
    assert tiny.gap_closed_on_recall("llama", "full", seed=0, without=without) < 0.5


class Oracle(torch.nn.Module):
    """The true distribution, given the last `window` tokens."""

    def __init__(self, source, window):
        super().__init__()
        self.source, self.window = source, window

    def forward(self, ids):
        ids, size = ids.clamp(min=1), self.source.vocab_size
        laws = []
        for stop in range(1, ids.shape[1] + 1):
            seen = ids[:, None, max(0, stop - self.window) : stop].expand(-1, size, -1)
            endings = torch.arange(size)[:, None].expand(len(ids), -1, -1)
            rows = torch.cat([seen, endings], -1)
            laws.append(torch.from_numpy(self.source.log_prob(rows, torch.ones_like(rows))[..., -1]))
        return torch.stack(laws, 1)


def test_the_true_distribution_closes_the_gap_as_far_back_as_it_sees(tmp_path):
    source = sz.Recall.tiny(vocab_size=12, seq_len=16, min_seq_len=8, min_lag=2, max_lag=5, coupling=0.5)
    whole, short = (loss_by_lag(Oracle(source, window), source) for window in (16, 3))
    assert [(band.lags, band.gap_closed) for band in whole.bands] == [(lag, pytest.approx(1)) for lag in "2345"]
    assert [band.gap_closed > 0 for band in short.bands] == [True, True, False, False]
    assert len(str(whole).splitlines()) == 5
    heights = [bar.get_height() for bar in short.plot(tmp_path / "lags.png").axes[0].patches]
    assert heights == [band.gap_closed for band in short.bands]
    assert (tmp_path / "lags.png").read_bytes().startswith(b"\x89PNG")


def test_many_lags_are_grouped_by_powers_of_two(tmp_path):
    source = sz.Recall(vocab_size=64, seq_len=100, min_seq_len=50, packed=True, eos_token_id=0, num_eval_samples=0)
    bands = loss_by_lag(tiny.trainer(tmp_path, tiny.model()), source).bands
    assert [band.lags for band in bands] == ["4-7", "8-15", "16-31", "32-63"]


@pytest.mark.parametrize("source", [sz.Markov(), sz.Recall.tiny(repeat=0), sz.Recall.tiny(seq_len=5)])
def test_a_source_without_copies_is_refused(source):
    with pytest.raises(ValueError, match="copies no tokens"):
        loss_by_lag(tiny.model(), source)
