"""Times each kind of work beside its peers, and prints the ratios. An argument keeps the cases whose names hold it."""

import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import datasets
import numpy as np
import pyarrow.parquet as pq
import torch
from scipy.stats.sampling import DiscreteAliasUrn

import synthetic_zipf as sz
from synthetic_zipf.loading.tables import features, tables
from synthetic_zipf.sampling.draws import zipf_weights
from synthetic_zipf.sources.reviews.frames import frame_groups
from synthetic_zipf.training import TorchDataset

Work = Callable[[], object]


@dataclass
class Case:
    name: str
    units: int
    ours: Work
    peers: dict[str, tuple[Work, float | None]]
    """Each peer's work, and how many times as fast ours should be."""
    repeats: int = 7


def choice(source: sz.Zipf | sz.Markov, tokens: int) -> Work:
    p = source.marginal.probabilities
    return lambda: np.random.default_rng(0).choice(len(p), size=tokens, p=p)


def on_one_thread(work: Work) -> Work:
    return mock.patch.dict(os.environ, OMP_NUM_THREADS="1")(work)


def in_new_folder(work: Callable[[Path], object]) -> Work:
    def run() -> None:
        with TemporaryDirectory() as folder:
            work(Path(folder))

    return run


def zipf_cases(size: int) -> Iterator[Case]:
    source, tokens = sz.Zipf(vocab_size=size, seq_len=2048), 2**24
    p = source.marginal.probabilities.copy()
    urn = DiscreteAliasUrn(p, random_state=np.random.default_rng(0))
    randint = (lambda: torch.randint(size, (8192, 2048)), 1.25)

    def tensor() -> object:
        return sz.generate_zipfian_tokens(8192, 2048, size)

    peers = {
        "`Generator.choice`": (choice(source, tokens), 12),
        "`torch.randint`": randint,
        "SciPy's alias urn": (lambda: urn.rvs(tokens), None),
        "`torch.multinomial`": (lambda: torch.multinomial(torch.from_numpy(p), tokens, replacement=True), None),
    }
    yield Case(f"zipf, 2^24 int64 tokens, {size:,} ids", tokens, tensor, peers, 5)
    yield Case(
        f"zipf, {size:,} ids, one thread", tokens, on_one_thread(tensor), {"`torch.randint`": (randint[0], None)}
    )
    peers = {"`Generator.choice`": (choice(source, tokens), 8)}
    yield Case(f"zipf `rows`, all columns, {size:,} ids", tokens, lambda: source.rows("train", range(8192)), peers, 3)


def markov_case(rows: int, length: int) -> Case:
    source = sz.Markov(seq_len=length)
    peers = {"`Generator.choice`": (choice(source, rows * length), 4)}
    return Case(
        f"markov `rows`, {rows:,} x {length:,}", rows * length, lambda: source.rows("train", range(rows)), peers, 15
    )


def text_case(count: int = 100_000) -> Case:
    def weighted(words: list[Any]) -> tuple[list[Any], list[float]]:
        return words, list(accumulate(zipf_weights(len(words), 0.5).tolist()))

    templates = [
        [
            "".join(f"{piece}{{{slot}}}" for piece, slot in zip(f.pieces, f.slots, strict=False)) + f.pieces[-1]
            for f in group
        ]
        for group in frame_groups()
    ]
    lists = {
        name: (
            weighted([(noun, key == "plural_nouns") for key in ("nouns", "plural_nouns") for noun in words[key]]),
            [weighted(words["neg_adj"]), weighted(words["pos_adj"])],
        )
        for name, words in sz.DEFAULT_DOMAINS.items()
    }

    def loop() -> object:
        """The same frames and word weights, without keeping splits apart or words distinct."""
        rng, names, rows = random.Random(0), list(lists), []
        for _ in range(count):
            domain, label, is_hard = rng.choice(names), rng.getrandbits(1), rng.random() < 0.5
            nouns, adjectives = lists[domain]
            (noun1, plural1), (noun2, plural2) = rng.choices(nouns[0], cum_weights=nouns[1], k=2)
            first, second = adjectives[label], adjectives[label ^ is_hard]
            words = rng.choices(first[0], cum_weights=first[1]) + rng.choices(second[0], cum_weights=second[1])
            template = rng.choice(templates[4 * is_hard + 2 * plural1 + plural2])
            rows.append((template.format(noun1, noun2, *words), label, domain))
        return rows

    source = sz.DomainText(num_samples=count)
    return Case(
        f"domain-text, {count:,} rows", count, lambda: source.rows("train", range(count)), {"a Python loop": (loop, 5)}
    )


