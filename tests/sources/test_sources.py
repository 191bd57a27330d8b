"""What holds for every config."""

import hashlib
import json
import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import P_FLOOR, VARIANTS, independence, records

import synthetic_zipf as sz
from synthetic_zipf.sources import SOURCES, reader

# As release 0.1.0 computed them. Caches, export folders and Hub repos are named after these.
FINGERPRINTS = {
    "zipf": "9587ca097f838505",
    "markov": "751202260eee60f6",
    "classification": "e7eaa425d22edb97",
    "domain-text": "ed9e360672e2a3fd",
    "padded": "4131b055cd6a6c17",
    "packed": "7268690ff37fc5d7",
    "noisy": "ee3ffcb47afd7b2e",
}

# A change to any of these needs a new data version for that config.
DIGESTS = {
    "zipf": "58b22395b2cecfd4",
    "markov": "81ad85b00501bef0",
    "recall": "cf3632a18f73bd5b",
    "classification": "2361ee5f56ef6262",
    "domain-text": "5be11a909dfb9b86",
    "chat": "f5660bd2ffd32283",
    "padded": "2d8d322e465d732c",
    "packed": "4b3d82d1c2bfc255",
    "noisy": "c562bf9cbd9838fd",
}


def digest(source):
    far = source.replace(num_samples=10**10)
    rows = [records(source, split) for split in source.split_sizes] + [records(far, "train", [10**10 - 1])]
    rounded = json.loads(json.dumps(rows), parse_float=lambda text: round(float(text), 9))
    return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()[:16]


def test_released_fingerprints_stay():
    assert {name: source.fingerprint() for name, source in VARIANTS.items() if name in FINGERPRINTS} == FINGERPRINTS


def test_a_new_data_version_moves_one_config_alone(monkeypatch):
    monkeypatch.setattr(sz.DomainText, "data_version", 2)
    assert [name for name, pinned in FINGERPRINTS.items() if VARIANTS[name].fingerprint() != pinned] == ["domain-text"]


def test_a_subclass_cannot_pass_for_its_parent():
    class Reversed(sz.Zipf):
        pass

    with pytest.raises(ValueError, match="Reversed is a subclass"):
        Reversed()


def test_rows_are_pinned():
    assert {config.data_version for config in SOURCES.values()} == {1}
    assert {name: digest(source) for name, source in VARIANTS.items()} == DIGESTS


@given(indices=st.lists(st.integers(0, 202), max_size=30))
def test_rows_do_not_depend_on_order_or_company(source, indices):
    everything = records(source)
    assert records(source, "train", indices) == [everything[i] for i in indices]


def test_indices_may_be_any_range_array_or_tuple(source):
    everything = records(source)
    assert records(source, "train", range(200, 3, -7)) == everything[200:3:-7]
    assert records(source, "train", np.array([9, 2], np.uint8)) == records(source, "train", (9, 2))
    assert records(source, "train", range(0)) == []


def test_more_rows_only_append(source):
    larger = source.replace(num_samples=5000, num_eval_samples=77)
    for split, size in source.split_sizes.items():
        assert records(larger, split)[:size] == records(source, split)


def test_blocks_and_threads_do_not_change_rows(source, monkeypatch):
    expected = records(source)
    monkeypatch.setattr(reader, "BLOCK_TOKENS", 100)
    monkeypatch.setattr(reader, "THREADS_FROM_TOKENS", 1)
    monkeypatch.setattr(reader, "thread_count", lambda: 3)
    assert records(source) == expected


@pytest.mark.parametrize("shift", [0, 1, -1])
def test_neighbouring_seeds_and_splits_are_unrelated(source, shift):
    source = source.replace(num_samples=4000, num_eval_samples=4000)

    def traits(source, split):
        first, *_ = source.rows(split, range(4000)).values()
        return np.array([len(str(text)) % 3 for text in first]) if first.dtype == object else first[:, 0] % 3

    train = traits(source, "train")
    assert independence(train, train) < P_FLOOR
    others = [
        traits(source.replace(seed=source.seed + 1), "train"),
        traits(source, "validation"),
        traits(source, "test"),
    ]
    for a, b in [(train, others[0]), (train, others[1]), (train, others[2]), (others[1], others[2])]:
        assert independence(a, np.roll(b, shift)) > P_FLOOR


def test_columns_are_as_declared_and_share_no_memory(source):
    rows = source.rows("train", range(5))
    assert list(rows) == list(source.columns())
    for name, column in source.columns().items():
        assert rows[name].dtype == (object if column.dtype in ("string", "messages") else column.dtype)
        assert not any(np.shares_memory(rows[name], rows[other]) for other in rows if other != name)


def test_no_global_random_state_is_touched(source):
    before = random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    records(source.replace(seed=1))
    assert (random.getstate(), pickle.dumps(np.random.get_state())) == before  # noqa: NPY002


def test_a_source_survives_json_and_pickle(source):
    records(source)
    assert type(source)(**json.loads(json.dumps(source.params()))) == source
    assert pickle.loads(pickle.dumps(source)) == source
    assert len(pickle.dumps(source)) < 10_000


@pytest.mark.parametrize("indices", [[203], [-1], range(204), range(-1, 3), [10**18]])
def test_rows_out_of_range(indices):
    with pytest.raises(IndexError, match="0 to 202"):
        VARIANTS["zipf"].rows("train", indices)


@pytest.mark.parametrize("indices", [[1.5], 3, [[1]], [True, False]])
def test_what_is_not_row_numbers_is_refused(indices):
    with pytest.raises(ValueError, match="indices"):
        sz.Zipf().rows("train", indices)
