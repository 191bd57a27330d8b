"""Loading, exporting and reading back."""

from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet as pq
from timing import Case, Work, in_new_folder

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.loading.tables import features, tables


def cases() -> Iterator[Case]:
    datasets.disable_progress_bars()
    yield load_case()
    yield unpadded_case()
    yield from chat_cases()
    yield measure_case()
    yield from rows_cases()
    yield from export_cases()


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


def unpadded_case() -> Case:
    source = sz.Zipf(seq_len=2048, min_seq_len=16, num_samples=4096)

    def load(padded: bool) -> Work:
        return in_new_folder(lambda folder: sz.load_dataset(source, split="train", padded=padded, cache_dir=folder))

    return Case("cold `load_dataset`, `padded=False`", 2**22, load(False), {"the same, padded": (load(True), None)}, 5)


def chat_cases() -> Iterator[Case]:
    def load(source: sz.Source) -> Work:
        return in_new_folder(lambda folder: sz.load_dataset(source, split="train", cache_dir=folder))

    for rows, words in ((10_000, 32), (2**18, 32), (2**12, 2048)):
        sizes = {"num_samples": rows, "seq_len": words, "min_seq_len": None}
        peers = {"`text=True` rows of the same law": (load(sz.Recall.tiny(text=True, **sizes)), 0.5)}
        yield Case(
            f"cold `load_dataset` of `chat`, {rows:,} x {words:,}", rows * words, load(sz.Chat(**sizes)), peers, 5
        )


def measure_case(rows: int = 2**16) -> Case:
    chats = sz.load_dataset("chat", split="train", num_samples=rows, min_seq_len=None, keep_in_memory=True)
    texts = sz.load_dataset(sz.Recall.tiny(text=True, num_samples=rows), split="train", columns="text")
    peers: dict[str, tuple[Work, float | None]] = {"a `text` column": (partial(sz.measure, texts), None)}
    return Case("`measure` on `messages`", 32 * rows, partial(sz.measure, chats), peers, 5)


def rows_cases() -> Iterator[Case]:
    for config, rows in (("zipf", 2**14), ("chat", 2**17), ("domain-text", 2**17)):
        dataset = sz.load_dataset(config, split="train", num_samples=rows, keep_in_memory=True)
        peers = {"`Dataset.to_json`, given the rows": (in_new_folder(partial(to_json, dataset)), 1)}
        ours = in_new_folder(partial(print_rows, ["rows", config, "--num-samples", str(rows)]))
        yield Case(f"`rows {config}`, {rows:,} rows", rows * sz.source_of(dataset).row_tokens, ours, peers, 5)


def to_json(dataset: datasets.Dataset, folder: Path) -> None:
    dataset.to_json(folder / "rows.jsonl")


def print_rows(arguments: list[str], folder: Path) -> None:
    with (folder / "rows.jsonl").open("w") as file, redirect_stdout(file):
        main(arguments)


def export_cases() -> Iterator[Case]:
    source = sz.Zipf(seq_len=2048, num_samples=2**15, num_eval_samples=0)
    schema = features(source).arrow_schema
    ready = list(tables(source, "train", range(source.num_samples), schema))

    def default_writer(folder: Path) -> None:
        with pq.ParquetWriter(folder / "a.parquet", schema) as writer:
            for table in ready:
                writer.write_table(table)

    export = in_new_folder(lambda folder: sz.export(source, folder))
    peers: dict[str, tuple[Work, float | None]] = {
        "pyarrow's default writer, given the rows": (in_new_folder(default_writer), 1),
        "the same on one core": (in_new_folder(lambda folder: sz.export(source, folder, num_proc=1)), 1.7),
    }
    yield Case("`export`, 2^26 tokens", 2**26, export, peers, 5)
    flat = in_new_folder(lambda folder: sz.export_bin(source, folder))
    yield Case("`export_bin`, 2^26 tokens", 2**26, flat, {"`export`": (export, 5)}, 5)
    for format in ("npy", "llmc"):
        other = in_new_folder(partial(sz.export_bin, source, format=format))
        yield Case(f"`export_bin`, 2^26 tokens, `{format}`", 2**26, other, {"`megatron`": (flat, None)}, 5)
