import json
from itertools import islice

import datasets
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from hypothesis import given
from hypothesis import strategies as st
from support import VARIANTS, records

import synthetic_zipf as sz
from synthetic_zipf.loading import tables


@pytest.mark.slow
def test_two_ranks_with_two_workers_each_see_every_row_once():
    source = VARIANTS["padded"]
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


STEPS = {
    "shuffle": lambda stream: stream.shuffle(seed=1, buffer_size=4),
    "shard": lambda stream: stream.shard(3, 1),
    "by node": lambda stream: split_dataset_by_node(stream, 1, 2),
    "map": lambda stream: stream.map(lambda row: {"first": row["input_ids"][0]}),
    "filter": lambda stream: stream.filter(lambda row: row["input_ids"][0] > 1),
    "skip": lambda stream: stream.skip(7),
    "repeat": lambda stream: stream.repeat(2),
}


@pytest.mark.slow
@given(st.lists(st.sampled_from(list(STEPS)), max_size=3, unique=True), st.integers(0, 1), st.integers(1, 40))
def test_rows_and_states_are_those_of_the_stock_iterable(steps, epoch, stop):
    def run():
        def stream():
            made = sz.load_dataset("zipf", split="train", streaming=True, num_samples=330, seq_len=3)
            for step in sorted(steps, key=list(STEPS).index):
                made = STEPS[step](made)
            made.set_epoch(0 if "skip" in steps else epoch)
            return made

        first, second = stream(), stream()
        rows = list(islice(first, stop))
        state = json.dumps(first.state_dict()).replace("ShardTables", "ArrowExamplesIterable")
        second.load_state_dict(json.loads(state))
        return rows, state, list(islice(second, 30))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_TABLE_ROWS", 2)
        ours = run()
        patch.delattr(sz.SyntheticZipf, "_get_examples_iterable_for_split")
        assert run() == ours


def test_a_huge_stream_starts_shuffles_and_resumes_after_little_work(monkeypatch):
    source = sz.Markov(seq_len=1000, num_samples=10**9)
    stream = sz.load_dataset(source, split="train", streaming=True)
    shard = tables.equal_shards(10**9, stream.num_shards)[60_000]
    first, deep = records(source, "train", [0, shard[15_000]])
    drawn = []
    arrays = sz.Markov.arrays
    monkeypatch.setattr(sz.Markov, "arrays", lambda *given: drawn.append(len(given[2]) * 1000) or arrays(*given))
    monkeypatch.delattr(datasets.iterable_dataset, "_split_gen_kwargs")  # Which makes a dict for every shard.

    assert next(iter(stream)) == first
    state = stream.state_dict()
    state["examples_iterable"]["num_chunks_since_previous_state"] = 15_000 % 524
    state["examples_iterable"]["previous_state"] |= {"shard_idx": 60_000, "shard_example_idx": 15_000 // 524 * 524}
    stream.load_state_dict(state)
    assert next(iter(stream)) == deep
    assert 0 < sum(drawn) <= 2**20
    assert next(iter(stream.shuffle(seed=0, buffer_size=10))) != first
