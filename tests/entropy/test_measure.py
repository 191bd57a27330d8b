"""The figures, against plain Python."""

import importlib
import math
import statistics
from collections import Counter
from itertools import groupby, pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.entropy import blocks, counts
from synthetic_zipf.entropy.measure import unigram_entropy_bits


def bits(items):
    tally = Counter(items)
    return -sum(count / tally.total() * math.log2(count / tally.total()) for count in tally.values())


def repeated_share(windows, n):
    grams = [[tuple(window[i : i + n]) for i in range(len(window) - n + 1)] for window in windows]
    total = sum(map(len, grams))
    return 1 - sum(len(set(window)) for window in grams) / total if total else None


def taylor_exponent(windows):
    tallies = [Counter(window) for window in windows if len(window) == 1024]
    if len(tallies) < 8:
        return None
    series = [[tally[token] for tally in tallies] for token in set().union(*tallies)]
    points = [(math.log(statistics.fmean(s)), math.log(statistics.pstdev(s))) for s in series if len(set(s)) > 1]
    return statistics.linear_regression(*zip(*points, strict=True)).slope


def assert_measures(measured, rows):
    """In `rows`, None stands for a skipped position."""
    documents = [list(run) for row in rows for is_gap, run in groupby(row, lambda t: t is None) if not is_gap]
    tokens = [token for document in documents for token in document]
    pairs = [pair for document in documents for pair in pairwise(document)]
    windows = [document[i : i + 1024] for document in documents for i in range(0, len(document), 1024)]
    assert measured.pop("repeated_share") == pytest.approx({n: repeated_share(windows, n) for n in (1, 2, 4, 8)})
    assert measured == pytest.approx(
        {
            "tokens": len(tokens),
            "distinct_tokens": len(set(tokens)),
            "unigram_entropy_bits": bits(tokens),
            "bigram_entropy_bits": bits(pairs) - bits(a for a, _ in pairs) if pairs else None,
            "bigram_tokens": len(tokens),
            "taylor_exponent": taylor_exponent(windows),
        }
    )


TOKEN = st.sampled_from([0, 0, 0, 0, 0, 1, 1, 3, 70_000, None])


@given(st.lists(st.lists(TOKEN, max_size=40), min_size=1, max_size=6), st.booleans())
def test_short_rows_across_blocks_masks_and_merges(rows, by_mask):
    rows[-1].append(1)
    columns = {"input_ids": [[(5 if by_mask else -100) if t is None else t for t in row] for row in rows]}
    if by_mask:
        columns["attention_mask"] = [[int(t is not None) for t in row] for row in rows]
    with mock.patch.object(blocks, "_BLOCK_TOKENS", 7), mock.patch.object(counts, "_PENDING_PAIRS", 9):
        assert_measures(sz.measure(columns), rows)
        assert unigram_entropy_bits(columns) == pytest.approx(bits(t for row in rows for t in row if t is not None))


@pytest.mark.parametrize("block_tokens", [700, 1024, 1 << 18])
def test_long_documents_are_cut_into_windows(block_tokens, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_TOKENS", block_tokens)
    random = np.random.default_rng(block_tokens)
    phrases = [(random.zipf(1.5, random.integers(1, 12)) % 200 * 6000).tolist() for _ in range(300)]
    text = [token for choice in random.integers(0, 300, 3000) for token in phrases[choice]]
    documents = [text[a:b] for a, b in pairwise(np.cumsum([0, 1024, 1, 1023, 1025, 5000, 2048, 7]))]
    positions = [place for document in documents for place in range(len(document))]
    assert_measures(sz.measure(documents), documents)
    assert_measures(sz.measure({"input_ids": text[: len(positions)], "position_ids": positions}), documents)
    assert sz.measure(documents)["taylor_exponent"] is not None


def test_the_taylor_exponent_tells_independent_tokens_from_topics():
    ids = sz.Zipf(vocab_size=2000, seq_len=1024).rows("train", range(200))["input_ids"]
    assert sz.measure(ids)["taylor_exponent"] == pytest.approx(0.5, abs=0.01)
    assert sz.measure(ids * 2 + np.arange(200)[:, None] % 2)["taylor_exponent"] > 0.55
    for too_little in (ids[:7], ids[:, :1023], np.ones((9, 1024), int)):
        assert sz.measure(too_little)["taylor_exponent"] is None


def test_both_limits(monkeypatch):
    stream = sz.load_dataset("markov", num_samples=10**9, split="train", streaming=True)
    first = sz.Markov().rows("train", range(3))["input_ids"].tolist()
    assert_measures(sz.measure(stream, max_tokens=300), [first[0], first[1], first[2][:44]])
    expected = sz.measure(first[:2])["bigram_entropy_bits"]
    monkeypatch.setattr(importlib.import_module("synthetic_zipf.entropy.measure"), "MAX_BIGRAM_TOKENS", 256)
    measured = sz.measure(first)
    assert (measured["tokens"], measured["bigram_tokens"], measured["bigram_entropy_bits"]) == (384, 256, expected)


def test_a_large_sample_approaches_the_exact_figures():
    source = sz.Markov(vocab_size=64, coupling=0.9)
    measured, exact = sz.measure(source.rows("train", range(10_000))), source.metrics()
    assert measured["unigram_entropy_bits"] == pytest.approx(exact["unigram_entropy_bits"], abs=0.03)
    assert measured["bigram_entropy_bits"] == pytest.approx(exact["entropy_rate_bits"], abs=0.02)


def test_text_is_lower_cased_words():
    texts = ["The café wasn\u2019t top-notch.", None, "", "'THE' Café -- wasn't!"]
    assert_measures(sz.measure(texts), [["the", "café", "wasn't", "top-notch"], ["the", "café", "wasn't"]])


@pytest.mark.parametrize("function", [sz.measure, unigram_entropy_bits])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no tokens"),
        ([[]], "no tokens"),
        (["", "..."], "no tokens"),
        (np.full((2, 3), -100), "no tokens"),
        (np.zeros((0, 3), int), "no tokens"),
        ([[1, -1]], "-1 is out of range"),
        ([[1, 2**26]], "67108864 is out of range"),
        ([2**40], "out of range"),
        (np.array([2**63], np.uint64), "out of range"),
    ],
)
def test_nothing_to_count_or_an_id_out_of_range(function, data, message):
    with pytest.raises(ValueError, match=message):
        function(data)
