"""Asides: neutral sentences around a review's verdict. They affect neither its label nor its split."""

import re
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthetic_zipf.sampling.draws import Bits, integers
from synthetic_zipf.sources.configs.reviews import word_files

DRAWS_PER_ROW = 4


@cache
def sentences() -> tuple[str, ...]:
    return tuple(word_files.built_in("asides.yaml"))


def with_asides(verdicts: pa.Array, most: int, bits: Bits) -> pa.Array:
    """Adds 0 to `most` asides to each verdict. Their number and the verdict's position among them are uniform."""
    size = len(sentences())
    counts = 1 + integers(bits[:, 0], most + 1)
    offsets = np.append(0, counts.cumsum())
    row = np.repeat(np.arange(len(counts)), counts)
    # The list's length is prime, so a fixed step visits every sentence before it repeats one.
    first, step = integers(bits[:, 1], size), 1 + integers(bits[:, 2], size - 1)
    chosen = (first[row] + step[row] * (np.arange(len(row)) - offsets[row])) % size
    chosen[offsets[:-1] + integers(bits[:, 3], counts)] = size + np.arange(len(counts))
    strings = pa.concat_arrays([pa.array(sentences()), verdicts])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, strings.take(chosen)), " ")


def without_asides(text: str) -> str:
    asides = set(sentences())
    return " ".join(sentence for sentence in re.split(r"(?<=\.) ", text) if sentence not in asides)
