"""`eos_token_id`, in every language config."""

import math

import numpy as np
import pytest
from oracles import every_row, row_counts
from scipy import stats
from support import P_FLOOR, fits

import synthetic_zipf as sz

EOS = 2
SHARED = {"vocab_size": 5, "seq_len": 5, "eos_token_id": EOS, "num_samples": 60_000}
CONFIGS = [
    sz.Zipf(**SHARED),
    sz.Markov(**SHARED, coupling=0.8),
    sz.Recall(**SHARED, repeat=0.6, min_lag=1, max_lag=2),
]
LAYOUTS = [{}, {"min_seq_len": 1}, {"min_seq_len": 3, "pad_token_id": EOS}]
LAYOUTS += [{"min_seq_len": shortest, "packed": True} for shortest in (1, 2, 5)]


@pytest.fixture(params=[c.replace(**layout) for c in CONFIGS for layout in LAYOUTS], ids=lambda s: str(s.changed()))
def ended(request):
    """A source; every row that has the right form for it, with a mask; and the scores of those that are possible."""
    source, rows = request.param, every_row([1, 2, 3, 4], 5)
    real = np.ones(rows.shape, bool)
    if not source.packed:
        real[:, 1:] = (rows[:, :-1] == EOS).cumsum(axis=1) == 0
        rows, first = np.unique(np.where(real, rows, source.pad_token_id), axis=0, return_index=True)
        real = real[first]
    scores = source.log_prob(rows, None if source.packed else real)
    possible = np.isfinite(scores).all(axis=1)
    return source, rows[possible], real[possible], scores[possible]


def test_all_rows_sum_to_one_and_are_drawn_that_often(ended):
    source, rows, _, scores = ended
    chances = np.exp(scores.sum(axis=1))
    assert chances.sum() == pytest.approx(1, abs=1e-12)
    assert fits(row_counts(source.rows("train", range(60_000))["input_ids"], rows), 60_000 * chances) > P_FLOOR


def test_the_figures_include_the_endings(ended):
    source, rows, real, scores = ended
    weights, metrics = np.exp(scores.sum(axis=1, keepdims=True)) * real, source.metrics()
    scored = weights[:, 1:] * (rows[:, :-1] != EOS)
    error = 4 * metrics.get("loss_floor_stderr_nats", 0) + 1e-12
    assert metrics["loss_floor_nats"] == pytest.approx(-(scored * scores[:, 1:]).sum() / scored.sum(), abs=error)
    shares = np.bincount(rows.ravel(), weights.ravel())[1:] / weights.sum()
    assert metrics["unigram_entropy_bits"] == pytest.approx(stats.entropy(shares) / math.log(2))
    assert np.exp(source.unigram_log_prob([1, 2, 3, 4])) == pytest.approx(shares)


def test_every_form_of_a_batch_scores_alike(ended):
    source = ended[0]
    rows = source.rows("train", range(300))
    scores = source.log_prob(rows)
    assert np.isfinite(scores).all()
    if source.packed or source.pad_token_id == EOS:
        assert np.array_equal(source.log_prob(rows["input_ids"]), scores)
    if not source.packed:
        assert np.array_equal(source.log_prob(rows["labels"]), scores)


def test_an_ending_is_a_label_even_where_it_also_pads():
    rows = sz.Markov(vocab_size=9, seq_len=7, min_seq_len=1, eos_token_id=8, pad_token_id=8).rows("train", range(500))
    lengths = rows["attention_mask"].sum(axis=1)
    assert np.array_equal(rows["labels"] == 8, np.arange(7) == lengths[:, None] - 1)
    assert (rows["input_ids"][rows["attention_mask"] == 0] == 8).all()


def test_what_leaves_no_room_is_refused():
    with pytest.raises(ValueError, match="seq_len=1 leaves room"):
        sz.Zipf(seq_len=1, eos_token_id=0)
    with pytest.raises(ValueError, match="eos_token_id has id 32000"):
        sz.Zipf(eos_token_id=32_000)
    with pytest.raises(ValueError, match="fewer than two usable"):
        sz.Zipf(vocab_size=3, eos_token_id=2)
