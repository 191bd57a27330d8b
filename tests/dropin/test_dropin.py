import inspect
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from support import records
from torch.utils.data import DataLoader

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset

CARS = {
    "nouns": ["engine", "gearbox"],
    "pos_adj": ['"smooth"', "quiet, calm"],
    "neg_adj": ["{loud}", "weak"],
    "verbs": ["x"],
}


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("generate_zipfian_tokens", "num_samples seq_len vocab_size=32000 zipf_param=1.15 seed=auto min_token_id=1"),
        (
            "generate_zipfian_markov_tokens",
            "num_samples seq_len vocab_size=32000 zipf_param=1.15 transition_temp=0.8 seed=auto min_token_id=1",
        ),
        ("compute_empirical_entropy", "tokens vocab_size=32000"),
        ("SyntheticLanguageModelingDataset", "num_samples=128 seq_len=128 vocab_size=32000 zipf_param=1.15 seed=auto"),
        ("SyntheticClassificationDataset", "num_samples=64 seq_len=32 vocab_size=1000 num_classes=2 seed=auto"),
        ("generate_synthetic_data", "output_path num_samples=10000 domain=movies seed=auto"),
        ("run_universal_generation", "output_dir total_samples_per_domain=5000 domains=None seed=auto"),
    ],
)
def test_positional_orders_and_defaults(name, signature):
    positional = [p for p in inspect.signature(getattr(sz, name)).parameters.values() if p.kind != p.KEYWORD_ONLY]
    assert " ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in positional) == signature


def test_zipf_tokens_are_numpys():
    p = np.arange(1, 496) ** -1.3
    expected = torch.from_numpy(np.random.default_rng(7).choice(495, size=(40, 50), p=p / p.sum()))
    tokens = sz.generate_zipfian_tokens(40, 50, 500, 1.3, 7, 5)
    assert tokens.dtype == torch.int64
    assert torch.equal(tokens, expected + 5)
    assert torch.equal(sz.SyntheticPerplexityDataset(40, 50, 496, 1.3, 7).input_ids, expected + 1)


def test_markov_tokens_use_the_temperature_and_the_whole_vocabulary():
    cold, warm = (sz.generate_zipfian_markov_tokens(1000, 256, transition_temp=t) for t in (0.1, 10))
    assert (cold.diff().abs() == 3).float().mean() < (warm.diff().abs() == 3).float().mean() / 2
    assert cold.max() > 31_000
    assert max((cold == 2048).sum(), (cold == 31_999).sum()) < 30


@pytest.mark.parametrize(
    "build",
    [
        lambda: sz.SyntheticClassificationDataset(vocab_size=12),
        lambda: sz.SyntheticClassificationDataset(num_classes=199),
        lambda: sz.generate_zipfian_tokens(2, 2, zipf_param=float("nan")),
        lambda: sz.generate_zipfian_tokens([2, 3], 2),
        lambda: sz.generate_zipfian_markov_tokens(2, 2, vocab_size=2),
        lambda: sz.SyntheticPerplexityDataset(split="eval"),
    ],
)
def test_refusals(build):
    with pytest.raises(ValueError):
        build()


def test_classification_has_one_marker_and_balanced_labels():
    dataset = sz.SyntheticClassificationDataset(seq_len=512)
    assert (dataset.num_samples, dataset.seq_len, dataset.vocab_size, dataset.num_classes) == (64, 512, 1000, 2)
    assert torch.equal((dataset.input_ids == 15).sum(1), dataset.labels)
    assert torch.equal((dataset.input_ids == 10).sum(1), 1 - dataset.labels)
    assert dataset.labels.sum() == 32
    assert dataset[0]["labels"].shape == ()


def test_no_global_state_and_safe_from_threads(tmp_path):
    def everything(seed):
        tensors = [
            sz.SyntheticClassificationDataset(seed=seed).input_ids,
            sz.generate_zipfian_markov_tokens(99, 99, seed=seed),
        ]
        frames = [
            sz.generate_synthetic_data(tmp_path / "a.csv", 50, seed=seed),
            sz.run_universal_generation(tmp_path, 9, seed=seed),
        ]
        return [t.tolist() for t in tensors] + [frame.to_dict() for frame in frames]

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    before = states()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(everything, range(8))) == [everything(seed) for seed in range(8)]
    assert states() == before


@pytest.mark.parametrize("kind", ["SyntheticPerplexityDataset", "SyntheticClassificationDataset"])
def test_validation_is_sized_by_num_samples_and_apart_from_train(kind):
    train, validation = getattr(sz, kind)(2000), getattr(sz, kind)(1500, split="validation")
    assert len(validation) == len(validation.input_ids) == 1500
    assert set(map(tuple, train.input_ids.tolist())).isdisjoint(map(tuple, validation.input_ids.tolist()))


def test_items_and_columns_share_no_memory():
    dataset = sz.SyntheticPerplexityDataset(4, 8)
    original = dataset.input_ids.clone()
    first, again = dataset.__getitems__([0, 0])
    first["labels"].fill_(-100)
    first["attention_mask"].zero_()
    dataset[0]["input_ids"].zero_()
    for tensor in (first["input_ids"], again["labels"], dataset[0]["input_ids"], dataset.labels[0]):
        assert torch.equal(tensor, original[0])
    assert again["attention_mask"].all()


