"""Trains one healthy and one faulty tiny model, and prints what `check` says of each. Needs the `train` extra."""

import argparse
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    default_data_collator,
    set_seed,
)

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, track_entropy

SOURCE = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=16, num_eval_samples=256)


def shifting_collator(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The fault: Llama shifts its labels itself."""
    batch = default_data_collator(rows)
    batch["labels"] = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)
    return batch


def train(collator: Callable[..., Any]) -> Trainer:
    set_seed(0)
    config = LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    with TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=200,
            learning_rate=0.01,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=128,
            eval_strategy="steps",
            eval_steps=10,
            eval_on_start=True,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        data = {"train_dataset": TorchDataset(SOURCE), "eval_dataset": TorchDataset(SOURCE, "validation")}
        trainer = Trainer(LlamaForCausalLM(config), arguments, collator, **data)
        trainer.remove_callback(PrinterCallback)
        track_entropy(trainer, SOURCE)
        trainer.train()
    return trainer


def plot(trainers: dict[str, Trainer], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, trainer in trainers.items():
        logs = [entry for entry in trainer.state.log_history if "eval_floor_nats" in entry]
        axes.plot([e["step"] for e in logs], [e["eval_floor_nats"] + e["eval_excess_nats"] for e in logs], label=name)
    axes.axhline(logs[0]["eval_floor_nats"], color="black", linestyle="--", linewidth=1, label="floor")
    axes.set(xlabel="Step", ylabel="Next-token loss, nats")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE.png", help="draw both loss curves; needs matplotlib")
    plot_path = parser.parse_args().plot
    trainers = {"healthy": train(default_data_collator), "labels shifted twice": train(shifting_collator)}
    for name, trainer in trainers.items():
        print(f"== {name}\n{check(trainer, SOURCE)}\n")
    if plot_path:
        plot(trainers, plot_path)
