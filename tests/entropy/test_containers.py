"""Whatever holds the rows, `measure` gives one answer or a refusal."""

import itertools
from unittest import mock

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import records
from torch.utils.data import DataLoader, Subset, TensorDataset

import synthetic_zipf as sz
from synthetic_zipf.entropy import sizes
from synthetic_zipf.training import TorchDataset

PADDED = sz.Markov(vocab_size=16, seq_len=12, min_seq_len=2, num_samples=50, num_eval_samples=0)
ROWS = PADDED.rows("train", range(50))
IDS, MASK = (torch.tensor(ROWS[name]) for name in ("input_ids", "attention_mask"))
DOCUMENTS = [ids[mask == 1].tolist() for ids, mask in zip(IDS, MASK, strict=True)]


def figures(data):
    measured = sz.measure(data)
    return pytest.approx(measured.pop("repeated_share") | measured)


def same(a, b):
    return figures(a).expected == figures(b)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sizes, "MAX_BATCH_ROWS", 17)


def test_every_config_in_every_table(source):
    rows = source.rows("train", range(203))
    dataset = datasets.Dataset.from_list(records(source))
    table, name = dataset.data.table, next(iter(rows))
    holders = {
        "dataset": dataset,
        "as torch": dataset.with_format("torch", columns=[name]),
        "shuffled": dataset.shuffle(0),
        "column": dataset[name],
        "pandas": dataset.to_pandas(),
        "pandas on Arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.from_arrow(table),
        "arrow": table,
        "its wrapper": dataset.data,
        "arrow batch": table.combine_chunks().to_batches()[0],
        "arrow reader": table.to_reader(40),
        "arrow dataset": pyarrow.dataset.dataset(table),
        "arrow columns": {column: table[column] for column in table.column_names},
        "arrow batches": table.to_batches(40),
        "pandas batches": dataset.with_format("pandas").iter(40),
        "pandas rows": (row for _, row in dataset.to_pandas().iterrows()),
        "batches of lists": dataset.iter(40),
        "batches of arrays": dataset.with_format("numpy").iter(40),
        "two datasets": [dataset.take(100), dataset.skip(100)],
        "torch": TorchDataset(source),
        "records": records(source),
        "generator": iter(records(source)),
    }
    assert [kind for kind, data in holders.items() if not same(data, rows)] == []


@pytest.mark.slow
def test_loaded_and_streamed(source):
    rows = source.rows("train", range(203))
    cached, streams = (sz.load_dataset(source, streaming=flag) for flag in (False, True))
    stream = streams["train"]
    for data in (cached["train"], pl.from_arrow(cached["train"].data.table), stream, stream.map(dict)):
        assert same(data, rows)
    assert same(stream[next(iter(rows))], rows)
    assert sz.measure(cached)["train"] == sz.measure(cached["train"])
    assert list(sz.measure(streams)) == ["train", "validation", "test"]


def test_arrays_of_any_layout():
    ids = torch.randint(0, 9, (6, 7), generator=torch.Generator().manual_seed(0))
    for data in (ids, ids[:, 1:], ids.T, ids.numpy().astype(np.uint8), ids.to(torch.int16), ids.numpy().astype(">u2")):
        assert same(data, data.tolist())
    rows = ids.tolist()
    cube = datasets.Features({"input_ids": datasets.Array2D((3, 7), "int32")})
    for data in (
        ids.reshape(2, 3, 7),
        list(ids),
        tuple(map(tuple, rows)),
        TensorDataset(ids),
        DataLoader(TensorDataset(ids), batch_size=4),
        datasets.Dataset.from_dict({"input_ids": ids.reshape(2, 3, 7).tolist()}, cube),
        pa.array([None, *rows], pa.list_(pa.int8(), 7)),
        pd.Series([None, *rows]),
        pl.Series(rows),
    ):
        assert same(data, rows)
    flat = ids.flatten().tolist()
    column = datasets.Dataset.from_dict({"id": flat})["id"]
    for data in (flat, iter(flat), list(ids.flatten()), pd.Series(flat), pl.Series(flat), pa.array(flat), column):
        assert same(data, [flat])


