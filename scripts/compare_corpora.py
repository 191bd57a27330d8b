"""Prints the table of docs/fitting.md: each corpus beside its two fits."""

import argparse
import time
from pathlib import Path

import synthetic_zipf as sz
from synthetic_zipf.fitting.twin import flat_figures

COLUMNS = {
    "unigram_entropy_bits": ("Unigram bits", ".2f"),
    "bigram_entropy_bits": ("Bits given the previous", ".2f"),
    **{f"repeated_share_{n}": (f"Repeated {n}-grams", ".3f") for n in (1, 2, 4, 8)},
    "taylor_exponent": ("Taylor exponent", ".3f"),
    "distance": ("Distance", ".3f"),
    "seconds": ("CPU seconds", ".0f"),
}


def row(corpus, kind, figures, misses=()):
    cells = (
        f"{figures[name]:{style}}{' **miss**' * (name in misses)}" if name in figures else ""
        for name, (_, style) in COLUMNS.items()
    )
    return f"| {corpus} | {kind} | {' | '.join(cells)} |"


def rows(path, tokenizer):
    for config in ("recall", "markov"):
        start = time.process_time()
        result = sz.fit(path, tokenizer, config=config)
        ends = {"distance": result.distance, "seconds": time.process_time() - start}
        if config == "recall":
            yield row(f"{path.stem}, {result.real['tokens']:,} tokens", "real", flat_figures(result.real))
        yield row("", f"`{config}`", flat_figures(result.synthetic) | ends, result.misses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", type=Path, metavar="CORPUS")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    arguments = parser.parse_args()
    print(f"| Corpus | | {' | '.join(title for title, _ in COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 2)}|")
    for path in arguments.corpora:
        print(*rows(path, arguments.tokenizer), sep="\n", flush=True)
