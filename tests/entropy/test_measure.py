import importlib
from collections import Counter
from itertools import pairwise
from unittest import mock

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import records

import synthetic_zipf as sz
from synthetic_zipf.entropy import counts, reading
from synthetic_zipf.training import TorchDataset


def by_hand(documents):
    """None stands for a skipped position."""

    def bits(items):
        return stats.entropy(list(Counter(items).values()), base=2)

    tokens = [token for document in documents for token in document if token is not None]
    pairs = [pair for document in documents for pair in pairwise(document) if None not in pair]
    return pytest.approx(
        {
            "tokens": len(tokens),
            "distinct_tokens": len(set(tokens)),
            "unigram_entropy_bits": bits(tokens),
            "bigram_entropy_bits": bits(pairs) - bits(a for a, _ in pairs) if pairs else None,
            "bigram_tokens": len(tokens),
        }
    )


TOKEN = st.sampled_from([0, 1, 2, 3, 70_000, None])


@given(st.lists(st.lists(TOKEN, max_size=12), min_size=1, max_size=8), st.booleans())
def test_counts_are_right_across_blocks_masks_and_merges(documents, by_mask):
    documents[-1].append(1)
    columns = {"input_ids": [[(5 if by_mask else -100) if t is None else t for t in d] for d in documents]}
    if by_mask:
        columns["attention_mask"] = [[int(t is not None) for t in d] for d in documents]
    with mock.patch.object(reading, "_BLOCK_TOKENS", 5), mock.patch.object(counts, "_PENDING_PAIRS", 4):
        assert sz.measure(columns) == by_hand(documents)
    assert sz.measure(datasets.Dataset.from_dict(columns)) == by_hand(documents)


def test_every_container_gives_one_answer(source):
    expected = pytest.approx(sz.measure(source.rows("train", range(203))))
    cached, stream = (sz.load_dataset(source, split="train", streaming=flag) for flag in (False, True))
    holders = [cached, cached.with_format("torch"), cached.shuffle(0), cached.to_pandas(), stream, stream.map(dict)]
    for data in (*holders, TorchDataset(source), records(source), iter(records(source))):
        assert sz.measure(data) == expected
    assert sz.measure(sz.load_dataset(source))["train"] == expected
    assert list(sz.measure(sz.load_dataset(source, streaming=True))) == ["train", "validation", "test"]


def test_arrays_of_any_layout():
    ids = torch.randint(0, 9, (6, 7), generator=torch.Generator().manual_seed(0))
    for data in (ids, ids[:, 1:], ids.T, ids.numpy().astype(np.uint8), ids.to(torch.int16)):
        assert sz.measure(data) == sz.measure(data.tolist()) == by_hand(data.tolist())
    assert sz.measure(ids[0]) == sz.measure(ids[0].tolist()) == by_hand([ids[0].tolist()])
    assert sz.measure(ids.reshape(2, 3, 7)) == sz.measure(list(ids)) == by_hand(ids.tolist())


def test_batches_from_a_loader_are_rows():
    dataset = TorchDataset(sz.Markov(num_samples=50, seq_len=4, min_seq_len=2))
    assert sz.measure(torch.utils.data.DataLoader(dataset, batch_size=8)) == sz.measure(dataset)
    assert sz.measure(dataset[:]["labels"].split(8)) == sz.measure(dataset)


def test_pairs_stay_inside_packed_documents():
    assert sz.measure({"input_ids": [[1, 2, 1, 3]], "position_ids": [[0, 1, 0, 1]]}) == by_hand([[1, 2], [1, 3]])


def test_text_is_lower_cased_words():
    texts = ["The café wasn\u2019t top-notch.", None, "", "'THE' Café -- wasn't!"]
    expected = by_hand([["the", "café", "wasn't", "top-notch"], ["the", "café", "wasn't"]])
    for data in (datasets.Dataset.from_dict({"text": texts}), pd.DataFrame({"text": texts}), pd.Series(texts), texts):
        assert sz.measure(data) == expected


def test_both_limits(monkeypatch):
    stream = sz.load_dataset("markov", num_samples=10**9, split="train", streaming=True)
    first = sz.Markov().rows("train", range(3))["input_ids"].tolist()
    assert sz.measure(stream, max_tokens=300) == by_hand([first[0], first[1], first[2][:44]])
    expected = sz.measure(first[:2])["bigram_entropy_bits"]
    monkeypatch.setattr(importlib.import_module("synthetic_zipf.entropy.measure"), "MAX_BIGRAM_TOKENS", 256)
    measured = sz.measure(first)
    assert (measured["tokens"], measured["bigram_tokens"], measured["bigram_entropy_bits"]) == (384, 256, expected)


def test_a_large_sample_approaches_the_exact_figures():
    source = sz.Markov(vocab_size=64, coupling=0.9)
    measured, exact = sz.measure(source.rows("train", range(10_000))), source.metrics()
    assert measured["unigram_entropy_bits"] == pytest.approx(exact["unigram_entropy_bits"], abs=0.03)
    assert measured["bigram_entropy_bits"] == pytest.approx(exact["entropy_rate_bits"], abs=0.02)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no tokens"),
        ([[]], "no tokens"),
        (np.full((2, 3), -100), "no tokens"),
        (np.zeros((0, 3), int), "no tokens"),
        ([[1, -1]], "-1 is out of range"),
        ([2**40], "out of range"),
        (np.ones(3), "integers"),
        (torch.ones(3, dtype=torch.bfloat16), "integers"),
        ({"tokens": [1]}, "no input_ids or text"),
        ({"text": [1]}, "strings"),
        ({"input_ids": [[1, 2]], "attention_mask": [[1]]}, "differ in shape"),
        ("some text", "list of texts"),
        (sz.Zipf(), "metrics"),
        (None, "cannot be measured"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(ValueError, match=message):
        sz.measure(data)
