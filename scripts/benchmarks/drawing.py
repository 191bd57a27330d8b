"""Drawing, scoring and counting in memory."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.stats.sampling import DiscreteAliasUrn
from timing import Case, Work

import synthetic_zipf as sz
from synthetic_zipf.sampling.draws import zipf_weights
from synthetic_zipf.sources.configs.reviews.frames import frame_groups
from synthetic_zipf.sources.reader import THREADS_FROM_TOKENS
from synthetic_zipf.training import TorchDataset

RANDINT, URN, CHOICE = "`torch.randint`", "SciPy's alias urn", "`Generator.choice`"
SHAPES = [(4, 64), (8, 512), (32, 2048), (256, 4096), (8192, 2048)]
ZIPF_TARGETS = {RANDINT: [0.15, 0.5, 0.8, 1.3, 3], URN: [None, None, 3, None, 5], CHOICE: [None] * 4 + [12]}


def cases() -> Iterator[Case]:
    for size in (32_000, 128_256):
        yield from function_cases(size)
    for length in (128, 2048):
        yield from torch_cases(length)
    yield from source_cases()
    yield entropy_case()
    yield uneven_case()
    yield text_case()


def function_cases(size: int) -> Iterator[Case]:
    """Each call has a new seed, as in a training loop."""
    p, rng, seeds = sz.Zipf(vocab_size=size).marginal.probabilities.copy(), np.random.default_rng(0), itertools.count()
    urn = DiscreteAliasUrn(p, random_state=rng)

    def call(function: Any, shape: tuple[int, int]) -> object:
        return function(*shape, size, seed=next(seeds))

    for i, shape in enumerate(SHAPES):
        tokens, name = shape[0] * shape[1], f"{shape[0]:,} x {shape[1]:,}, {size:,} ids"
        randint = partial(torch.randint, size, shape)
        others: dict[str, Work] = {
            RANDINT: randint,
            "NumPy's uniform `integers`": partial(rng.integers, size, size=shape),
            URN: partial(urn.rvs, tokens),
            CHOICE: partial(rng.choice, len(p), tokens, p=p),
        }
        targets = {peer: row[i] for peer, row in ZIPF_TARGETS.items() if size == 32_000}
        peers = {peer: (work, targets.get(peer)) for peer, work in others.items()}
        zipf = Case(f"zipf tokens, {name}", tokens, partial(call, sz.generate_zipfian_tokens, shape), peers, 7)
        peers = {RANDINT: (randint, 0.35 if (size, shape) == (32_000, (32, 2048)) else None)}
        markov = Case(f"markov tokens, {name}", tokens, partial(call, sz.generate_zipfian_markov_tokens, shape), peers)
        for case in (zipf, markov):
            yield case
            if tokens >= THREADS_FROM_TOKENS:
                yield replace(case, name=f"{case.name}, one thread", peers={RANDINT: (randint, None)}, one_thread=True)


class RandintDataset(torch.utils.data.Dataset[dict[str, torch.Tensor]]):
    def __init__(self, length: int, count: int) -> None:
        self.length, self.count = length, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        ids = torch.randint(32_000, (self.length,))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}


def torch_cases(length: int, count: int = 1024) -> Iterator[Case]:
    def epoch(dataset: Any) -> Work:
        loader = torch.utils.data.DataLoader(dataset, batch_size=32, shuffle=True)
        return lambda: sum(1 for _ in loader)

    peer, theirs = "a `Dataset` that calls `randint`", RandintDataset(length, count)
    for config, target in ((sz.Zipf, 1), (sz.Markov, 0.6), (sz.Recall, None)):
        ours = TorchDataset(config(seq_len=length, num_samples=count))
        name = f"shuffled `DataLoader`, {config.config_name}, 32 x {length:,}"
        yield Case(name, count * length, epoch(ours), {peer: (epoch(theirs), target)})
    zipf = TorchDataset(sz.Zipf(seq_len=length))
    peers = {peer: (lambda: theirs[777], 0.3 if length == 128 else None)}
    yield Case(f"one `TorchDataset` item of {length:,}", length, lambda: zipf[777], peers)


def source_cases(count: int = 2048, length: int = 2048) -> Iterator[Case]:
    def rows(source: sz.Source, indices: Any = range(count)) -> Work:
        return partial(source.rows, "train", indices)

    tokens, markov, recall = count * length, sz.Markov(seq_len=length), sz.Recall(seq_len=length)
    p = markov.marginal.probabilities
    choice = partial(np.random.default_rng(0).choice, len(p), tokens, p=p)
    yield Case("zipf `rows`", tokens, rows(sz.Zipf(seq_len=length)), {CHOICE: (choice, 8)}, 5)
    yield Case("markov `rows`", tokens, rows(markov), {CHOICE: (choice, 4)}, 5)
    for name, source, target in (
        ("recall `rows`", recall, 0.5),
        ("markov `rows`, padded", markov.replace(min_seq_len=16), None),
        ("markov `rows`, packed, with EOS", markov.replace(min_seq_len=16, packed=True, eos_token_id=0), None),
        ("classification `rows`", sz.Classification(seq_len=length), None),
    ):
        yield Case(name, tokens, rows(source), {"markov `rows`": (rows(markov), target)})
    for source, target in ((markov, 0.5), (recall, 0.05)):
        scoring = partial(source.log_prob, rows(source)())
        yield Case(f"{source.config_name} `log_prob`", tokens, scoring, {"drawing those rows": (rows(source), target)})

    many = sz.Classification(vocab_size=400_000, num_classes=65_536, num_samples=10**7)
    scattered = np.random.default_rng(0).integers(10**7, size=32)
    peers = {"the same with 2 classes": (rows(many.replace(num_classes=2), scattered), None)}
    yield Case("classification, 32 scattered rows, 65,536 classes", 32 * 32, rows(many, scattered), peers)


def entropy_case() -> Case:
    tokens = sz.generate_zipfian_tokens(4096, 2048)

    def formula() -> object:
        shares = np.bincount(tokens.numpy().ravel()) / tokens.numel()
        return -(shares[shares > 0] * np.log2(shares[shares > 0])).sum()

    ours, peers = partial(sz.compute_empirical_entropy, tokens), {"`np.bincount` and the formula": (formula, 1.5)}
    return Case("`compute_empirical_entropy`, 2^23 tokens", 2**23, ours, dict(peers))


def uneven_case() -> Case:
    rows = [[1, 2, 3]] * 20_000 + [[1] * 1_100_000]
    long_last, long_first = (partial(sz.measure, pa.table({"input_ids": order})) for order in (rows, rows[::-1]))
    peers = {"the same with the long row last": (long_last, None)}
    return Case("`measure`, one long row before 20,000 short ones", 1_160_000, long_first, dict(peers))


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
