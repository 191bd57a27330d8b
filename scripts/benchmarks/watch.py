"""Prints what `watch` adds to a training step."""

import sys
from contextlib import nullcontext
from functools import partial
from statistics import median
from time import perf_counter

import torch
import transformers as tf

import synthetic_zipf as sz


def llama(vocab_size, width, layers):
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": max(2, width // 64)}
    return tf.LlamaForCausalLM(tf.LlamaConfig(vocab_size=vocab_size, num_hidden_layers=layers, **sizes))


def distilgpt2():
    return tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


# The model, the source, the rows of a batch, the steps of a run, the pairs of runs, and the target.
CASES = {
    "One-layer Llama of width 32, 32 x 32": (partial(llama, 32, 32, 1), sz.Recall.tiny(), 32, 300, 15, 1 / 5),
    "Four-layer Llama of width 256, 16 x 128": (
        partial(llama, 1000, 256, 4),
        sz.Recall(vocab_size=1000),
        16,
        40,
        3,
        1 / 20,
    ),
    "distilgpt2, 4 x 128": (distilgpt2, sz.Recall(vocab_size=50_257), 4, 24, 3, 1 / 20),
}


def seconds_of_run(model, source, batches, is_watched):
    """From entering the block to leaving it, so the costs that come once are included."""
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    start = perf_counter()
    with sz.training.watch(model, source) if is_watched else nullcontext():
        for batch in batches:
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return perf_counter() - start


def measure(model, source, rows, steps, pairs):
    """The seconds of a plain step, and the share that `watch` adds."""
    dataset = sz.training.TorchDataset(source)
    batches = [dataset[rows * step : rows * (step + 1)] for step in range(steps)]
    seconds_of_run(model, source, batches[:2], True)
    # In turns, so that a busy moment hits both sides.
    times = [[seconds_of_run(model, source, batches, watched) for watched in (False, True)] for _ in range(pairs)]
    return median(plain for plain, _ in times) / steps, median(watched / plain for plain, watched in times) - 1


if __name__ == "__main__":
    tf.logging.set_verbosity_error()
    print("| Model and batch | Steps | Seconds a step | `watch` adds | Target |\n|---|---|---|---|---|")
    for name, (build, source, rows, steps, pairs, target) in CASES.items():
        if " ".join(sys.argv[1:]) in name:
            seconds, added = measure(build(), source, rows, steps, pairs)
            missed = ", missed" if added > target else ""
            print(f"| {name} | {steps} | {seconds:.2g} | {added:.1%}{missed} | {target:.0%} |", flush=True)