def load_case() -> Case:
    source = sz.Zipf(seq_len=2048, num_samples=4096, num_eval_samples=0)
    rows = source.rows("train", range(4096))
    arrays = [{name: values[i] for name, values in rows.items()} for i in range(4096)]
    lists = [{name: values.tolist() for name, values in row.items()} for row in arrays]

    def from_generator(ready: list[dict[str, Any]], declared: datasets.Features | None) -> Work:
        # A fingerprint spares it from hashing the rows, which would flatter us.
        return in_new_folder(
            lambda folder: datasets.Dataset.from_generator(lambda: iter(ready), declared, str(folder), fingerprint="x")
        )

    ours = in_new_folder(lambda folder: sz.load_dataset(source, cache_dir=folder))
    peers = {
        "`Dataset.from_generator`: arrays, with features": (from_generator(arrays, features(source)), 25),
        "`Dataset.from_generator`: lists, with features": (from_generator(lists, features(source)), 25),
        "`Dataset.from_generator`: arrays, no features": (from_generator(arrays, None), 25),
    }
    return Case("cold `load_dataset`, 4,096 x 2,048", 2**23, ours, peers, 5)


def loader_case() -> Case:
    source = sz.Zipf(seq_len=2048, num_samples=2048)
    loader = torch.utils.data.DataLoader(TorchDataset(source), batch_size=32, shuffle=True)
    peers = {"`Generator.choice`": (choice(source, 2**22), 3)}
    return Case("shuffled `DataLoader`, 32 x 2,048", 2**22, lambda: sum(1 for _ in loader), peers)


def export_cases() -> Iterator[Case]:
    source = sz.Zipf(seq_len=2048, num_samples=2**15, num_eval_samples=0)
    schema = features(source).arrow_schema
    ready = list(tables(source, "train", range(source.num_samples), schema))

    def default_writer(folder: Path) -> None:
        with pq.ParquetWriter(folder / "a.parquet", schema) as writer:
            for table in ready:
                writer.write_table(table)

    alone = in_new_folder(lambda folder: sz.export(source, folder))
    yield Case(
        "`export`, 2^26 tokens", 2**26, alone, {"pyarrow's default writer": (in_new_folder(default_writer), 1)}, 5
    )
    ready.clear()
    larger = source.replace(num_samples=2**17)
    one, two = (in_new_folder(lambda folder, n=n: sz.export(larger, folder, num_proc=n)) for n in (1, 2))
    yield Case("`export`, 2^28 tokens, two processes", 2**28, two, {"one process": (one, 1.7)}, 3)


def cases() -> Iterator[Case]:
    yield from zipf_cases(32_000)
    yield from zipf_cases(128_256)
    yield markov_case(4096, 256)
    yield markov_case(4, 262_144)
    yield text_case()
    yield load_case()
    yield loader_case()
    yield from export_cases()


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(case: Case) -> None:
    """Takes turns with each peer, so that a busy moment hits both sides, and reports the median ratio."""
    case.ours()
    for peer, (work, target) in case.peers.items():
        pairs = [(seconds(case.ours), seconds(work)) for _ in range(case.repeats)]
        ratio, rate = median(theirs / ours for ours, theirs in pairs), case.units / median(ours for ours, _ in pairs)
        verdict = "" if target is None else f"{target:g}" + (", missed" if ratio < target else "")
        print(f"| {case.name} | {rate / 1e6:.1f} | {peer} | {ratio:.2f} | {verdict} |", flush=True)


def other_figures() -> None:
    for config in (sz.Zipf, sz.Markov):
        # A vocabulary size not used before has no tables yet.
        first = [
            seconds(lambda c=config, i=i: c(vocab_size=31_000 + i, seq_len=64).rows("train", range(16)))
            for i in range(9)
        ]
        print(f"The first 16 x 64 tokens of a new {config.config_name} source: {median(first) * 1e3:.1f} ms")
    with TemporaryDirectory() as folder:
        sz.export(sz.Zipf(seq_len=2048, num_samples=2**13, num_eval_samples=0), folder)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.parquet"))
    print(f"Exported bytes a token: {size / 2**24:.2f} (target: at most 2.5)")

    huge = sz.Markov(seq_len=1000, num_samples=10**9)
    stream = sz.load_dataset(huge, split="train", streaming=True)
    start = seconds(lambda: next(iter(sz.load_dataset(huge, split="train", streaming=True))))
    next(iter(stream))
    state = stream.state_dict()
    state["examples_iterable"]["previous_state"] |= {"shard_idx": 60_000, "shard_example_idx": 29 * 524}
    stream.load_state_dict(state)
    resume = seconds(lambda: next(iter(stream)))
    print(f"A markov stream of 10^12 tokens: first row in {start:.2f} s, deep resume in {resume:.2f} s")


if __name__ == "__main__":
    datasets.disable_progress_bars()
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Work | Millions a second | Beside | Times as fast | Target |\n|---|---|---|---|---|")
    for case in cases():
        if wanted in case.name:
            report(case)
    print()
    other_figures()
