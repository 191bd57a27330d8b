"""Compares every honest and faulty pair of the tests, over seeds, architectures and precisions.

It prints each pair that comes out wrong, and exits with 1 if there is any. Faults are planted in float32 alone, since
bfloat16 may hide a small one.
"""

import argparse
import sys
import warnings
from itertools import product
from pathlib import Path

import transformers

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/helpers"))

import pairs

MODELS = (("llama", 6), ("gpt2", 2), ("mixtral", 2))
PRECISIONS = (None, "bf16 autocast", "bf16 weights")


def results(seed, steps):
    """For each pair: its name, the figure that should part, and the comparison."""
    for (architecture, layers), precision in product(MODELS, PRECISIONS):
        options = {"seed": seed, "architecture": architecture, "layers": layers, "precision": precision}
        cases = dict.fromkeys(pairs.HONEST) | ({} if precision else pairs.FAULTS)
        for name, figure in cases.items():
            comparison = pairs.comparison(name, steps=8 if figure else steps, **options)
            yield f"{name}, {options}", figure, comparison


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000])
    parser.add_argument("--steps", type=int, default=500, help="of an honest pair")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    count = wrong = 0
    for seed in arguments.seeds:
        for name, figure, comparison in results(seed, arguments.steps):
            count += 1
            if comparison.figure != figure:
                wrong += 1
                print(f"{name}: expected {figure}. {comparison}", flush=True)
    print(f"{count - wrong} of {count} pairs are right.")
    sys.exit(bool(wrong))
