"""Prints the table of docs/fitting.md: each file beside uniform noise, the default Zipf law and its own fit."""

import sys
from pathlib import Path

import numpy as np

import synthetic_zipf as sz
from synthetic_zipf.fitting.result import curve, curve_distance

TOKENIZER = "openai-community/gpt2"


def row(corpus: str, kind: str, measured: dict, distance: str) -> str:
    figures = (f"{measured[name]:.2f}" for name in ("unigram_entropy_bits", "bigram_entropy_bits"))
    return f"| {corpus} | {kind} | {' | '.join(figures)} | {distance} |"


if __name__ == "__main__":
    print("| Corpus | Tokens from | Unigram bits | Bits given the previous token | Distance |\n|---|---|---|---|---|")
    for path in map(Path, sys.argv[1:]):
        result = sz.fit(path, TOKENIZER)
        tokens, fitted = result.real["tokens"], result.source
        print(row(f"{path.name}, {tokens:,} tokens", "the corpus", result.real, ""))
        for kind, exponent in (("uniform noise", 0), ("default `zipf`", sz.Zipf().zipf_param)):
            source = sz.Zipf(**sz.tokenizer_params(TOKENIZER), zipf_param=exponent, seq_len=tokens)
            ids = source.rows("train", [0])["input_ids"][0]
            print(row("", kind, sz.measure(ids), f"{curve_distance(curve(np.bincount(ids)), result.real_curve):.3f}"))
        kind = f"fitted: {fitted.zipf_param:g}, {fitted.zipf_offset:g}, {fitted.coupling:g}"
        missed = "".join(f" (**miss**: {name})" for name in result.misses)
        print(row("", kind, result.synthetic, f"{result.distance:.3f}{missed}"))
