import json

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, VARIANTS

import synthetic_zipf as sz
from synthetic_zipf.loading import likelihood, recognition
from synthetic_zipf.sources import base
from synthetic_zipf.sources.language import LanguageSource

CHAIN = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=4, num_samples=600, num_eval_samples=9)
ZIPF = sz.Zipf(num_samples=600, num_eval_samples=9)
COPIES = sz.Recall(num_samples=600, num_eval_samples=9)
REVIEWS = sz.DomainText(num_samples=300, num_eval_samples=9, asides=2)
MARKED = sz.Classification(num_samples=300, num_eval_samples=9)


@pytest.fixture(params=["identity", "likelihood"])
def either_test(request, monkeypatch):
    if request.param == "likelihood":
        monkeypatch.setattr(recognition, "_SEARCH_ROWS", 0)


def train(source, **options):
    return sz.load_dataset(source, split="train", **options)


def described_as(source, columns):
    info = datasets.DatasetInfo(description=sz.load_dataset_builder(source).info.description)
    return datasets.Dataset.from_dict(columns, info=info)


def drawn(source):
    return source.rows("train", range(source.num_samples))


def assert_refused(dataset):
    with pytest.raises(ValueError, match="not that source's"):
        sz.source_of(dataset)


def test_the_description_leads_back_to_the_source(source, tmp_path, monkeypatch):
    loaded = sz.load_dataset(source)
    expected = {"config": source.config_name, "params": source.params(), "data_version": 1, "metrics": source.metrics()}
    assert json.loads(loaded["test"].info.description) == expected
    loaded["train"].select(range(5)).map(lambda row: row).save_to_disk(tmp_path)
    for dataset in (loaded, datasets.load_from_disk(tmp_path)):
        assert sz.source_of(dataset) == source
    monkeypatch.setattr(base.Source, "data_version", 2)
    with pytest.raises(ValueError, match="data version 1"):
        sz.source_of(loaded)


def test_every_config_can_be_tested_without_a_search(source):
    assert isinstance(source, LanguageSource | likelihood.Labelled | recognition.Conversational)


def test_a_strangers_dataset_has_no_source():
    with pytest.raises(ValueError, match="does not come from"):
        sz.source_of(datasets.Dataset.from_dict({"a": [1]}))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.usefixtures("either_test")
def test_a_released_export_passes(streaming):
    loaded = datasets.load_dataset(str(ROOT / "tests/released/format-1"), streaming=streaming)
    assert sz.source_of(loaded).fingerprint() == "ddaeabe901d44ace"


@pytest.mark.slow
@pytest.mark.usefixtures("either_test")
def test_rows_that_were_only_picked_or_reshaped_pass(source):
    data, stream = train(source), train(source, streaming=True)
    first = data.column_names[0]
    changed = [
        data.shuffle(0).flatten_indices(),
        data.select([7] * 500),
        data.select([]),
        data.filter(lambda row: hash(str(row[first])) % 9 == 0),
        datasets.concatenate_datasets([sz.load_dataset(source, split="test"), data]),
        data.add_column("extra", [None] * len(data)),
        data.batch(7),
        data.with_transform(lambda batch: {first: batch[first]}),
        *(data.with_format(form) for form in ("torch", "pandas")),
        *(data.remove_columns(name) for name in data.column_names),
        stream.shuffle(0).with_format("torch"),
        stream.skip(5).take(3),
        stream.map(lambda row: {"extra": 1}, remove_columns=data.column_names[1:2]),
    ]
    assert [sz.source_of(dataset) for dataset in changed] == [source] * len(changed)


@pytest.mark.parametrize(
    "change",
    [
        lambda ids, mask: {"input_ids": ids[:5]},
        lambda ids, mask: {"input_ids": ids[2:], "attention_mask": mask[2:]},
        lambda ids, mask: {"input_ids": ids[: sum(mask)], "attention_mask": mask[: sum(mask)]},
        lambda ids, mask: {"input_ids": [63] * 8 + ids, "attention_mask": [0] * 8 + mask},
        lambda ids, mask: {"input_ids": np.roll(ids, mask.count(0)).tolist(), "attention_mask": mask[::-1]},
        lambda ids, mask: {"labels": [-100] * len(ids)},
    ],
    ids=["truncated", "cut in front", "unpadded", "padded further", "padded on the left", "labels masked"],
)
def test_cutting_and_padding_leave_the_law_as_it_is(change):
    assert sz.source_of(train(CHAIN).map(change, input_columns=["input_ids", "attention_mask"])) == CHAIN


