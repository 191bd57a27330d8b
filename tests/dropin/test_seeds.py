"""The usual pair of calls, one for training and one for testing, shares no rows."""

import numpy as np
import pytest
import torch
from support import records

import synthetic_zipf as sz

MAKERS = {
    "zipf": lambda count, **seed: sz.generate_zipfian_tokens(count, 32, **seed).tolist(),
    "markov": lambda count, **seed: sz.generate_zipfian_markov_tokens(count, 32, **seed).tolist(),
    "perplexity": lambda count, **seed: sz.SyntheticPerplexityDataset(count, 32, **seed).input_ids.tolist(),
    "classes": lambda count, **seed: sz.SyntheticClassificationDataset(count, **seed).input_ids.tolist(),
    "one CSV": lambda count, **seed: list(sz.generate_synthetic_data("a.csv", count, **seed).text),
    "many CSVs": lambda count, **seed: list(sz.run_universal_generation("out", count, **seed).text),
}


@pytest.fixture(params=MAKERS)
def make(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **seed: list(map(str, MAKERS[request.param](*arguments, **seed)))


def test_the_same_call_gives_the_same_rows_and_another_size_none_of_them(make):
    assert make(100) == make(np.int64(100)) == make(1e2)
    for count in (10, 99, 101):
        assert set(make(count)).isdisjoint(make(100))


def test_at_one_explicit_seed_more_rows_only_append(make):
    assert make(100, seed=42)[:10] == make(10, seed=42)[:10]


def test_no_seed_follows_torchs_generator(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = make(8, seed=None), make(8, seed=None)
        torch.manual_seed(0)
        assert make(8, seed=None) == first
    assert set(first).isdisjoint(second)


def test_other_shapes_are_not_cut_from_the_same_tokens():
    calls = [(4, 64), (64, 4), (2, 128), (4, 64, 32_001)]
    assert len({tuple(sz.generate_zipfian_tokens(*call).flatten()[:8].tolist()) for call in calls}) == len(calls)


def test_the_automatic_seed_is_pinned():
    dataset = sz.SyntheticPerplexityDataset(4, 8)
    assert dataset.source.seed == 2593199090403837832
    assert torch.equal(dataset.input_ids, sz.generate_zipfian_tokens(4, 8))


def test_files_of_two_splits_share_nothing_even_with_few_words(tmp_path):
    tea = {"tea": {"nouns": ["aroma", "taste"], "pos_adj": ["lovely", "rich"], "neg_adj": ["stale", "dull"]}}
    for write, place in ((sz.generate_synthetic_data, tmp_path / "a.csv"), (sz.run_universal_generation, tmp_path)):
        train, test = write(place, 2000, tea), write(place, 2000, tea, 42, split="test")
        assert set(train.text).isdisjoint(test.text)
        assert list(test.text) == [
            r["text"] for r in records(sz.DomainText(domains=tea, num_eval_samples=2000), "test")
        ]
    with pytest.raises(ValueError, match="Unknown split"):
        sz.generate_synthetic_data(tmp_path / "b.csv", split="eval")
