"""Fits a `Markov` source, one parameter at a time.

`zipf_param` sets the unigram entropy, `zipf_offset` the shape of the frequency curve, and `coupling` the bigram
entropy.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from datasets.utils import tqdm
from scipy.optimize import brentq, minimize_scalar

from synthetic_zipf.entropy.measure import measure_blocks
from synthetic_zipf.fitting.twin import Profile, curve_distance, draw_twin, rank_curve
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sampling.information import entropy_bits
from synthetic_zipf.sources.configs.markov import Markov

TOLERANCES = {"unigram_entropy_bits": 0.15, "bigram_entropy_bits": 0.1, "distance": 0.15}

# The range that is searched for each parameter.
_EXPONENTS = (0, 10)
_OFFSETS = (-0.9, 10_000)
_COUPLINGS = (0, 0.99)

_IGNORED_GAP_BITS = 0.01  # An offset is not penalised for missing the unigram entropy by less than this.
_LOG_OFFSET_PRECISION = 0.05  # The offset is searched as log(1 + offset), since it spans several orders of magnitude.
_ROOT_PRECISION = 3e-4  # A little finer than the three decimals that are kept.


def search(vocabulary: dict[str, Any], real: Profile, lengths: Indices) -> Markov:
    """The source whose samples, in documents of these `lengths`, are closest to `real`."""
    unigram_bits, bigram_bits = (float(real.figures[f"{order}_entropy_bits"]) for order in ("unigram", "bigram"))

    def with_exponent(source: Markov) -> Markov:
        def excess_bits(exponent: float) -> float:
            return entropy_bits(rank_curve(draw_twin(source.replace(zipf_param=exponent), lengths))) - unigram_bits

        return source.replace(zipf_param=_root(excess_bits, *_EXPONENTS))

    def with_offset(source: Markov) -> Markov:
        """The offset whose curve is closest, among those that some exponent brings to the right entropy."""

        def candidate(log_offset: float) -> Markov:
            return with_exponent(source.replace(zipf_offset=round(np.expm1(log_offset), 2)))

        def cost(log_offset: float) -> float:
            shares = rank_curve(draw_twin(candidate(log_offset), lengths))
            gap_bits = abs(entropy_bits(shares) - unigram_bits)
            return curve_distance(shares, real.curve) + max(0, gap_bits - _IGNORED_GAP_BITS)

        options = {"xatol": _LOG_OFFSET_PRECISION}
        return candidate(minimize_scalar(cost, bounds=np.log1p(_OFFSETS), method="bounded", options=options).x)

    def with_coupling(source: Markov) -> Markov:
        def excess_bits(coupling: float) -> float:
            measured = measure_blocks(draw_twin(source.replace(coupling=coupling), lengths))
            return float(measured["bigram_entropy_bits"]) - bigram_bits

        return source.replace(coupling=_root(excess_bits, *_COUPLINGS))

    source = Markov(**vocabulary, coupling=0)
    # A strong coupling repeats tokens, which lowers the measured unigram entropy a little. So fit both again.
    steps = (with_offset, with_coupling, with_exponent, with_coupling)
    for step in tqdm(steps, desc="Fitting", unit=" steps", leave=False):
        source = step(source)
    return source


def _root(decreasing: Callable[[float], float], low: float, high: float) -> float:
    """Where a decreasing function crosses zero, to three decimals. If it never does, the end that comes closest."""
    decreasing = cache(decreasing)
    if decreasing(low) <= 0:
        return low
    if decreasing(high) >= 0:
        return high
    return round(float(brentq(decreasing, low, high, xtol=_ROOT_PRECISION)), 3)
