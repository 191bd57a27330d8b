"""Draws class labels as a series of random permutations, so that every prefix of a dataset is balanced."""

import numpy as np

from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Indices, Stream
from synthetic_zipf.sampling.pcg64 import fill_bits, seeded

_HALF = np.uint64(32)


def balanced(stream: Stream, rows: Indices, count: int) -> Indices:
    """A value from 0 to `count` - 1 for each row. Each aligned block of `count` rows holds every value once.

    A block's values are the stable argsort of its random outputs.
    """
    order = rows.argsort()
    blocks, places = np.divmod(rows[order], count)
    values = np.empty(len(rows), np.int64)
    _select(stream, blocks, places, count, order, values)
    return values


@kernel
def _select(stream: Stream, blocks: Indices, places: Indices, count: int, order: Indices, values: Indices) -> None:
    """Finds entry `places[i]` of the argsort of block `blocks[i]`, without sorting the whole block.

    A counting sort puts the block's outputs into buckets of about four. Only the bucket that holds the wanted entry is
    then ranked.
    """
    origin, buckets = seeded(stream), np.uint64(count // 4 + 1)
    bits, dealt, firsts = np.empty(count, np.uint64), np.empty(count, np.uint32), np.empty(count // 4 + 2, np.uint32)
    for i in range(len(blocks)):
        if i == 0 or blocks[i] != blocks[i - 1]:
            fill_bits(origin, blocks, count, i * count, bits)
            for bucket in range(len(firsts)):
                firsts[bucket] = 0
            for output in bits:
                firsts[(output >> _HALF) * buckets >> _HALF] += 1
            for bucket in range(1, len(firsts)):
                firsts[bucket] += firsts[bucket - 1]
            for value in range(count):
                bucket = (bits[value] >> _HALF) * buckets >> _HALF
                firsts[bucket] -= 1
                dealt[firsts[bucket]] = value

        at = np.int64((bits[dealt[places[i]]] >> _HALF) * buckets >> _HALF)
        for one in range(firsts[at], firsts[at + 1]):
            place, mine = np.int64(firsts[at]), (bits[dealt[one]], dealt[one])
            for other in range(firsts[at], firsts[at + 1]):
                place += (bits[dealt[other]], dealt[other]) < mine
            if place == places[i]:
                values[order[i]] = dealt[one]
