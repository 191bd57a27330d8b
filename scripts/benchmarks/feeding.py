"""A Trainer's own loader, for each way of feeding it."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import transformers
from drawing import RandintDataset
from timing import Case, Work

import synthetic_zipf as sz

_TOKENS = 2**19


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as folder:
        for length in (128, 2048):
            source = sz.Markov(seq_len=length, num_samples=_TOKENS // length)
            loaded = sz.load_dataset(source, split="train", cache_dir=folder)
            stream = sz.load_dataset(source, split="train", streaming=True)
            ways = {
                "`TorchDataset`": sz.training.TorchDataset(source),
                'cached, `with_format("torch")`': loaded.with_format("torch"),
                "cached, as loaded": loaded,
                'a stream, `with_format("torch")`': stream.with_format("torch"),
            }
            peers = {"a `Dataset` that calls `randint`": (epoch(RandintDataset(length, len(loaded)), folder), None)}
            for name, dataset in ways.items():
                yield Case(f"a Trainer's loader, 32 x {length:,}: {name}", _TOKENS, epoch(dataset, folder), peers, 5)


def epoch(dataset: Any, folder: str) -> Work:
    config = transformers.LlamaConfig(vocab_size=32, hidden_size=32, num_hidden_layers=0, num_attention_heads=2)
    args = transformers.TrainingArguments(folder, per_device_train_batch_size=32, max_steps=1, use_cpu=True)
    trainer = transformers.Trainer(transformers.LlamaForCausalLM(config), args, train_dataset=dataset)
    loader = trainer.get_train_dataloader()
    return lambda: sum(1 for _ in loader)
