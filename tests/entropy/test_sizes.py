"""Wherever the long rows stand, batches are neither too large nor needlessly many."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.containers import batches

BUDGET, LONG = 1000, 700


def dataset(columns):
    return datasets.Dataset.from_dict(columns)


HOLDERS = {
    "dict": dict,
    "records": lambda columns: iter(pa.table(columns).to_pylist()),
    "bare rows": lambda columns: next(iter(columns.values())),
    "arrow": pa.table,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "dataset": dataset,
    "reordered": lambda columns: dataset(columns).select(list(range(len(dataset(columns))))[::-1]),
    "transformed": lambda columns: dataset(columns).with_transform(dict),
    "stream": lambda columns: dataset(columns).to_iterable_dataset(),
}
LENGTHS = {
    "a title before books": [1] + [LONG] * 40,
    "a book before titles": [5 * BUDGET] + [1] * 2000,
    "books among titles": [1] * 1000 + [LONG] * 20 + [1] * 1000,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("lengths", LENGTHS)
def test_batches_are_sized_by_their_contents(holder, lengths, monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_TOKENS", BUDGET)
    for name, unit in (("text", "a"), ("input_ids", [1])):
        data = HOLDERS[holder]({name: [unit * length for length in LENGTHS[lengths]]})
        found = [list(map(len, map(plain, batch.values))) for batch in batches(data)]
        assert sorted(length for batch in found for length in batch) == sorted(LENGTHS[lengths])
        assert max(sum(batch[:-1]) for batch in found) < BUDGET
        assert len(found) < 60


def test_a_large_array_in_a_list_is_split_too(monkeypatch):
    monkeypatch.setattr(sizes, "BATCH_TOKENS", BUDGET)
    assert max(np.size(batch.values) for batch in batches([np.full((1000, 100), 2)] * 2)) <= BUDGET


def plain(cell):
    return cell.as_py() if isinstance(cell, pa.Scalar) else cell


@given(st.lists(st.none() | st.lists(st.text("ab", max_size=20), max_size=4), max_size=12), st.integers(0, 12))
def test_arrow_gives_the_sizes_of_nested_and_sliced_rows(rows, start):
    chats = [row and [{"content": text} for text in row] for row in rows]
    joined = ["".join(row or ()) or None for row in rows]
    columns = [pa.array(chats, pa.list_(pa.struct({"content": pa.string()}))), pa.array(joined, pa.string_view())]
    for column in columns:
        found = sizes.arrow_sizes(pa.chunked_array([column, column])[start:])
        assert np.array_equal(found, [len(text or "") for text in joined * 2][start:])
