"""What `fit` returns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synthetic_zipf.fitting.plot import plot_curves
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.markov import Markov

TOLERANCES = {"unigram_entropy_bits": 0.15, "bigram_entropy_bits": 0.1, "distance": 0.15}
_LABELS = {
    "tokens": "Tokens",
    "distinct_tokens": "Distinct tokens",
    "unigram_entropy_bits": "Unigram entropy, bits",
    "bigram_entropy_bits": "Given the previous token, bits",
}


def curve(counts: Any) -> Floats:
    """The rank-frequency curve: the share of each token that occurs, most frequent first."""
    shares: Floats = np.sort(counts[counts > 0])[::-1] / counts.sum()
    return shares


def curve_distance(a: Floats, b: Floats) -> float:
    """The total variation distance between two rank-frequency curves."""
    shared = min(len(a), len(b))
    return float(1 - np.minimum(a[:shared], b[:shared]).sum())


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """`real` and `synthetic` are results of `measure`, on samples of the same length."""

    source: Markov
    real: dict[str, Any]
    synthetic: dict[str, Any]
    real_curve: Floats
    synthetic_curve: Floats
    sampled_characters: int
    corpus_characters: int

    @property
    def distance(self) -> float:
        return curve_distance(self.real_curve, self.synthetic_curve)

    @property
    def misses(self) -> dict[str, float]:
        """Each figure on which the source is further from the corpus than its tolerance, and how far."""
        gaps = {name: abs(self.real[name] - self.synthetic[name]) for name in TOLERANCES if name in self.real}
        return {name: gap for name, gap in {**gaps, "distance": self.distance}.items() if gap > TOLERANCES[name]}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws both rank-frequency curves on log axes."""
        plot_curves({"real": self.real_curve, "fitted": self.synthetic_curve}, Path(path))

    def to_dict(self) -> dict[str, Any]:
        names = ("real", "synthetic", "distance", "misses", "sampled_characters", "corpus_characters")
        return {
            "params": self.source.params(),
            "metrics": self.source.metrics(),
            **{n: getattr(self, n) for n in names},
        }

    def __repr__(self) -> str:
        source, exact = self.source, self.source.metrics()
        lines = [
            f"zipf_param={source.zipf_param:g}  zipf_offset={source.zipf_offset:g}  coupling={source.coupling:g}",
            "",
            f"{'Measured':<32}{'real':>12}{'synthetic':>12}",
        ]
        for name, label in _LABELS.items():
            style = ">12,.3f" if name in TOLERANCES else ">12,"
            lines.append(f"{label:<32}{self.real[name]:{style}}{self.synthetic[name]:{style}}{self._mark(name)}")
        lines += [f"{'Sorted-frequency distance':<44}{self.distance:>12.3f}{self._mark('distance')}", ""]
        if self.sampled_characters < self.corpus_characters:
            lines.append(
                f"Sampled {self.sampled_characters:,} of {self.corpus_characters:,} characters "
                f"({self.sampled_characters / self.corpus_characters:.1%}), at random across the whole input."
            )
        if self.misses:
            lines.append("The fit cannot reach this corpus on each figure marked MISS.")
        lines += [
            "Entropy measured on a sample is biased low, on both sides alike. It is not the source's exact entropy,",
            f"which is {exact['unigram_entropy_bits']:.3f} bits, and {exact['entropy_rate_bits']:.3f} given the "
            f"previous token (a loss floor of {exact['loss_floor_nats']:.3f} nats).",
        ]
        return "\n".join(lines)

    def _mark(self, name: str) -> str:
        return f"  MISS (tolerance {TOLERANCES[name]})" if name in self.misses else ""
