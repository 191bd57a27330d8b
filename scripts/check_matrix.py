"""Runs every planted fault and honest oddity of the tests, over seeds, architectures and lengths of run.

It prints each case that gets other findings than it should, and exits with 1 if there is any.
"""

import argparse
import contextlib
import io
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/helpers"))

import loops
import tiny
import trainers

ARCHITECTURES = ("qwen2", "neox", "olmo2", "phi", "mistral", "stablelm")


def by_hand(seed, steps, device, autocast):
    without_findings = {name: ("", options) for name, options in loops.HONEST.items()}
    without_findings |= {name: ("", options) for name, (_, options) in loops.NOTES.items()}
    for name, (expected, options) in (loops.FAULTS | without_findings).items():
        yield (
            f"loop, {name}",
            [expected.split()],
            [loops.report(**{"seed": seed, "steps": steps, "device": device, "autocast": autocast} | options)],
        )


def under_trainer(seed, steps, device, architecture):
    for name, options in (trainers.FAULTS | trainers.HONEST).items():
        options = {"architecture": architecture, **options}
        options["args"] = {"use_cpu": device == "cpu", **options.get("args", {})}
        with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            reports = trainers.reports(folder, seed=seed, steps=steps, **options)
        yield f"{options['architecture']}, {name}", trainers.expected_codes(name), reports


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1000, 1006))
    parser.add_argument("--steps", type=int, nargs="+", default=(4, 200))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--autocast", choices=("bfloat16", "float16"), help="for the hand-written loop alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    count = wrong = 0
    for seed in options.seeds:
        for steps in options.steps:
            cases = list(by_hand(seed, steps, options.device, options.autocast and getattr(torch, options.autocast)))
            if not options.autocast:
                cases += under_trainer(seed, steps, options.device, ARCHITECTURES[seed % len(ARCHITECTURES)])
            for name, expected, reports in cases:
                found = [tiny.codes(report) for report in reports]
                count += 1
                if found != expected:
                    wrong += 1
                    print(f"seed {seed}, {steps} steps, {name}: expected {expected}, found {found}", flush=True)
    print(f"{count - wrong} of {count} cases are right.")
    sys.exit(bool(wrong))
