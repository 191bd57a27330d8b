from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import P_FLOOR, fits

from synthetic_zipf.foundations import threads
from synthetic_zipf.sampling.draws import Categorical, Stream, balanced, integers, uniform, zipf_weights

STREAM = Stream(7, "test", "anything")


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(1, 9))
def test_any_rows_are_those_of_one_sequential_read(rows, width):
    assert np.array_equal(STREAM.words(np.array(rows), width), STREAM.words(np.arange(41), width)[rows])


@pytest.mark.parametrize(
    "weights",
    [zipf_weights(128_255, 1.15), zipf_weights(50_000, 10), np.ones(1024), np.array([0, 1, 0, 0, 3, 0.0])],
    ids=["long tail", "tail below rounding", "edges on cell borders", "zeros"],
)
def test_draws_are_right_on_both_sides_of_every_edge(weights):
    """Random words almost never land on an edge, which is where a guide table would go wrong."""
    cumulative = (weights / weights.sum()).cumsum()
    cumulative /= cumulative[-1]
    points = (cumulative * 2.0**53).astype(np.int64)[:, None] + [-1, 0, 1]
    points = np.resize(np.append(points, 0).clip(0, 2**53 - 1), max(points.size + 1, 5000)).astype(np.uint64)
    for low_bits in (0, 2047):
        words = points << np.uint64(11) | np.uint64(low_bits)
        expected = cumulative.searchsorted(uniform(words), side="right")
        assert np.array_equal(Categorical(weights).draw(words), expected)
        assert np.array_equal(Categorical(weights).draw(words[-100:]), expected[-100:])


def test_each_outcome_begins_at_its_first_word():
    law = Categorical(zipf_weights(50, 2))
    assert law.draw(law.first_words).tolist() == list(range(50))
    assert law.draw(law.first_words[1:] - np.uint64(1)).tolist() == list(range(49))


@given(st.integers(1, 2**24))
def test_the_extreme_words_give_the_extreme_integers(count):
    assert integers(np.array([0, 2**64 - 1], np.uint64), count).tolist() == [0, count - 1]


def test_blocks_are_uniform_permutations():
    blocks = balanced(STREAM, np.arange(60_000), 3).reshape(-1, 3)
    assert (np.sort(blocks) == [0, 1, 2]).all()
    assert fits(np.unique(blocks, axis=0, return_counts=True)[1], np.full(6, len(blocks) / 6)) > P_FLOOR


def test_many_large_blocks_are_permuted_in_groups():
    rows = np.arange(40)[::-1] * 2**16 + 5
    one_by_one = [balanced(STREAM, rows[i : i + 1], 2**16)[0] for i in range(40)]
    assert balanced(STREAM, rows, 2**16).tolist() == one_by_one


def test_workers_and_limits_get_one_thread(monkeypatch):
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(4), raising=False)
    here = threads.threading.current_thread()
    monkeypatch.setattr(threads.threading, "main_thread", lambda: here)
    assert threads.thread_count() == 1
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert threads.thread_count() == 4
    for pool in (ThreadPoolExecutor(1), ProcessPoolExecutor(1)):
        with pool:
            assert pool.submit(threads.thread_count).result() == 1
