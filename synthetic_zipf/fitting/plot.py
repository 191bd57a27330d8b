"""Plots a corpus beside its fit: how often tokens occur, and how they repeat."""

from pathlib import Path

import numpy as np

from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.foundations.user_paths import output_path
from synthetic_zipf.sampling.draws import Floats

_SUFFIXES = (".png", ".svg", ".pdf")


def plot_path(path: Path) -> Path:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"The plot's name, {path}, must end in {', '.join(_SUFFIXES)}.")
    return output_path(path)


def plot_fit(curves: dict[str, Floats], repeated_shares: dict[str, dict[int, float | None]], path: Path) -> None:
    path = plot_path(path)
    with needs_extra("fit"):
        from matplotlib.figure import Figure  # Not pyplot, which would change the user's global figure.

    figure = Figure(figsize=(10, 4), layout="constrained")
    frequencies, repeats = figure.subplots(ncols=2, width_ratios=(3, 2))
    for (label, curve), style in zip(curves.items(), ("-", "--"), strict=True):
        frequencies.loglog(np.arange(1, len(curve) + 1), curve, style, label=label)
    frequencies.set(xlabel="Rank", ylabel="Share of all tokens", title="Frequencies, in samples of the same length")
    frequencies.grid(alpha=0.3)
    frequencies.legend()
    for shares, shift in zip(repeated_shares.values(), (-0.2, 0.2), strict=True):
        bars = repeats.bar(np.arange(len(shares)) + shift, [share or 0 for share in shares.values()], width=0.4)
        repeats.bar_label(bars, ["" if share is None else f"{share:.3f}" for share in shares.values()], fontsize=8)
        repeats.set_xticks(range(len(shares)), [f"{n}-grams" for n in shares])
    repeats.set(ylabel="Share already seen", title="Repeats, within windows of 1,024 tokens")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)
