"""Prints what the report of `watch`, and `check(trainer)`, cost, in training steps."""

import sys
from functools import partial
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import torch
import transformers as tf

import synthetic_zipf as sz

TARGET_STEPS = 5
REPEATS = 3


def distilgpt2():
    return tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


def gpt2(**sizes):
    return tf.GPT2LMHeadModel(tf.GPT2Config(n_head=2, **sizes))


FEW_IDS = sz.Recall.tiny(min_token_id=1000, vocab_size=1032, min_seq_len=16)
CASES = {
    "distilgpt2, 16 x 32, padded": (distilgpt2, FEW_IDS, 16),
    "distilgpt2, 4 x 128": (distilgpt2, sz.Recall(vocab_size=50_257, seq_len=128), 4),
    "distilgpt2, 8 x 128": (distilgpt2, sz.Recall(vocab_size=50_257, seq_len=128), 8),
    "distilgpt2, 4 x 32, padded": (distilgpt2, FEW_IDS, 4),
    "Width 64, 50,257 ids, 4 x 512": (
        partial(gpt2, n_embd=64, n_layer=2),
        sz.Recall(vocab_size=50_257, seq_len=512),
        4,
    ),
    "Width 32, 32 ids, 32 x 32": (partial(gpt2, vocab_size=32, n_embd=32, n_layer=1), sz.Recall.tiny(), 32),
}


def measure(model, source, rows):
    """The seconds of a plain step, and the other costs as multiples of that."""
    model.loss_type = "ForCausalLM"
    dataset, starts = sz.training.TorchDataset(source), count(0, rows)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-5)

    def step():
        start = next(starts)
        model(**dataset[start : start + rows]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    with sz.training.watch(model, source) as run:
        timeit(step, number=3)
    # In turns, so that a busy moment hits both sides.
    pairs = [(timeit(step, number=2) / 2, timeit(run.report, number=1)) for _ in range(REPEATS)]
    seconds = median(plain for plain, _ in pairs)
    with TemporaryDirectory() as folder:
        args = tf.TrainingArguments(folder, per_device_train_batch_size=rows, report_to=[], use_cpu=True)
        trainer = tf.Trainer(model, args, train_dataset=dataset)
        check = timeit(lambda: sz.training.check(trainer, source), number=1)
    return seconds, median(report / plain for plain, report in pairs), check / seconds


if __name__ == "__main__":
    tf.logging.set_verbosity_error()
    print("| Model and batch | Seconds a step | `report()`, in steps | `check(trainer)`, in steps |\n|---|---|---|---|")
    for name, (build, source, rows) in CASES.items():
        if " ".join(sys.argv[1:]) in name:
            seconds, report, check = measure(build(), source, rows)
            missed = f" (over {TARGET_STEPS})" if report > TARGET_STEPS else ""
            print(f"| {name} | {seconds:.3g} | {report:.1f}{missed} | {check:.1f} |", flush=True)
