"""How tokens repeat and cluster within windows.

Each document is cut, from its start, into windows of 1,024 tokens. Its last window may be shorter.
"""

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.entropy.blocks import Block
from synthetic_zipf.entropy.counts import grown_to_fit
from synthetic_zipf.sampling.compiled import kernel
from synthetic_zipf.sampling.draws import Indices

WINDOW = 1024
GRAMS = (1, 2, 4, 8)
MIN_TAYLOR_WINDOWS = 8

Places = NDArray[np.uint16]


def window_lengths(continues: NDArray[np.bool_]) -> Indices:
    """The length of each window. The first token is taken to begin a window."""
    documents = np.diff(np.flatnonzero(~continues[1:]) + 1, prepend=0, append=len(continues))
    windows = -(-documents // WINDOW)
    lengths = np.full(windows.sum(), WINDOW)
    lengths[windows.cumsum() - 1] = (documents - 1) % WINDOW + 1
    return lengths


class WindowCounts:
    """The n-grams that repeat within their window, and each id's counts over the windows of full length."""

    def __init__(self) -> None:
        # The last window so far. It is not counted yet, since the next block may continue it.
        self._open = Block(np.zeros(0, np.int64), np.zeros(0, np.bool_))
        self._whole_windows = 0
        # For each n: how many n-grams repeat, and how many there are.
        self._grams = np.zeros((len(GRAMS), 2), np.int64)
        self._moments = np.zeros((0, 2), np.int64)  # For each id: the sum of its counts, and of their squares.
        self._places = np.zeros(WINDOW * WINDOW, np.uint16)  # Scratch space for `_count_windows`.

    def add(self, block: Block) -> None:
        """Counts a non-empty block, whose ids are known to be in range."""
        ids, continues = np.append(self._open.ids, block.ids), np.append(self._open.continues, block.continues)
        lengths = window_lengths(continues)
        self._open = Block(ids[-lengths[-1] :], continues[-lengths[-1] :])
        self._moments, self._places = (grown_to_fit(table, int(ids.max())) for table in (self._moments, self._places))
        self._count(ids, lengths[:-1])

    def close(self) -> None:
        """Counts the last window."""
        self._count(self._open.ids, np.array([len(self._open.ids)]))
        self._open = self._open.head(0)

    def repeated_share(self) -> dict[int, float | None]:
        """For each n, the share of n-grams that occurred earlier in their window. None if there are no n-grams."""
        return {
            n: seen / grams if grams else None for n, (seen, grams) in zip(GRAMS, self._grams.tolist(), strict=True)
        }

    def taylor_exponent(self) -> float | None:
        """The least-squares slope of log standard deviation on log mean, over the ids whose count varies."""
        if self._whole_windows < MIN_TAYLOR_WINDOWS:
            return None
        means, mean_squares = self._moments[np.flatnonzero(self._moments[:, 0])].T / self._whole_windows
        variances = mean_squares - means**2
        x, y = np.log(means[variances > 0]), np.log(variances[variances > 0]) / 2
        if not len(x) or x.min() == x.max():
            return None
        x -= x.mean()
        return float((x * y).sum() / (x * x).sum())

    def _count(self, ids: Indices, lengths: Indices) -> None:
        self._whole_windows += int(np.count_nonzero(lengths == WINDOW))
        _count_windows(ids, lengths, self._places, self._grams, self._moments)


@kernel
def _count_windows(ids: Indices, lengths: Indices, places: Places, grams: Indices, moments: Indices) -> None:
    """Adds the repeats in each window to `grams`, and the token counts of each full window to `moments`.

    This is prefix doubling. Each n-gram gets a small label: the position of its last occurrence in the window. Equal
    n-grams have equal labels, so the labels of its two halves make a key for a 2n-gram, with no hashing.

    `places` maps a key to its last position. It is never cleared, since each entry is written before it is read.
    """
    keys, labels, counts = np.zeros(WINDOW, np.uint32), np.zeros(WINDOW, np.uint16), np.zeros(WINDOW, np.int64)
    start = 0
    for length in lengths:
        window = ids[start : start + length]
        start += length
        for level, n in enumerate(GRAMS):
            size, repeats, second_halves = max(0, length - n + 1), 0, labels[n // 2 :]
            for place in range(size):
                keys[place] = window[place] if n == 1 else labels[place] * WINDOW + second_halves[place]
                places[keys[place]] = place
            for place in range(size):
                labels[place] = places[keys[place]]
                repeats += labels[place] != place
            grams[level, 0] += repeats
            grams[level, 1] += size
            if n == 1 and length == WINDOW:
                counts[:] = 0
                for place in range(size):
                    counts[labels[place]] += 1
                for place in range(size):
                    moments[keys[place], 0] += counts[place]
                    moments[keys[place], 1] += counts[place] * counts[place]
