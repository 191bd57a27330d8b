import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, records

import synthetic_zipf as sz
from synthetic_zipf.loading import tables
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.configs.reviews.writer import Writer


@pytest.mark.parametrize("num_proc", [None, 3])
def test_cached_rows_are_the_sources(source, num_proc, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_ROWS", 20)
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


@pytest.mark.parametrize("streaming", [False, True])
def test_named_columns_are_those_of_the_whole_rows(source, streaming):
    every = list(source.columns())
    for columns in (every, every[:1], every[:0:-1] or every, every[-1]):
        loaded = sz.load_dataset(source, split="test", streaming=streaming, columns=columns)
        names = [columns] if isinstance(columns, str) else columns
        assert loaded.column_names == names
        rows = records(source, "test")
        if names == ["input_ids"]:
            rows = map(without_padding, rows)
        assert list(loaded) == [{name: row[name] for name in names} for row in rows]


def without_padding(row):
    length = sum(row["attention_mask"]) if "attention_mask" in row else None
    return {name: value[:length] if isinstance(value, list) else value for name, value in row.items()}


VARYING = {"seq_len": 12, "min_seq_len": 3, "num_samples": 200, "num_eval_samples": 0, "vocab_size": 24}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("source", "columns", "keeps_padding"),
    [
        (sz.Markov(**VARYING), ["input_ids"], False),
        (sz.Markov(**VARYING), ["input_ids", "attention_mask"], True),
        (sz.Markov(**VARYING), ["input_ids", "labels"], True),
        (sz.Zipf(**VARYING, entropy_column=True), ["entropy", "input_ids"], False),
        (sz.Recall(**VARYING, eos_token_id=0), ["input_ids"], False),
        (sz.Recall(**VARYING, min_token_id=0), ["input_ids"], False),
        (sz.Classification(**VARYING), ["input_ids", "labels"], False),
        (sz.Classification(**VARYING), ["input_ids", "attention_mask", "labels"], True),
    ],
)
def test_padding_stays_only_where_it_is_wanted_and_a_column_marks_it(source, columns, keeps_padding, streaming):
    for padded in (True, False):
        loaded = sz.load_dataset(source, split="train", streaming=streaming, columns=columns, padded=padded)
        rows = records(source) if padded and keeps_padding else map(without_padding, records(source))
        assert list(loaded) == [{name: row[name] for name in columns} for row in rows]
        assert sz.source_of(loaded) == source


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("columns", [None, ["input_ids"]])
def test_unpadded_rows_are_scored_and_classified_as_padded_ones_are(columns, form):
    def loaded(source):
        return sz.load_dataset(source, split="train", padded=False, columns=columns).with_format(form)[:]

    for source in (sz.Markov(**VARYING), sz.Recall(**VARYING, eos_token_id=0), sz.Recall(**VARYING, min_token_id=0)):
        assert np.array_equal(source.log_prob(loaded(source)), source.log_prob(source.rows("train", range(200))))
    source = sz.Classification(**VARYING)
    assert np.array_equal(source.classify(loaded(source)), source.rows("train", range(200))["labels"])


def test_every_config_loads_unpadded(source):
    assert list(sz.load_dataset(source, split="test", padded=False)) == list(
        map(without_padding, records(source, "test"))
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_columns_that_are_not_named_are_not_drawn(streaming, monkeypatch):
    monkeypatch.delattr(Writer, "write")
    assert len(list(sz.load_dataset("domain-text", split="test", streaming=streaming, columns=["label"]))) == 1000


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
        ({"columns": ["input_id"]}, "did you mean 'input_ids'"),
        ({"padded": "no"}, "True or False"),
        ({"columns": []}, "input_ids, attention_mask, labels"),
        ({"name": "markov"}, "first argument"),
        ({"download_mode": "force_download"}, "did you mean 'force_redownload'"),
    ],
)
def test_wrong_options_are_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sz.load_dataset("zipf", cache_dir=tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_a_call_written_for_the_stock_function_works(tmp_path):
    options = {"cache_dir": tmp_path, "token": "hf_secret", "trust_remote_code": False, "num_samples": 9}
    loaded = sz.load_dataset("zipf", None, split="train", keep_in_memory=True, download_mode=None, **options)
    assert (list(loaded), loaded.cache_files) == (records(sz.Zipf(num_samples=9)), [])
    builder = sz.load_dataset_builder("zipf", None, **options)
    assert builder.cache_dir == sz.SyntheticZipf("zipf", tmp_path, num_samples=9).cache_dir
    assert not any(b"hf_secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert sz.get_dataset_config_names() == list(SOURCES)


def test_long_rows_are_written_as_they_are_drawn(monkeypatch):
    """`datasets` holds tables of one row back until it has a batch of them, which is 1,000 unless it is told."""
    monkeypatch.setattr(tables, "_TABLE_TOKENS", 8)
    loaded = sz.load_dataset("zipf", split="train", seq_len=8, num_samples=5, num_eval_samples=0)
    assert [len(batch) for batch in loaded.data.to_batches()] == [1] * 5


def test_parameters_beside_a_source_are_refused():
    with pytest.raises(ValueError, match="replace"):
        sz.load_dataset(sz.Zipf(), seq_len=3)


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


def test_the_package_folder_does_not_load_as_data():
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(ROOT / "synthetic_zipf"))
