"""Prints how often a pretrained sentiment model agrees with the labels of each built-in domain.

The tests pin these rows, so the result can change only with a new data version. Run it then.
"""

import sys

import numpy as np
import transformers

import synthetic_zipf as sz

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROWS, MIN_AGREEMENT = 1_000, 0.95

if __name__ == "__main__":
    classify = transformers.pipeline("sentiment-analysis", MODEL)
    agreements = []
    for domain in sz.DEFAULT_DOMAINS:
        rows = sz.DomainText(domains=domain).rows("train", range(ROWS))
        is_positive = [found["label"] == "POSITIVE" for found in classify(list(rows["text"]), batch_size=25)]
        agreements.append(np.mean(is_positive == rows["label"]))
        print(f"{domain}: {agreements[-1]:.1%}", flush=True)
    sys.exit(int(min(agreements) < MIN_AGREEMENT))
