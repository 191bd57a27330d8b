import json
from itertools import islice

import datasets
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, records

import synthetic_zipf as sz
from synthetic_zipf.loading import tables
from synthetic_zipf.sources import SOURCES, base


@pytest.mark.parametrize("num_proc", [None, 2, 3])
def test_cached_rows_are_the_sources(source, num_proc):
    loaded = sz.load_dataset(source, num_proc=num_proc)
    assert isinstance(loaded, datasets.DatasetDict)
    assert {split: list(rows) for split, rows in loaded.items()} == {s: records(source, s) for s in source.split_sizes}


def test_streamed_and_generated_rows_are_the_sources(source, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_ROWS", 2)
    builder, stream = sz.SyntheticZipf(source), sz.load_dataset(source, streaming=True)
    for generator in builder._split_generators(None):
        expected = records(source, generator.name)
        assert [row for _, row in builder._generate_examples(**generator.gen_kwargs)] == expected
        assert list(stream[generator.name]) == expected
        assert stream[generator.name].info.splits[generator.name].num_examples == len(expected)


def test_splits_slices_and_features():
    source = sz.Classification(num_samples=50, num_eval_samples=10)
    assert list(sz.load_dataset(source, split="train[:20%]+test")) == records(source)[:10] + records(source, "test")
    assert list(sz.load_dataset(source, split="train[5:9]")) == records(source)[5:9]
    assert [len(part) for part in sz.load_dataset(source, split=["train[:50%]", datasets.Split.TEST])] == [25, 10]
    assert list(sz.load_dataset(source.replace(num_eval_samples=0))) == ["train"]
    assert sz.load_dataset("domain-text", num_samples=1, split="train").features["label"].names == [
        "negative",
        "positive",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "valdation"}, "did you mean 'validation'"),
        ({"split": "test", "num_eval_samples": 0}, "no test split"),
        ({"split": "train[:x]"}, "train"),
        ({"split": "train[:5]", "streaming": True}, "take"),
        ({"num_proc": 0}, "num_proc=0"),
        ({"num_proc": 2, "streaming": True}, "num_workers"),
        ({"name": "markov"}, "first argument"),
    ],
)
def test_wrong_options_are_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sz.load_dataset("zipf", cache_dir=tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_parameters_beside_a_source_are_refused():
    with pytest.raises(ValueError, match="replace"):
        sz.load_dataset(sz.Zipf(), seq_len=3)


def test_what_the_disk_cannot_hold_is_refused():
    with pytest.raises(OSError, match="Not enough disk space"):
        sz.load_dataset("zipf", num_samples=7 * 10**10)


def test_the_builder_takes_its_config_every_way():
    assert isinstance(sz.SyntheticZipf(), datasets.GeneratorBasedBuilder)
    assert [config.name for config in sz.SyntheticZipf.BUILDER_CONFIGS] == list(SOURCES)
    assert sz.SyntheticZipf().source == sz.Zipf()
    for builder in (
        sz.SyntheticZipf("markov"),
        sz.SyntheticZipf(name="markov"),
        sz.SyntheticZipf(config_name="markov"),
    ):
        assert (builder.config.name, builder.source) == ("markov", sz.Markov())


@given(st.integers(1, 10**13), st.integers(1, 300))
def test_shards_cover_the_rows_and_differ_by_at_most_one(rows, count):
    shards = tables.equal_shards(rows, count)
    assert [shard.start for shard in shards] + [rows] == [0] + [shard.stop for shard in shards]
    assert 0 < min(map(len, shards)) >= max(map(len, shards)) - 1


def test_two_ranks_with_two_workers_each_see_every_row_once(source):
    stream = sz.load_dataset(source, split="train", streaming=True)
    ranks = [
        list(
            torch.utils.data.DataLoader(
                split_dataset_by_node(stream, rank, 2), None, num_workers=2, collate_fn=json.dumps
            )
        )
        for rank in range(2)
    ]
    assert sorted(ranks[0] + ranks[1]) == sorted(map(json.dumps, records(source)))
    assert abs(len(ranks[0]) - len(ranks[1])) <= 1


def test_a_stream_resumed_twice_equals_the_unbroken_one(source, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_ROWS", 3)
    seen, state = [], None
    for count in (41, 70, None):
        stream = sz.load_dataset(source, split="train", streaming=True)
        if state:
            stream.load_state_dict(state)
        seen += islice(stream, count)
        state = json.loads(json.dumps(stream.state_dict()))
    assert seen == records(source)


def test_a_huge_stream_starts_and_resumes_after_little_work(monkeypatch):
    source = sz.Markov(seq_len=1000, num_samples=10**9)
    stream = sz.load_dataset(source, split="train", streaming=True)
    shard = sz.SyntheticZipf(source)._split_generators(None)[0].gen_kwargs["shards"][60_000]
    first, deep = records(source, "train", [0, shard[15_000]])
    drawn = []
    rows = sz.Markov.rows
    monkeypatch.setattr(sz.Markov, "rows", lambda self, s, i: drawn.append(len(i) * 1000) or rows(self, s, i))

    assert next(iter(stream)) == first
    assert sum(drawn) <= 2**20
    state = stream.state_dict()
    state["examples_iterable"]["num_chunks_since_previous_state"] = 15_000 % 524
    state["examples_iterable"]["previous_state"] |= {"shard_idx": 60_000, "shard_example_idx": 15_000 // 524 * 524}
    stream.load_state_dict(state)
    assert next(iter(stream)) == deep
    assert sum(drawn) < 2 * 10**7


OTHER_VALUES = {"min_seq_len": 5, "excluded_token_ids": [3], "domains": "tech", "vocab_size": 999}


@pytest.mark.parametrize("config", SOURCES)
def test_the_cache_is_keyed_on_every_resolved_parameter_and_the_data_version(config, monkeypatch):
    def place(**params):
        return sz.SyntheticZipf(config, **params).cache_dir

    places = [place()]
    for parameter in SOURCES[config].parameters():
        default = parameter.default
        assert place(**{parameter.name: default}) == places[0]
        step = 0.01 if isinstance(default, float) else 1
        other = OTHER_VALUES.get(parameter.name) or (True if default is False else default + step)
        places.append(place(**{parameter.name: other}, **({"min_seq_len": 5} if parameter.name == "packed" else {})))
    monkeypatch.setattr(base.Source, "data_version", 2)
    assert len({*places, place()}) == len(places) + 1


def test_a_second_load_draws_nothing(monkeypatch):
    first = sz.load_dataset("zipf", num_samples=9, split="train")
    monkeypatch.delattr(base.Source, "rows")
    assert sz.load_dataset("zipf", num_samples=9, seed=42, split="train").cache_files == first.cache_files


def test_the_description_leads_back_to_the_source(source, tmp_path, monkeypatch):
    loaded = sz.load_dataset(source)
    expected = {"config": source.config_name, "params": source.params(), "data_version": 1, "metrics": source.metrics()}
    assert json.loads(loaded["test"].info.description) == expected
    loaded["train"].select(range(5)).map(lambda row: row).save_to_disk(tmp_path)
    for dataset in (loaded, datasets.load_from_disk(tmp_path), sz.load_dataset(source, streaming=True)):
        assert sz.source_of(dataset) == source
    monkeypatch.setattr(base.Source, "data_version", 2)
    with pytest.raises(ValueError, match="data version 1"):
        sz.source_of(loaded)


def test_a_strangers_dataset_has_no_source():
    with pytest.raises(ValueError, match="does not come from"):
        sz.source_of(datasets.Dataset.from_dict({"a": [1]}))


def test_the_package_folder_does_not_load_as_data():
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(ROOT / "synthetic_zipf"))
