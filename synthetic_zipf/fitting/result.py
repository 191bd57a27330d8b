"""What `fit` returns."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthetic_zipf.entropy.windows import GRAMS, WINDOW
from synthetic_zipf.fitting.plot import plot_fit
from synthetic_zipf.fitting.sample import Coverage
from synthetic_zipf.fitting.twin import curve_distance, flat_figures
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.language import LanguageSource

_LABELS = {
    "tokens": "Tokens",
    "distinct_tokens": "Distinct tokens",
    "unigram_entropy_bits": "Unigram entropy, bits",
    "bigram_entropy_bits": "Given the previous token, bits",
    **{f"repeated_share_{n}": f"Repeated share of {n}-grams" for n in GRAMS},
    "taylor_exponent": "Taylor exponent",
    "distance": "Sorted-frequency distance",
}
# Left out of the first line of the report: the vocabulary is not fitted, and the curve is too long to print.
_NOT_PRINTED = {"vocab_size", "min_token_id", "excluded_token_ids", "pad_token_id", "curve"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted source, and how close it comes. Print it for a table.

    `real` and `synthetic` are results of `measure`, on samples with documents of the same lengths. `tolerances` has
    the figures that were fitted, and `coverage` says how much of the corpus they come from.
    """

    source: LanguageSource
    real: dict[str, Any]
    synthetic: dict[str, Any]
    real_curve: Floats
    synthetic_curve: Floats
    tolerances: dict[str, float]
    coverage: Coverage

    @property
    def distance(self) -> float:
        """The total variation distance between the two rank-frequency curves."""
        return curve_distance(self.real_curve, self.synthetic_curve)

    @property
    def misses(self) -> dict[str, float]:
        """Each figure on which the source is further from the corpus than its tolerance, and how far."""
        real, synthetic = flat_figures(self.real), flat_figures(self.synthetic)
        gaps = {name: abs(real[name] - synthetic[name]) for name in self.tolerances if name in real}
        return {name: gap for name, gap in {**gaps, "distance": self.distance}.items() if gap > self.tolerances[name]}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the rank-frequency curves and the repeated shares, as PNG, SVG or PDF."""
        curves = {"real": self.real_curve, "fitted": self.synthetic_curve}
        plot_fit(curves, {"real": self.real["repeated_share"], "fitted": self.synthetic["repeated_share"]}, Path(path))

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON data."""
        coverage = self.coverage
        return {
            "config": self.source.config_name,
            "params": self.source.params(),
            "metrics": self.source.metrics(),
            **{name: getattr(self, name) for name in ("real", "synthetic", "distance", "misses")},
            f"sampled_{coverage.unit}": coverage.sampled,
            f"corpus_{coverage.unit}": coverage.read if coverage.is_read_to_end else None,
            "empty_records": coverage.empty_records,
        }

    def __repr__(self) -> str:
        params = self.source.params()
        fitted = [f"{name}={params[name]:g}" for name in self.source.changed() if name not in _NOT_PRINTED]
        if params["curve"]:
            fitted.append(f"and a curve of {len(params['curve'])} points")
        return "\n".join([f"{self.source.config_name}: {'  '.join(fitted)}", "", *self._table(), "", *self._notes()])

    def _table(self) -> list[str]:
        sides = flat_figures(self.real), {**flat_figures(self.synthetic), "distance": self.distance}
        lines = [f"{'Measured':<32}{'real':>12}{'synthetic':>12}"]
        for name, label in _LABELS.items():
            line = f"{label:<32}" + "".join(f"{_cell(side.get(name)):>12}" for side in sides)
            if name in self.misses:
                line += f"  MISS (tolerance {self.tolerances[name]})"
            elif name != "tokens" and name not in self.tolerances:
                line += "  not fitted"
            lines.append(line)
        return lines

    def _notes(self) -> list[str]:
        coverage, metrics, notes = self.coverage, self.source.metrics(), []
        if coverage.sampled < coverage.read:
            notes.append(
                f"Sampled {coverage.sampled:,} of {coverage.read:,} {coverage.unit} "
                f"({coverage.sampled / coverage.read:.1%}), at random across "
                + ("the whole input." if coverage.is_read_to_end else "the start of the stream, which has more.")
            )
        if coverage.empty_records:
            notes.append(f"Skipped {coverage.empty_records:,} records that are empty or lack the column.")
        if (seq_len := self.source.seq_len) < WINDOW:
            notes.append(
                f"Both sides have the corpus's document lengths. The source's rows have {seq_len} tokens, "
                "and longer ones repeat more."
            )
        if self.misses:
            notes.append("The fit cannot reach this corpus on each figure marked MISS.")
        floor = f"{metrics['loss_floor_nats']:.3f} nats"
        if "loss_floor_stderr_nats" in metrics:
            floor = f"an estimated {floor} (standard error {metrics['loss_floor_stderr_nats']:.3f})"
        return [
            *notes,
            "Entropy measured on a sample is biased low, on both sides alike. The source's own unigram entropy is",
            f"{metrics['unigram_entropy_bits']:.3f} bits, and its loss floor is {floor}.",
        ]


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
