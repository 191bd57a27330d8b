"""Fine-tunes one-layer models on `chat` under a stock SFTTrainer, in each style, with each loss, padded and packed.

Prints a line for each run, and exits with 1 unless all are `ok` and close 80% of the gap.
"""

import argparse
import itertools
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
import transformers as tf

import synthetic_zipf as sz

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))
import fine_tuning

MIN_GAP_CLOSED = 0.8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--tokenizer", help="a Hub name, in place of the tiny tokenizer")
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    tf.logging.set_verbosity_error()
    tokenizer = tf.AutoTokenizer.from_pretrained(arguments.tokenizer) if arguments.tokenizer else sz.tiny_tokenizer()

    failures = 0
    choices = arguments.seeds, fine_tuning.STYLES, (True, False), (False, True), ("llama", "gpt2")
    for seed, style, on_reply, packed, architecture in itertools.product(*choices):
        source = sz.Chat(style=style, tokenizer=tokenizer, seed=seed)
        net = fine_tuning.model(tokenizer, architecture, seed)
        with TemporaryDirectory() as folder:
            trainer = fine_tuning.trainer(folder, source, tokenizer, net, on_reply=on_reply, packed=packed)
            report, evaluation = fine_tuning.watched(trainer, source)
        failures += report.verdict != "ok" or evaluation["eval_gap_closed"] < MIN_GAP_CLOSED
        print(
            f"seed {seed} {style} {'reply' if on_reply else 'all'} {'packed' if packed else 'padded'} {architecture}:",
            f"{report.verdict}, gap closed {evaluation['eval_gap_closed']:.3f},",
            f"floor {evaluation['eval_floor_nats']:.3f}",
            *(finding.code for finding in [*report.findings, *report.notes]),
            flush=True,
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
