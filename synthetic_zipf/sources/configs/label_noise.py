"""The `label_noise` parameter, and the best accuracy and loss that a classifier can reach with it."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from synthetic_zipf.sampling.draws import Indices, Stream, chance, integers, read_bits
from synthetic_zipf.sampling.information import NATS_PER_BIT, entropy_nats

LabelNoise = Annotated[
    float,
    Field(ge=0, le=1, description="Each row's chance of another class's label; below (K - 1) / K for K classes."),
]


def check_noise(noise: float, classes: int) -> None:
    limit = (classes - 1) / classes
    if noise >= limit:
        raise ValueError(
            f"label_noise={noise} leaves nothing to learn with {classes} classes: use less than {limit:g}."
        )


def with_noise(labels: Indices, stream: Stream, rows: Indices, noise: float, classes: int) -> Indices:
    """`labels`, each replaced with probability `noise` by one of the other classes."""
    if noise == 0:
        return labels
    bits = read_bits(stream, rows, 2)
    others = (labels + 1 + integers(bits[:, 1], classes - 1)) % classes
    return np.where(chance(bits[:, 0], noise), others, labels)


def label_metrics(noise: float, classes: int) -> dict[str, float]:
    nats = entropy_nats(np.array([noise, 1 - noise])) + noise * math.log(classes - 1)
    return {"label_entropy_bits": nats / NATS_PER_BIT, "best_accuracy": 1 - noise}
