"""Trains tiny models, prints what `watch` says of them, and draws the figures in docs/."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from transformers import LlamaConfig, LlamaForCausalLM, MistralConfig, MistralForCausalLM

import synthetic_zipf as sz

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
STEPS = 300


def train(model, source, edit_labels=lambda labels: labels):
    """Returns the loss that the loop saw at each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    losses = []
    for step in range(STEPS):
        batch = sz.training.TorchDataset(source)[32 * step : 32 * step + 32]
        loss = model(batch["input_ids"], labels=edit_labels(batch["labels"])).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def shifted(labels):
    """The fault: Llama shifts its labels itself."""
    return F.pad(labels[:, 1:], (0, 1), value=-100)


def loss_figure():
    """Both losses fall alike, so the curve alone would not show the fault."""
    source = sz.Recall.tiny()
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for edit_labels in (lambda labels: labels, shifted):
        torch.manual_seed(0)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=32, **SIZES))
        with sz.training.watch(model, source) as run:
            losses = train(model, source, edit_labels)
        print(report := run.report(), end="\n\n")
        axes.plot(losses, linewidth=1, label=": ".join([report.verdict, *(f.code for f in report.findings)]))
    axes.axhline(report.unigram_nats, color="grey", linestyle=":", linewidth=1, label="unigram")
    axes.axhline(report.floor_nats, color="black", linestyle="--", linewidth=1, label="floor")
    axes.set(xlabel="Step", ylabel="Training loss, nats")
    axes.legend()
    return figure


def lags_figure():
    source = sz.Recall.tiny(vocab_size=64, zipf_param=0, repeat=0.5, min_lag=1, max_lag=10, lag_exponent=0)
    torch.manual_seed(0)
    model = MistralForCausalLM(MistralConfig(vocab_size=64, num_key_value_heads=2, sliding_window=6, **SIZES))
    train(model, source)
    print(lags := sz.training.loss_by_lag(model, source))
    return lags.plot()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="where to save loss.png and lags.png")
    folder = parser.parse_args().folder
    for name, figure in {"loss.png": loss_figure(), "lags.png": lags_figure()}.items():
        if folder:
            figure.savefig(folder / name, dpi=120)
