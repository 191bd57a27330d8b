"""Draws a run's loss beside its floor, its learning rate and its norms."""

import os
from pathlib import Path
from typing import Any

from synthetic_zipf.checking.figures.table import StepTable
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.foundations.user_paths import output_path

_NORMS = {"weight_norm": "Weights", "gradient_norm": "Gradient", "update_norm": "Update"}


def plot_steps(table: StepTable, path: str | os.PathLike[str] | None) -> Any:
    figure = new_figure(path)
    loss, rate, norms = figure.subplots(3, sharex=True, height_ratios=[2, 1, 2])
    steps = table.frame()

    loss.plot(steps["loss_nats"].dropna(), label="Training loss")
    if table.floor_nats is not None:
        loss.axhline(table.floor_nats, color="black", linestyle="--", linewidth=1, label="Floor")
    loss.set(ylabel="Nats")
    loss.legend()

    rate.plot(steps["learning_rate"])
    rate.set(ylabel="Learning rate")

    for name, label in _NORMS.items():
        norms.plot(steps[name].where(steps[name] > 0), label=label)  # A logarithmic axis cannot show 0.
    norms.set(xlabel="Step", ylabel="Norm", yscale="log")
    norms.legend()

    if path is not None:
        figure.savefig(output_path(path), dpi=120)
    return figure


def new_figure(path: str | os.PathLike[str] | None) -> Any:
    """An empty figure. Raises unless it could be saved in the format that `path` names."""
    with needs_extra("fit"):
        from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 6.4), layout="constrained")
    if path is not None and Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{path} names no format of image: end it with .png, .svg or .pdf.")
    return figure
