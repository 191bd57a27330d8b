import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import dense_forward, every_row, row_counts, zipf_law
from scipy import stats
from support import P_FLOOR, fits, records

import synthetic_zipf as sz

SMALL = sz.Recall(vocab_size=4, seq_len=6, repeat=0.6, copy_len=3, min_lag=2, max_lag=4, num_samples=200_000)
ROWS = every_row([1, 2, 3], 6)

copies = st.builds(
    lambda lags, **params: SMALL.replace(min_lag=min(lags), max_lag=max(lags), **params),
    lags=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    repeat=st.floats(0, 0.95),
    copy_len=st.sampled_from([1, 1.5, 4, 1024]),
    lag_exponent=st.floats(0, 4),
    coupling=st.floats(0, 0.99),
    zipf_param=st.floats(0, 3),
)


def mean_loss(source, rows):
    scored = rows["labels"][:, 1:] != -100
    losses = -(source.log_prob(rows)[:, 1:] * scored).sum(axis=1)
    mean = losses.sum() / scored.sum()
    return mean, (losses - mean * scored.sum(axis=1)).std() * math.sqrt(len(losses)) / scored.sum()


@given(copies)
def test_all_rows_sum_to_one_and_every_position_has_the_zipf_law(source):
    chances = np.exp(source.log_prob(ROWS).sum(axis=1))
    assert chances.sum() == pytest.approx(1, abs=1e-9)
    for column in ROWS.T:
        assert np.bincount(column - 1, chances) == pytest.approx(zipf_law(3, source.zipf_param), abs=1e-9)


def test_every_row_scores_as_in_a_dense_forward_pass():
    np.testing.assert_allclose(np.exp(SMALL.log_prob(ROWS)), [dense_forward(SMALL, row - 1) for row in ROWS], 1e-9)


@given(copies, st.integers(1, 60))
def test_drawn_rows_score_as_in_a_dense_forward_pass(source, reach):
    source = source.replace(vocab_size=9, seq_len=90, max_lag=source.max_lag + reach)
    ids = source.rows("train", range(3))["input_ids"]
    np.testing.assert_allclose(np.exp(source.log_prob(ids)), [dense_forward(source, row - 1) for row in ids], 1e-9)


def test_a_document_may_span_blocks(monkeypatch):
    source = SMALL.replace(vocab_size=9, seq_len=500, min_seq_len=100, packed=True, max_lag=40)
    rows = source.rows("train", range(3))
    whole = source.log_prob(rows)
    monkeypatch.setattr(source._law, "scored_at_once", 17)
    np.testing.assert_allclose(source.log_prob(rows), whole, 1e-12)


@pytest.mark.parametrize("wrong", [{"copy_len": 2.5}, {"repeat": 0.57}, {"lag_exponent": 1}, {"max_lag": 5}])
def test_drawn_rows_follow_the_law_and_no_other(wrong):
    counts = row_counts(SMALL.rows("train", range(200_000))["input_ids"], ROWS)
    right, other = (np.exp(source.log_prob(ROWS).sum(axis=1)) for source in (SMALL, SMALL.replace(**wrong)))
    assert fits(counts, 200_000 * right) > P_FLOOR > fits(counts, 200_000 * other)


@given(copies)
def test_drawn_rows_follow_the_law_at_any_parameters(source):
    counts = row_counts(source.rows("train", range(10_000))["input_ids"], ROWS)
    assert fits(counts, 10_000 * np.exp(source.log_prob(ROWS).sum(axis=1))) > P_FLOOR


def test_the_tiny_source_has_the_floor_of_its_formula():
    """With one lag, copies of one token and no chain, a token depends only on the one five places back."""
    source, p = sz.Recall.tiny(), zipf_law(31, 0.5)
    copying = p @ stats.entropy(0.8 * np.eye(31) + 0.2 * p, axis=1)
    ids, metrics = source.rows("train", range(5000))["input_ids"], source.metrics()
    assert (ids[:, 5:] == ids[:, :-5]).mean() == pytest.approx(0.8 + 0.2 * p @ p, abs=0.005)
    error = 4 * metrics["loss_floor_stderr_nats"]
    assert metrics["loss_floor_nats"] == pytest.approx((4 * stats.entropy(p) + 27 * copying) / 31, abs=error)


@pytest.mark.parametrize("layout", [{}, {"min_seq_len": 9}, {"min_seq_len": 9, "packed": True, "eos_token_id": 5}])
def test_without_repeats_it_is_markov(layout):
    recall, markov = sz.Recall(repeat=0, num_samples=50, **layout), sz.Markov(num_samples=50, **layout)
    assert records(recall) == records(markov)
    assert recall.metrics() == markov.metrics() | {"loss_floor_stderr_nats": 0}


@pytest.mark.parametrize("coupling", [0, 0.99])
@pytest.mark.parametrize("layout", [{}, {"min_seq_len": 1}, {"min_seq_len": 1, "packed": True, "eos_token_id": 7}])
def test_copies_are_where_they_are_said_to_be_and_stay_in_their_document(layout, coupling):
    source = sz.Recall(repeat=0.7, min_lag=3, max_lag=50, coupling=coupling, **layout)
    rows, lags = source.rows("test", range(500)), source.copy_lags("test", range(500))
    positions = rows["position_ids"] if source.packed else np.arange(128) * rows["attention_mask"]
    row, place = np.nonzero(lags)
    assert set(lags[row, place]) == set(range(3, 51))
    assert (lags <= positions).all()
    assert np.array_equal(rows["input_ids"][row, place], rows["input_ids"][row, place - lags[row, place]])


def test_repeat_is_the_long_run_share_of_copies():
    lags = sz.Recall(repeat=0.4, copy_len=7, seq_len=100_000).copy_lags("train", range(20))
    assert (lags > 0).mean() == pytest.approx(0.4, abs=0.005)


@pytest.mark.parametrize(
    "source",
    [
        sz.Recall(),
        sz.Recall.tiny(),
        sz.Recall.tiny(min_seq_len=2),
        sz.Recall.tiny(min_seq_len=2, packed=True, eos_token_id=31),
        sz.Recall(seq_len=2**17, repeat=0.8, copy_len=30, min_lag=5000, max_lag=6000),
    ],
)
def test_the_estimated_floor_is_the_mean_loss_within_its_error(source):
    metrics = source.metrics()
    mean, stderr = mean_loss(source, source.held_out(2**21 // source.seq_len))
    assert 0 < metrics["loss_floor_stderr_nats"] < metrics["loss_floor_nats"] / 20
    assert abs(metrics["loss_floor_nats"] - mean) < 4 * math.hypot(stderr, metrics["loss_floor_stderr_nats"])


def test_the_floor_agrees_with_enumeration_and_depends_on_no_seed():
    scores = SMALL.log_prob(ROWS)
    exact, metrics = -np.exp(scores.sum(axis=1)) @ scores[:, 1:].mean(axis=1), SMALL.metrics()
    assert abs(metrics["loss_floor_nats"] - exact) < 4 * metrics["loss_floor_stderr_nats"] < 0.004
    assert SMALL.replace(seed=1, num_samples=3).metrics() == metrics
    assert sz.Recall().metrics()["loss_floor_stderr_nats"] < 0.01


def test_lags_must_be_in_order():
    with pytest.raises(ValueError, match="min_lag=9 is above max_lag=5"):
        sz.Recall.tiny(min_lag=9)