@pytest.mark.slow
@given(
    st.sampled_from([2, 8, 200]),
    st.sampled_from([0, 1.15, 6]),
    st.sampled_from([0, 0.5, 0.99]),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([30, 300, 3000]),
    st.sampled_from(["likely", "unlikely", "repetitive"]),
)
def test_no_filter_that_keeps_a_hundredth_gets_our_own_rows_refused(ids, exponent, coupling, length, kept, rule):
    source = sz.Markov(
        vocab_size=ids + 1, zipf_param=exponent, coupling=coupling, seq_len=length, num_samples=3000, num_eval_samples=0
    )
    rows = drawn(source)["input_ids"]
    likelihood = source.log_prob(rows).sum(axis=1)
    score = {"likely": -likelihood, "unlikely": likelihood, "repetitive": np.count_nonzero(np.diff(rows), axis=1)}[rule]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recognition, "_SEARCH_ROWS", 0)
        assert sz.source_of(described_as(source, {"input_ids": rows[np.argsort(score)[:kept]]})) == source


SHAPE = {"vocab_size", "seq_len"}
REWRITES = {
    "constant": lambda ids, source: np.ones_like(ids),
    "uniform": lambda ids, source: np.random.default_rng(0).integers(1, source.vocab_size, ids.shape),
    "shifted": lambda ids, source: ids % (source.vocab_size - 1) + 1,
    "folded": lambda ids, source: ids % 10 + 1,
    "masked": lambda ids, source: np.where(np.random.default_rng(0).random(ids.shape) < 0.15, 50, ids),
    "sorted": lambda ids, source: np.sort(ids),
    "outside": lambda ids, source: ids + source.vocab_size,
    "blank": lambda ids, source: np.zeros_like(ids),
    "doubled": lambda ids, source: np.tile(ids, 2),
    "fractional": lambda ids, source: ids + 0.5,
    "flatter": lambda ids, source: drawn(ZIPF.replace(zipf_param=0.6, **source.model_dump(include=SHAPE)))["input_ids"],
}


@pytest.mark.parametrize("source", [ZIPF, CHAIN.replace(min_seq_len=None), COPIES], ids=["zipf", "markov", "recall"])
@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.usefixtures("either_test")
def test_rewritten_tokens_are_refused_in_any_order(source, rewrite):
    ids = REWRITES[rewrite](drawn(source)["input_ids"], source)
    assert_refused(described_as(source, {"input_ids": ids}))
    assert_refused(described_as(source, {"input_ids": ids[::-1]}))


@pytest.mark.parametrize(
    "rewrite",
    [lambda ids: ids[:, ::-1], lambda ids: np.roll(ids, 1, axis=1), lambda ids: np.insert(ids[:, 1:], 0, 1, axis=1)],
    ids=["reversed", "rotated", "first replaced"],
)
@pytest.mark.parametrize("source", [ZIPF, COPIES, MARKED], ids=["zipf", "recall", "classification"])
def test_in_a_huge_source_rows_that_keep_their_places_must_be_equal(source, rewrite):
    data = described_as(source.replace(num_samples=10**9), {"input_ids": rewrite(drawn(source)["input_ids"])})
    assert_refused(data)
    assert_refused(data.shuffle(0).select(range(100)))


@pytest.mark.usefixtures("either_test")
def test_rows_are_tested_to_their_ends():
    source = sz.Markov(seq_len=4096, num_samples=20)
    ids = drawn(source)["input_ids"][::-1, :4000].copy()
    assert sz.source_of(described_as(source, {"input_ids": ids})) == source
    ids[:, 2000:] = REWRITES["uniform"](ids[:, 2000:], source)
    assert_refused(described_as(source, {"input_ids": ids}))


@pytest.mark.parametrize(
    "source", [CHAIN, COPIES.replace(min_seq_len=1), COPIES.replace(min_seq_len=1, eos_token_id=0)]
)
@pytest.mark.usefixtures("either_test")
def test_packed_rows_are_tested_without_their_positions_and_may_be_padded(source):
    source = source.replace(packed=True)
    rows = {name: values[::-1] for name, values in drawn(source).items()}
    assert sz.source_of(described_as(source, {"input_ids": rows["input_ids"]})) == source
    assert_refused(described_as(source, {"input_ids": np.full_like(rows["input_ids"], 7)}))
    padded = {name: np.pad(values, [(0, 0), (0, 8)]) for name, values in rows.items()}
    assert sz.source_of(described_as(source, padded)) == source


