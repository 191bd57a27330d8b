"""Three numbers: the exponent sets the unigram entropy, the offset the curve's shape, and the coupling the context."""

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
_OFFSETS = (-0.9, 10_000)


def search(vocabulary: dict[str, Any], real: Profile, lengths: Indices) -> Markov:
    unigram_bits, bigram_bits = (float(real.figures[f"{order}_entropy_bits"]) for order in ("unigram", "bigram"))

    def with_exponent(source: Markov) -> Markov:
        def surplus(exponent: float) -> float:
            return entropy_bits(rank_curve(draw_twin(source.replace(zipf_param=exponent), lengths))) - unigram_bits

        return source.replace(zipf_param=_root(surplus, 0, 10))

    def with_offset(source: Markov) -> Markov:
        """The offset whose curve is closest, among those that some exponent brings to the right entropy."""

        def candidate(log_head: float) -> Markov:
            return with_exponent(source.replace(zipf_offset=round(np.expm1(log_head), 2)))

        def cost(log_head: float) -> float:
            shares = rank_curve(draw_twin(candidate(log_head), lengths))
            return curve_distance(shares, real.curve) + max(0, abs(entropy_bits(shares) - unigram_bits) - 0.01)

        return candidate(minimize_scalar(cost, bounds=np.log1p(_OFFSETS), method="bounded", options={"xatol": 0.05}).x)

    def with_coupling(source: Markov) -> Markov:
        def surplus(coupling: float) -> float:
            measured = measure_blocks(draw_twin(source.replace(coupling=coupling), lengths))
            return float(measured["bigram_entropy_bits"]) - bigram_bits

        return source.replace(coupling=_root(surplus, 0, 0.99))

    source = Markov(**vocabulary, coupling=0)
    # A strong coupling repeats tokens, which lowers the measured unigram entropy a little; hence the second round.
    steps = (with_offset, with_coupling, with_exponent, with_coupling)
    for step in tqdm(steps, desc="Fitting", unit=" steps", leave=False):
        source = step(source)
    return source


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    """Where a falling function crosses zero, to three decimals, or else the nearer end."""
    falling = cache(falling)
    if falling(low) <= 0:
        return low
    if falling(high) >= 0:
        return high
    return round(float(brentq(falling, low, high, xtol=3e-4)), 3)
