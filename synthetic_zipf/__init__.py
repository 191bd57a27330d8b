"""Synthetic language data whose right answers are known."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.classification import Classification
from synthetic_zipf.sources.domain_text import DomainText
from synthetic_zipf.sources.markov import Markov
from synthetic_zipf.sources.zipf import Zipf

if TYPE_CHECKING:
    from synthetic_zipf import training as training
    from synthetic_zipf.builder import SyntheticZipf, load_dataset
    from synthetic_zipf.description import source_of
    from synthetic_zipf.dropin.datasets import SyntheticClassificationDataset as SyntheticClassificationDataset
    from synthetic_zipf.dropin.datasets import SyntheticLanguageModelingDataset as SyntheticLanguageModelingDataset
    from synthetic_zipf.dropin.datasets import SyntheticPerplexityDataset as SyntheticPerplexityDataset
    from synthetic_zipf.dropin.reviews import DEFAULT_DOMAINS, generate_synthetic_data, run_universal_generation
    from synthetic_zipf.dropin.tokens import (
        compute_empirical_entropy,
        generate_zipfian_markov_tokens,
        generate_zipfian_tokens,
    )
    from synthetic_zipf.entropy.measure import measure
    from synthetic_zipf.fitting.estimate import fit
    from synthetic_zipf.hub.export import export
    from synthetic_zipf.hub.publish import publish
    from synthetic_zipf.hub.verify import verify
    from synthetic_zipf.tokenizer import tokenizer_params

# The names that need torch are left out, so that `import *` works without it.
__all__ = [
    "DEFAULT_DOMAINS",
    "Classification",
    "DomainText",
    "Markov",
    "Source",
    "SyntheticZipf",
    "Zipf",
    "compute_empirical_entropy",
    "export",
    "fit",
    "generate_synthetic_data",
    "generate_zipfian_markov_tokens",
    "generate_zipfian_tokens",
    "load_dataset",
    "measure",
    "publish",
    "run_universal_generation",
    "source_of",
    "tokenizer_params",
    "verify",
]

# Imported on first use: `datasets` and torch take seconds to import, and a worker that only draws rows needs neither.
_LAZY = {
    "builder": ("SyntheticZipf", "load_dataset"),
    "description": ("source_of",),
    "dropin.datasets": (
        "SyntheticClassificationDataset",
        "SyntheticLanguageModelingDataset",
        "SyntheticPerplexityDataset",
    ),
    "dropin.reviews": ("DEFAULT_DOMAINS", "generate_synthetic_data", "run_universal_generation"),
    "dropin.tokens": ("compute_empirical_entropy", "generate_zipfian_markov_tokens", "generate_zipfian_tokens"),
    "entropy.measure": ("measure",),
    "fitting.estimate": ("fit",),
    "hub.export": ("export",),
    "hub.publish": ("publish",),
    "hub.verify": ("verify",),
    "tokenizer": ("tokenizer_params",),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "training":
            return import_module(f"{__name__}.training")
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
