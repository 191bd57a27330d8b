"""The zipf and markov configs, against independent calculations."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import dense, zipf_law
from scipy import stats
from support import P_FLOOR, fits

import synthetic_zipf as sz


@given(
    size=st.sampled_from([3, 4, 17, 1000, 32_000, 128_256]),
    exponent=st.floats(0, 10),
    offset=st.sampled_from([0, -0.9, 2.7, 1e6]),
    seed=st.integers(0, 2**64 - 1),
    lowest=st.integers(0, 1),
    excluded=st.sets(st.integers(3, 16), max_size=3),
)
def test_zipf_equals_numpy_choice(size, exponent, offset, seed, lowest, excluded):
    excluded = {i for i in excluded if i < size}
    source = sz.Zipf(
        vocab_size=size,
        zipf_param=exponent,
        zipf_offset=offset,
        seed=seed,
        min_token_id=lowest,
        excluded_token_ids=excluded,
    )
    usable = np.setdiff1d(np.arange(lowest, size), list(excluded))
    ranks = np.random.default_rng(seed).choice(len(usable), size=(1100, 128), p=zipf_law(len(usable), exponent, offset))
    assert np.array_equal(source.rows("train", range(1100))["input_ids"], usable[ranks])


def test_zipf_metrics():
    nats = stats.entropy(zipf_law(31_999, 1.15))
    assert round(sz.Zipf().metrics()["unigram_entropy_bits"], 5) == 8.33713
    assert list(sz.Zipf().metrics().values()) == pytest.approx([nats / math.log(2)] * 2 + [nats, math.exp(nats)])


@given(
    size=st.integers(3, 30),
    exponent=st.floats(0, 10),
    offset=st.floats(-0.9, 50),
    coupling=st.floats(0, 0.99),
    temperature=st.floats(0.05, 100),
)
def test_the_chain_is_stationary_and_has_the_stated_entropy(size, exponent, offset, coupling, temperature):
    source = sz.Markov(
        vocab_size=size, zipf_param=exponent, zipf_offset=offset, coupling=coupling, transition_temp=temperature
    )
    p, matrix = dense(source)
    pairs = np.array(list(itertools.product(range(1, size), repeat=2)))
    scored = np.exp(source.log_prob(pairs))
    ours = scored[:, 1].reshape(matrix.shape)
    np.testing.assert_allclose(ours, matrix, rtol=1e-9)
    np.testing.assert_allclose(scored[:, 0], p[pairs[:, 0] - 1], rtol=1e-12)
    assert np.abs(ours.sum(axis=1) - 1).max() < 1e-12
    assert np.abs(p @ ours - p).max() < 1e-12
    assert source.metrics()["loss_floor_nats"] == pytest.approx(p @ stats.entropy(matrix, axis=1), abs=1e-9)


@pytest.mark.parametrize(
    ("size", "coupling", "unigram", "rate"),
    [(256, 0.3, 3.8308, 3.4626), (32_000, 0.3, 5.7789, 4.9223), (32_000, 0.9, 5.7789, 2.1522)],
)
def test_the_documented_entropies(size, coupling, unigram, rate):
    metrics = sz.Markov(vocab_size=size, coupling=coupling).metrics()
    assert (round(metrics["unigram_entropy_bits"] * math.log(2), 4), round(metrics["loss_floor_nats"], 4)) == (
        unigram,
        rate,
    )


@pytest.mark.parametrize(("coupling", "seq_len"), [(0.3, 50), (0.9, 4), (0.99, 200_000)])
def test_sampled_transitions_follow_the_chain_and_no_other(coupling, seq_len):
    source = sz.Markov(vocab_size=13, coupling=coupling, seq_len=seq_len, num_samples=600_000 // seq_len)
    ranks = source.rows("train", range(source.num_samples))["input_ids"] - 1
    counts = np.bincount((ranks[:, :-1] * 12 + ranks[:, 1:]).ravel(), minlength=144).reshape(12, 12)
    visits = counts.sum(axis=1, keepdims=True)
    assert fits(counts, visits * dense(source)[1]) > P_FLOOR
    assert fits(counts, visits * dense(source.replace(transition_temp=0.9))[1]) < P_FLOOR


def test_every_position_has_the_zipf_marginal():
    ids = sz.Markov(vocab_size=40, coupling=0.9, seq_len=6, num_samples=100_000).rows("train", range(100_000))[
        "input_ids"
    ]
    for column in ids.T:
        counts = np.bincount(column, minlength=40)[1:]
        assert fits(counts, 100_000 * zipf_law(39, 1.15)) > P_FLOOR > fits(counts, 100_000 * zipf_law(39, 1.1))


@pytest.mark.parametrize("temperature", [1e-300, 1e300])
def test_extreme_temperatures_stay_finite(temperature):
    source = sz.Markov(vocab_size=9, transition_temp=temperature, coupling=0.99)
    assert np.isfinite(source.log_prob(source.rows("train", range(20))["input_ids"])).all()
    assert 0 < source.metrics()["loss_floor_nats"] < math.log(8)


def test_padding_comes_from_lengths_not_from_token_values():
    source = sz.Zipf(vocab_size=5, min_token_id=0, pad_token_id=1, seq_len=9, min_seq_len=4)
    rows, full = source.rows("train", range(6000)), source.replace(min_seq_len=None).rows("train", range(6000))
    lengths = rows["attention_mask"].sum(axis=1)
    real = np.arange(9) < lengths[:, None]
    assert np.array_equal(rows["attention_mask"], real)
    assert np.array_equal(rows["input_ids"], np.where(real, full["input_ids"], 1))
    assert np.array_equal(rows["labels"], np.where(real, full["input_ids"], -100))
    assert fits(np.bincount(lengths), [0] * 4 + [1000] * 6) > P_FLOOR


def test_packed_documents_are_independent_and_of_uniform_length():
    source = sz.Markov(vocab_size=6, coupling=0.9, seq_len=12, min_seq_len=3, packed=True, num_samples=30_000)
    rows = source.rows("train", range(30_000))
    ids, positions = rows["input_ids"], rows["position_ids"]
    later = positions == 0
    assert list(rows) == ["input_ids", "position_ids", "labels"]
    assert later[:, 0].all()
    later[:, 0] = False
    assert (later[:, 1:] | (np.diff(positions) == 1)).all()
    assert (positions[:, :-1][later[:, 1:]] >= 2).all()
    assert np.array_equal(rows["labels"], np.where(later, -100, ids))
    assert fits(np.bincount((positions == np.arange(12)).sum(axis=1)), [0] * 3 + [3000] * 10) > P_FLOOR
    across = np.bincount((ids[:, :-1][later[:, 1:]] - 1) * 5 + ids[later] - 1)
    assert fits(across, later.sum() * np.outer(zipf_law(5, 1.15), zipf_law(5, 1.15))) > P_FLOOR


@pytest.mark.parametrize("packed", [False, True])
def test_log_prob_of_a_row_is_that_of_its_documents_and_averages_to_the_floor(packed):
    source = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=4, packed=packed)
    rows = source.rows("train", range(10_000))
    labels = rows.pop("labels")
    scores, single = source.log_prob(**rows), source.replace(packed=False)
    for i in range(20):
        length = 32 if packed else rows["attention_mask"][i].sum()
        cuts = np.flatnonzero(rows["position_ids"][i] == 0)[1:] if packed else []
        alone = np.concatenate([single.log_prob(part) for part in np.split(rows["input_ids"][i, :length], cuts)])
        assert scores[i].tolist() == alone.tolist() + [0] * (32 - length)
    assert -scores[:, 1:][labels[:, 1:] != -100].mean() == pytest.approx(source.metrics()["loss_floor_nats"], abs=0.015)


def test_log_prob_takes_tensors_left_padding_and_impossible_ids():
    source = sz.Markov(vocab_size=10, excluded_token_ids=[4])
    assert source.log_prob(torch.tensor([[0, 3, 5]]), torch.tensor([[0, 1, 1]])).tolist() == [
        [0, *source.log_prob([3, 5])]
    ]
    assert np.isneginf(source.log_prob([0, 4, 10, -1, 2**40])).all()
    with pytest.raises(ValueError, match="shape"):
        source.log_prob([[1, 2]], [1, 1])
    with pytest.raises(ValueError, match="integers"):
        source.log_prob([1.5])


def test_the_entropy_column_skips_padding():
    rows = sz.Markov(vocab_size=9, seq_len=12, min_seq_len=1, entropy_column=True).rows("train", range(200))
    expected = [stats.entropy(np.unique(row[row >= 0], return_counts=True)[1], base=2) for row in rows["labels"]]
    assert rows["entropy"] == pytest.approx(expected)


def test_held_out_rows_are_in_no_split():
    source = sz.Markov(num_samples=500, num_eval_samples=500)
    seen = {row.tobytes() for split in source.split_sizes for row in source.rows(split, range(500))["input_ids"]}
    assert seen.isdisjoint(row.tobytes() for row in source.held_out(500)["input_ids"])


def test_log_prob_takes_labels_and_whole_batches():
    source = sz.Markov(vocab_size=64, seq_len=16, min_seq_len=2)
    rows = source.rows("train", range(50))
    scores = source.log_prob(rows["input_ids"], rows["attention_mask"])
    assert np.array_equal(source.log_prob(rows["labels"]), scores)
    assert np.array_equal(source.log_prob({name: torch.from_numpy(a) for name, a in rows.items()}), scores)


def test_padding_that_is_never_drawn_needs_no_mask():
    for source in (sz.Markov(min_seq_len=1), sz.Recall(min_seq_len=1, eos_token_id=7)):
        rows = source.rows("train", range(50))
        assert np.array_equal(source.log_prob(rows["input_ids"]), source.log_prob(rows))
        assert np.array_equal(source.unigram_log_prob(rows["labels"]), source.unigram_log_prob(rows))
    assert np.isneginf(sz.Markov().log_prob([5, 0])[1])


def test_masks_may_be_floats_and_one_row_may_serve_all():
    source, ids = sz.Markov(), torch.tensor([[3, 4, 5], [6, 7, 8]])
    expected = source.log_prob(ids, [[1, 1, 0]] * 2, [[0, 0, 1]] * 2)
    assert np.array_equal(source.log_prob(ids, torch.tensor([[1.0, 1, 0]]), torch.tensor([[0, 0, 1]])), expected)
    with pytest.raises(ValueError, match="attention_mask must hold integers"):
        source.log_prob(ids, [[1, 0.5, 0]])


@pytest.mark.parametrize("source", [sz.Recall.tiny(), sz.Markov(seq_len=32, min_seq_len=9, eos_token_id=0)])
def test_log_prob_refuses_labels_that_hide_what_later_tokens_depend_on(source):
    rows = source.rows("train", range(9))
    with pytest.raises(ValueError, match="-100 hides tokens"):
        source.log_prob(np.where(np.arange(32) < 3, -100, rows["labels"]))
    left_padded = np.pad(rows["labels"], [(0, 0), (3, 0)], constant_values=-100)
    assert np.array_equal(source.log_prob(left_padded, left_padded != -100)[:, 3:], source.log_prob(rows))


def test_log_prob_refuses_packed_rows_that_it_would_score_wrongly():
    source = sz.Markov(vocab_size=64, seq_len=16, min_seq_len=2, packed=True)
    rows = source.rows("train", range(50))
    with pytest.raises(ValueError, match="pass its position_ids"):
        source.log_prob(rows["input_ids"])
    with pytest.raises(ValueError, match="pass positions as position_ids="):
        source.log_prob(rows["input_ids"], rows["position_ids"])
    independent = sz.Zipf(vocab_size=64, seq_len=16, min_seq_len=2, packed=True)
    assert np.array_equal(independent.log_prob(rows["input_ids"]), independent.log_prob(rows))
