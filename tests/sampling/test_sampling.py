import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import P_FLOOR, fits

from synthetic_zipf.foundations import threads
from synthetic_zipf.sampling.draws import Categorical, Streams, chance, integers, read_bits, zipf_weights
from synthetic_zipf.sampling.permutations import balanced

STREAM = Streams(7, "test")["anything"]


@given(
    seed=st.integers(0, 2**64 - 1),
    purpose=st.sampled_from(["tokens", "lengths/12"]),
    split=st.sampled_from(["train", "validation"]),
    rows=st.lists(st.integers(0, 9) | st.integers(0, 10**13), max_size=6),
    width=st.sampled_from([1, 2, 255, 256, 257, 3000]),
)
def test_any_rows_of_a_stream_are_numpys(seed, purpose, split, rows, width):
    key = () if (split, purpose) == ("train", "tokens") else tuple(f"{split}/{purpose}".encode())
    sequence = np.random.SeedSequence(seed, spawn_key=key)
    expected = [np.random.PCG64(sequence).advance(row * width).random_raw(width).tolist() for row in rows]
    assert read_bits(Streams(seed, split)[purpose], np.array(rows, np.int64), width).tolist() == expected


@pytest.mark.parametrize(
    "weights",
    [
        zipf_weights(128_255, 1.15),
        zipf_weights(50_000, 10),
        np.ones(1024),
        np.array([0, 1, 0, 0, 3, 0.0]),
        np.random.default_rng(0).random(300_000) ** 20,
    ],
    ids=["long tail", "tail below rounding", "edges on cell borders", "zeros", "ragged"],
)
def test_draws_are_right_on_both_sides_of_every_edge(weights):
    """Random bits almost never land on an edge, which is where a guide table would go wrong."""
    cumulative = (weights / weights.sum()).cumsum()
    cumulative /= cumulative[-1]
    points = (cumulative * 2.0**53).astype(np.int64)[:, None] + [-1, 0, 1]
    points = np.append(points, 0).clip(0, 2**53 - 1).astype(np.uint64)
    expected = cumulative.searchsorted(points * 2.0**-53, side="right")
    for low_bits in (0, 2047):
        assert np.array_equal(Categorical(weights).outcomes(points << np.uint64(11) | np.uint64(low_bits)), expected)


def test_each_outcome_begins_at_its_first_output():
    law = Categorical(zipf_weights(50, 2))
    assert law.outcomes(law.first_outputs).tolist() == list(range(50))
    assert law.outcomes(law.first_outputs[1:] - np.uint64(1)).tolist() == list(range(49))


@given(st.integers(1, 2**24))
def test_the_extreme_outputs_give_the_extreme_values(count):
    extremes = np.array([0, 2**64 - 1], np.uint64)
    assert integers(extremes, count).tolist() == [0, count - 1]
    assert [chance(extremes, p).tolist() for p in (0, 0.5, 1)] == [[False, False], [True, False], [True, True]]


def test_blocks_are_uniform_permutations():
    blocks = balanced(STREAM, np.arange(60_000), 3).reshape(-1, 3)
    assert (np.sort(blocks) == [0, 1, 2]).all()
    assert fits(np.unique(blocks, axis=0, return_counts=True)[1], np.full(6, len(blocks) / 6)) > P_FLOOR


@given(st.lists(st.integers(0, 200_000), max_size=8), st.sampled_from([2, 3, 4, 17, 1000, 2**16]))
def test_a_block_is_the_argsort_of_its_outputs(rows, count):
    expected = [read_bits(STREAM, np.array([r // count]), count)[0].argsort()[r % count] for r in rows]
    assert balanced(STREAM, np.array(rows, np.int64), count).tolist() == expected


@given(st.integers(0, 50), st.integers(1, 5))
def test_threads_do_each_item_once(items, count):
    done = []
    threads.run_each(done.append, range(items), count)
    assert sorted(done) == list(range(items))


@pytest.mark.parametrize("failing", [0, 500])
def test_an_interruption_on_any_thread_drops_the_rest(failing):
    done, failed, before = [], threading.Event(), threading.active_count()

    def work(item):
        if item == failing:
            failed.set()
            raise KeyboardInterrupt
        failed.wait()
        done.append(threading.Event().wait(0.001))

    with pytest.raises(KeyboardInterrupt):
        threads.run_each(work, range(1000), 2)
    assert len(done) < 400
    assert threading.active_count() == before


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