def test_a_bare_column_finds_its_own_mask():
    dataset = datasets.Dataset.from_dict({"input_ids": IDS, "attention_mask": MASK, "other": IDS})
    for column in (
        dataset.with_format("numpy")["input_ids"],
        dataset.to_iterable_dataset()["input_ids"],
        dataset.remove_columns("input_ids")["other"],
        dataset.rename_columns({n: f"decoder_{n}" for n in ("input_ids", "attention_mask")})["decoder_input_ids"],
        datasets.Dataset.from_dict({"inner": list(dataset)})["inner"]["input_ids"],
    ):
        assert same(column, DOCUMENTS)
    assert same(dataset["other"], IDS)


def test_a_transform_is_applied():
    def tokenize(batch):
        rows = [torch.tensor([int(word) for word in text.split()]) for text in batch["text"]]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "attention_mask": ids > 0}

    texts = datasets.Dataset.from_dict({"text": [" ".join(map(str, [*d, 7])) for d in DOCUMENTS]})
    expected = [[*document, 7] for document in DOCUMENTS]
    assert same(texts.with_transform(tokenize), expected)
    halved = datasets.Dataset.from_dict({"input_ids": DOCUMENTS}).with_transform(
        lambda batch: {"input_ids": [[token // 2 for token in row] for row in batch["input_ids"]]}
    )
    for data in (halved, halved["input_ids"], halved.shuffle(0), Subset(halved, range(50))):
        assert same(data, [[token // 2 for token in document] for document in DOCUMENTS])


def test_batches_from_a_loader_are_rows():
    dataset = TorchDataset(PADDED)
    assert same(DataLoader(dataset, batch_size=8), DOCUMENTS)
    assert same(dataset[:]["labels"].split(8), DOCUMENTS)
    assert same(datasets.Dataset.from_dict({"input_ids": DOCUMENTS}).with_format("torch").iter(8), DOCUMENTS)
    assert same(DataLoader([{"text": "a b"}, {"text": "b"}, {"text": "c"}], batch_size=2), [[0, 1], [1], [2]])


def padded(rows, fill):
    width = max(map(len, rows))
    return np.array([row + [fill] * (width - len(row)) for row in rows])


def with_mask(rows):
    return {"input_ids": padded(rows, 0), "attention_mask": padded([[1] * len(row) for row in rows], 0)}


def as_lists(columns):
    return {name: column.tolist() for name, column in columns.items()}


BATCH_FORMS = {
    "array": lambda rows: padded(rows, -100),
    "tensor": lambda rows: torch.tensor(padded(rows, -100)),
    "padded lists": lambda rows: padded(rows, -100).tolist(),
    "ragged lists": list,
    "dict of arrays": with_mask,
    "dict of lists": lambda rows: as_lists(with_mask(rows)),
    "pandas": lambda rows: pd.DataFrame({"input_ids": rows}),
    "polars": lambda rows: pl.DataFrame(as_lists(with_mask(rows))),
    "arrow": lambda rows: pa.table(as_lists(with_mask(rows))),
    "dataset": lambda rows: datasets.Dataset(pa.table({"input_ids": rows}), fingerprint="rows"),
}
ROW_FORMS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "tensor": torch.tensor,
    "record": lambda row: {"input_ids": row},
    "padded record": lambda row: {"input_ids": [0, *row], "attention_mask": [0] + [1] * len(row)},
}
# No id is 1, because a batch of only 0 and 1 is refused as a mask.
ROW = st.lists(st.sampled_from([0, 2, 3, 70_000]), min_size=1, max_size=6)


@settings(max_examples=100, derandomize=True)
@given(
    groups=st.lists(st.lists(ROW, min_size=1, max_size=6), min_size=1, max_size=7),
    outer=st.sampled_from([list, tuple, iter]),
    batch_tokens=st.sampled_from([5, 1 << 20]),
    random=st.randoms(),
)
def test_the_figures_do_not_depend_on_the_container_or_the_batches(groups, outer, batch_tokens, random):
    rows = list(itertools.chain(*groups))
    expected = sz.measure(rows)
    inputs = {f"one {name}": form(rows) for name, form in BATCH_FORMS.items()}
    inputs |= {f"batches as {name}": outer(map(form, groups)) for name, form in BATCH_FORMS.items()}
    inputs |= {f"rows as {name}": outer(map(form, rows)) for name, form in ROW_FORMS.items()}
    inputs["batches of mixed forms"] = outer(random.choice([*BATCH_FORMS.values()])(group) for group in groups)
    inputs["rows of mixed forms"] = outer(random.choice([*ROW_FORMS.values()])(row) for row in rows)
    with mock.patch.object(sizes, "BATCH_TOKENS", batch_tokens):
        assert [name for name, data in inputs.items() if sz.measure(data) != expected] == []


@given(st.lists(st.lists(st.none() | st.text("ab ", max_size=8), max_size=6), max_size=7))
def test_the_figures_of_text_do_not_depend_on_the_batches(groups):
    groups = [*groups, ["a b"]]
    texts = list(itertools.chain(*groups))
    columns = [{"text": group} for group in groups]
    for data in ({"text": texts}, [{"text": text} for text in texts], columns, map(pa.table, columns)):
        assert sz.measure(data) == sz.measure(texts)


@pytest.mark.parametrize("count", range(1, 7))
def test_any_number_of_equal_batches_or_rows(count):
    ids = IDS[: 8 * count]
    for data in (ids.split(8), list(ids.split(8)), ids.reshape(count, 8, -1).tolist(), [*ids.reshape(8, count, -1)]):
        assert same(data, ids)
    assert same(ids.reshape(8, count, -1).tolist(), ids)
    assert same(ids[:count].unbind(), ids[:count])


def test_a_row_of_zeros_and_ones_among_others_is_no_mask():
    ids = np.arange(30).reshape(3, 5, 2)
    for data in (ids.tolist(), list(ids), list(ids.reshape(-1, 2))):
        assert same(data, ids)


@pytest.mark.parametrize("before", [1, 18])
def test_a_mask_counts_wherever_it_first_appears(before):
    unmasked, masked = [{"input_ids": [1]}] * before, [{"input_ids": [1, 0], "attention_mask": [1, 0]}]
    assert sz.measure(unmasked + masked + unmasked)["tokens"] == 2 * before + 1


def test_a_mask_may_be_of_floats():
    assert same({"input_ids": IDS, "attention_mask": MASK.float()}, DOCUMENTS)


def test_rows_that_trl_packed():
    groups = [DOCUMENTS[start : start + 3] for start in range(0, 50, 3)]
    packed = {
        "input_ids": [list(itertools.chain(*group)) for group in groups],
        "seq_lengths": [list(map(len, group)) for group in groups],
    }
    dataset = datasets.Dataset.from_dict(packed)
    for data in (packed, dataset, dataset["input_ids"], list(dataset), dataset.to_pandas()):
        assert same(data, DOCUMENTS)


def test_other_columns_are_not_decoded():
    dataset = datasets.Dataset.from_dict({"image": [{"bytes": b"no image", "path": None}], "text": ["a b a"]})
    dataset = dataset.cast_column("image", datasets.Image())
    for data in (dataset, dataset["text"], dataset.to_iterable_dataset()):
        assert same(data, [0, 1, 0])


def test_single_tokens_are_read_a_block_at_a_time(monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_TOKENS", 4)
    tokens = [1, 2, 1, 3, 1, 2, 4, -100, 1, 1, 2, 2, -100, 3, 1]
    assert same(iter(tokens), np.array(tokens))
    many = iter(range(1000))
    assert (sz.measure(many, max_tokens=10)["tokens"], next(many)) == (10, 12)


def test_a_column_is_looked_for_in_many_records_but_not_for_ever(monkeypatch):
    monkeypatch.setattr("synthetic_zipf.entropy.records._RECORDS_TO_SEARCH", 100)
    assert same([{"other": 1}] * 50 + [{"text": "a b a"}], [0, 1, 0])
    with pytest.raises(ValueError, match=r"no input_ids, text, messages or prompt column among \['other'\]"):
        sz.measure(itertools.repeat({"other": 1}))


def test_minus_100_as_an_unsigned_id_is_skipped():
    assert same(np.array([1, -100, 2, 1]).astype(np.uint64), [[1], [2, 1]])


def test_where_each_token_has_one_successor_there_is_no_entropy():
    assert sz.measure([[1, 2, 3, 4, 5], [6, 7], [8, 9, 1]])["bigram_entropy_bits"] == 0


def test_a_torch_dataset_ends_at_its_length():
    class Endless(torch.utils.data.Dataset):
        def __len__(self):
            return 50

        def __getitem__(self, index):
            return DOCUMENTS[index % 50]

    assert same(Endless(), DOCUMENTS)


def test_text_in_any_column():
    texts = [None, "a b a", "", "b c"]
    for data in (
        pd.Series(texts),
        pl.Series(texts),
        pl.DataFrame({"text": texts}, {"text": pl.Categorical}),
        np.array(texts[1:]),
        datasets.Dataset.from_dict({"body": texts})["body"],
        [{"text": text} if text else {} for text in texts],
    ):
        assert same(data, [[0, 1, 0], [1, 2]])
    assert same({"text": "a b a"}, [0, 1, 0])


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(IDS, MASK),
        TensorDataset(MASK[:, 0], IDS),
        Subset(TensorDataset(IDS, MASK[:, 0]), [1, 2]),
        DataLoader(TensorDataset(IDS, MASK), batch_size=8),
        TensorDataset(IDS, MASK)[0],
        TensorDataset(IDS, MASK)[:],
        [IDS, IDS, MASK],
        [IDS, MASK, IDS, IDS, IDS],
        [IDS, MASK.float()],
        [IDS, MASK[:, 0] + 2],
        [torch.nn.functional.pad(column[:1], (500, 0)) for column in (IDS, MASK)],
        [[ids, mask, ids, ids, ids] for ids, mask in zip(IDS.tolist(), MASK.tolist(), strict=True)],
        [[ids, 1] for ids in DOCUMENTS],
        [[1, ids] for ids in DOCUMENTS],
        [DOCUMENTS[0], (IDS[0], MASK[0])],
        list(zip(IDS.tolist(), MASK.tolist(), strict=True)),
        [list(pair) for pair in zip(IDS.tolist(), MASK.tolist(), strict=True)],
        TensorDataset(IDS.flatten(), MASK.flatten()),
        DataLoader(IDS.tolist(), batch_size=8),
    ],
    ids=range(19),
)
def test_columns_without_names_are_refused(data):
    with pytest.raises(ValueError, match="columns without names"):
        sz.measure(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(3), "integers"),
        ([0.5, 1.5], "integers"),
        *(([[0.5] * count], "integers") for count in (1, 2, 5)),
        (torch.ones(3, dtype=torch.bfloat16), "integers"),
        (pa.table({"input_ids": [[1, None]]}), "has a null"),
        (pa.table({"input_ids": [1, 2]}), "list of integers in each row"),
        ([{"input_ids": 1}], "in each row"),
        ([[1], 2], "mixes rows and single ids"),
        ([[1]] * 17 + [2], "mixes rows and single ids"),
        ([2, [1]], "mixes rows and single ids"),
        (["a", [1]], "mixes text and token ids"),
        (["a"] * 17 + [[1]], "mixes text and token ids"),
        ([{"text": ["a"]}, {"input_ids": [[1]]}], "mixes text and token ids"),
        ([{"text": "a"}] * 17 + [{"input_ids": [1]}], "later ones have input_ids"),
        *(([["a"] * count], "list of strings") for count in (1, 2, 5)),
        ({"tokens": [1]}, "no input_ids, text, messages or prompt"),
        (pl.DataFrame({"tokens": [[1]]}), "no input_ids, text, messages or prompt"),
        ({"input_ids": {0: [1, 2]}}, "must hold rows"),
        ({"text": [1]}, "strings"),
        ({"text": [True]}, "strings"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "Several columns"),
        ({"input_ids": [[1, 2]], "attention_mask": [[0.0, -10_000.0]]}, "negative"),
        ({"input_ids": [[1, 2], [3]], "seq_lengths": [[1], [1, 1]]}, "add up"),
        ({"input_ids": [[1, 2]], "attention_mask": [[1]]}, "differ in shape"),
        ({"input_ids": [[1]] * 17, "attention_mask": [[1]] * 18}, "differ in shape"),
        (DataLoader([{"input_ids": row} for row in IDS.tolist()], batch_size=8), "transposes rows"),
        ("some text", "list of texts"),
        (sz.Zipf(), "metrics"),
        (None, "cannot be measured"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(ValueError, match=message):
        sz.measure(data)