def test_edits_to_a_whole_column_reach_every_way_of_reading():
    dataset = sz.SyntheticPerplexityDataset(4, 8)
    original = dataset.input_ids.clone()
    dataset.labels[:, :5] = -100
    dataset.attention_mask = dataset.labels != -100
    dataset[1]["labels"].zero_()
    assert torch.equal(dataset.column("labels"), dataset.labels)
    for data in (dataset, pickle.loads(pickle.dumps(dataset))):
        for batch in (data[:], torch.utils.data.default_collate(list(data)), next(iter(DataLoader(data, 4)))):
            assert torch.equal(batch["input_ids"], original)
            assert torch.equal(batch["labels"], original.where(torch.arange(8) >= 5, -100))
            assert batch["attention_mask"].sum() == 12


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, True, "1", [1]])
def test_each_call_checks_its_seed(seed):
    sz.generate_zipfian_tokens(2, 2, seed=1)
    with pytest.raises(ValueError, match="seed="):
        sz.generate_zipfian_tokens(2, 2, seed=seed)


def test_entropy_takes_any_layout():
    tokens = torch.tensor([[9, 1, 2], [9, 3, 4]])
    for data in (tokens[:, 1:], tokens[:, 1:].T, tokens[:, 1:].numpy(), torch.where(tokens == 9, -100, tokens)):
        assert sz.compute_empirical_entropy(data, vocab_size=2) == 2.0
    with pytest.raises(ValueError, match="no tokens"):
        sz.compute_empirical_entropy(tokens[:0])


def test_one_domain_gives_exact_counts_and_forgives_case(tmp_path):
    reviews = sz.generate_synthetic_data(tmp_path / "new" / "a.csv", 11, "Tech", seed=42)
    assert list(reviews) == ["text", "label"]
    assert list(reviews["text"]) == [row["text"] for row in records(sz.DomainText(domains="tech", num_samples=11))]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new" / "a.csv"), reviews)
    with pytest.raises(ValueError, match="Unknown domain 'cars'"):
        sz.generate_synthetic_data(tmp_path / "b.csv", domain="cars")


def test_many_domains_use_the_words_given(tmp_path):
    union = sz.run_universal_generation(tmp_path, 11, {"cars": CARS, "books": sz.DEFAULT_DOMAINS["books"]})
    cars, books, combined = (
        pd.read_csv(tmp_path / f"{n}.csv") for n in ("data_cars", "data_books", "combined_master_dataset")
    )
    assert len(list(tmp_path.iterdir())) == 3
    assert (len(cars), len(books)) == (11, 11)
    assert cars["label"].sum() in (5, 6)
    assert cars["text"].str.contains("engine").all()
    assert sorted(union["text"]) == sorted([*cars["text"], *books["text"]])
    assert 0 < union["text"][:11].str.contains("engine").sum() < 11
    pd.testing.assert_frame_equal(combined, union)


def test_a_domain_added_to_the_defaults_is_used(tmp_path, monkeypatch):
    monkeypatch.setitem(sz.DEFAULT_DOMAINS, "cars", CARS)
    assert "engine" in sz.generate_synthetic_data(tmp_path / "a.csv", 1, "cars")["text"][0]
    assert len(sz.run_universal_generation(tmp_path, 2)) == 10


def test_files_appear_whole_or_not_at_all(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="tv/film"):
        sz.run_universal_generation(tmp_path / "out", 4, {"cars": CARS, "tv/film": CARS})
    assert not any(tmp_path.iterdir())

    def half_written(self, path, **options):
        path.write_text("text,la")
        raise OSError("No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", half_written)
    with pytest.raises(OSError):
        sz.generate_synthetic_data(tmp_path / "a.csv", 4)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_torch_items_are_the_sources_rows(source):
    dataset, expected = TorchDataset(source, "test"), records(source, "test")
    for item, row in zip(
        [*dataset, dataset[-1], dataset[np.int64(3)]], [*expected, expected[-1], expected[3]], strict=True
    ):
        for name, value in item.items():
            if torch.is_tensor(value):
                assert value.tolist() == pytest.approx(row[name])
                assert name == "entropy" or value.dtype == torch.int64
            else:
                assert (value, source.columns()[name].dtype in ("string", "messages")) == (row[name], True)
    for batch in (dataset[2:5], dataset[[2, 3, 4]], dataset[torch.tensor([2, 3, 4])]):
        assert [len(column) for column in batch.values()] == [3] * len(expected[0])
    with pytest.raises(IndexError):
        dataset[-22]


def test_a_mask_is_not_taken_for_row_numbers():
    dataset = sz.training.TorchDataset(sz.Zipf(num_samples=2))
    for mask in ([False, True], np.array([False, True]), torch.tensor([False, True])):
        with pytest.raises(ValueError, match="row numbers"):
            dataset[mask]


def test_a_huge_dataset_is_lazy():
    assert sz.SyntheticPerplexityDataset(10**10)[-1]["input_ids"].shape == (128,)


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_shuffled_loader_with_workers_gives_each_row_once(context):
    dataset = sz.SyntheticPerplexityDataset(50, 16)
    loader = DataLoader(dataset, 8, shuffle=True, num_workers=2, multiprocessing_context=context)
    seen = torch.cat([batch["input_ids"] for batch in loader]).tolist()
    assert seen != dataset.input_ids.tolist()
    assert sorted(seen) == sorted(dataset.input_ids.tolist())
