"""Rank-frequency curves on log axes."""

from pathlib import Path

import numpy as np

from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.sampling.draws import Floats

_SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"The plot's name, {path}, must end in {', '.join(_SUFFIXES)}.")
    if not path.parent.is_dir():
        raise ValueError(f"The plot's folder, {path.parent}, does not exist.")


def plot_curves(curves: dict[str, Floats], path: Path) -> None:
    check_plot_path(path)
    with needs_extra("fit"):
        from matplotlib.figure import Figure  # Not pyplot, which would change the user's global figure.

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for label, shares in curves.items():
        axes.loglog(np.arange(1, len(shares) + 1), shares, label=label)
    axes.set(xlabel="Rank", ylabel="Share of all tokens", title="Token frequencies, in samples of the same length")
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)
