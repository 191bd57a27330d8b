"""Training on a source with PyTorch and transformers, and judging the result."""

from synthetic_zipf.foundations.refusals import needs_extra

with needs_extra("torch"):
    from synthetic_zipf.checking.figures.comparison import Comparison
    from synthetic_zipf.checking.report import Finding, Report
    from synthetic_zipf.training.check import Run, check, compare, watch
    from synthetic_zipf.training.dataset import TorchDataset
    from synthetic_zipf.training.lags import LagBand, LossByLag, loss_by_lag
    from synthetic_zipf.training.tracking import track_entropy

__all__ = [
    "Comparison",
    "Finding",
    "LagBand",
    "LossByLag",
    "Report",
    "Run",
    "TorchDataset",
    "check",
    "compare",
    "loss_by_lag",
    "track_entropy",
    "watch",
]
