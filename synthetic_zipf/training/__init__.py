"""Training on a source with PyTorch and transformers, and judging the result."""

from synthetic_zipf.foundations.refusals import needs_extra

with needs_extra("torch"):
    from synthetic_zipf.checking.report import Finding, Report
    from synthetic_zipf.training.check import check
    from synthetic_zipf.training.dataset import TorchDataset
    from synthetic_zipf.training.tracking import track_entropy

__all__ = ["Finding", "Report", "TorchDataset", "check", "track_entropy"]
