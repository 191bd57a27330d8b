"""Prints the least and the most of the gap that one-layer models close on `Recall.tiny()`, over ten seeds."""

import sys
from itertools import product
from pathlib import Path

import transformers

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/helpers"))

import tiny

if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    cases = [*product(tiny.LAYOUTS, [None]), *product(["padded"], ["positions", "attention"])]
    for architecture, (layout, without) in product(("llama", "gpt2", "neox"), cases):
        gaps = [tiny.gap_closed_on_recall(architecture, layout, seed, without) for seed in range(10)]
        print(
            f"{architecture}, {layout}, without {without or 'nothing'}: {min(gaps):.0%} to {max(gaps):.0%}", flush=True
        )