@pytest.mark.parametrize("source", [sz.Recall.tiny(num_samples=600), CHAIN.replace(eos_token_id=0, min_seq_len=9)])
@pytest.mark.usefixtures("either_test")
def test_cut_rows_are_refused_where_the_floor_depends_on_lengths(source):
    rows = drawn(source)
    assert_refused(described_as(source, {"input_ids": rows["input_ids"][:, :8]}))
    unpadded = [ids[mask == 1] for ids, mask in zip(rows["input_ids"], rows["attention_mask"], strict=True)]
    assert sz.source_of(described_as(source, {"input_ids": unpadded[::-1]})) == source


@pytest.mark.slow
def test_a_foreign_stream_between_two_of_ours_is_refused():
    ours = train(CHAIN, streaming=True)
    other = datasets.Dataset.from_dict(drawn(CHAIN.replace(coupling=0)), features=ours.features).to_iterable_dataset()
    assert_refused(datasets.concatenate_datasets([ours, other, ours]))


def test_in_a_huge_source_labels_without_their_noise_are_refused():
    source = REVIEWS.replace(label_noise=0.3, num_samples=10**9)
    assert_refused(described_as(source, drawn(REVIEWS)))


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([None, 0]), st.booleans())
def test_rows_from_other_places_pass_whatever_their_lengths(seed, eval_rows, eos, packed):
    sizes = {"num_samples": 10**9, "num_eval_samples": eval_rows}
    source = sz.Recall(seed=seed, seq_len=200, min_seq_len=1, eos_token_id=eos, packed=packed, **sizes)
    assert sz.source_of(described_as(source, source.rows("train", range(1, 300)))) == source


def test_a_builder_has_a_source_and_no_rows_to_test():
    assert sz.source_of(datasets.load_dataset_builder(str(ROOT / "tests/released/format-1"))).config_name == "markov"


@pytest.mark.usefixtures("either_test")
def test_a_transform_that_rewrites_tokens_is_refused():
    assert_refused(train(ZIPF).with_transform(lambda batch: {"input_ids": np.sort(batch["input_ids"])}))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.usefixtures("either_test")
def test_a_mixture_is_refused_even_if_the_other_rows_have_the_same_frequencies(streaming):
    ours = train(CHAIN, streaming=streaming)
    other = datasets.Dataset.from_dict(drawn(CHAIN.replace(coupling=0, num_samples=150)), features=ours.features)
    other = other.to_iterable_dataset() if streaming else other
    assert_refused(datasets.concatenate_datasets([ours, other]))
    assert_refused(datasets.concatenate_datasets([other, ours.take(1)]))
    assert_refused(datasets.interleave_datasets([ours, other]))


@pytest.mark.usefixtures("either_test")
def test_rows_with_other_columns_are_refused(source):
    assert_refused(datasets.concatenate_datasets([train(source), datasets.Dataset.from_dict({"other": range(50)})]))


@pytest.mark.parametrize("source", [REVIEWS, MARKED, VARIANTS["noisy"]], ids=["reviews", "markers", "noisy"])
@pytest.mark.usefixtures("either_test")
def test_other_labels_or_inputs_are_refused(source):
    (name, inputs), *_ = drawn(source).items()
    label = "label" if name == "text" else "labels"
    labels = drawn(source)[label]
    foreign = ["Quite good."] * len(inputs) if name == "text" else np.ones_like(inputs)
    assert_refused(described_as(source, {name: inputs, label: (labels + 1) % (labels.max() + 1)}))
    assert_refused(described_as(source, {name: foreign}))
    assert sz.source_of(described_as(source, {name: inputs, label: labels.astype(float)})) == source
    assert sz.source_of(described_as(source, {name: inputs, label: [f"class {c}" for c in labels]})) == source


@pytest.mark.slow
def test_a_huge_stream_is_tested_and_keeps_its_place():
    source = sz.Markov(num_samples=10**9)
    stream = train(source, streaming=True).map(lambda row: {"extra": 1})
    next(iter(stream))
    state = stream.state_dict()
    assert (sz.source_of(stream), stream.state_dict()) == (source, state)
    assert_refused(stream.map(lambda row: {"input_ids": [i + 1 for i in row["input_ids"]]}))
