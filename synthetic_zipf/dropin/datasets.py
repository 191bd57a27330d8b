"""Torch datasets that take their parameters directly."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from synthetic_zipf.dropin.seeds import Seed, chosen_seed, seed_of_sizes
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.configs.classification import Classification
from synthetic_zipf.sources.configs.zipf import Zipf
from synthetic_zipf.sources.reader import Rows
from synthetic_zipf.sources.tokens import TokenSource
from synthetic_zipf.training import TorchDataset

if TYPE_CHECKING:
    from torch import Tensor


class _TokenDataset(TorchDataset):
    """Has `input_ids`, `attention_mask` and `labels` as tensor attributes.

    Each is drawn in full on first use, and cached. After that, items are read from the cached tensor, so they show any
    changes that the user makes to it.
    """

    def __init__(self, source: TokenSource, seed: Seed, split: str) -> None:
        self.num_samples, self.seq_len, self.vocab_size = source.num_samples, source.seq_len, source.vocab_size
        seed = chosen_seed(seed, seed_of_sizes(self.num_samples, self.seq_len, self.vocab_size))
        super().__init__(source.replace(seed=seed, num_eval_samples=self.num_samples), split)

    @cached_property
    def input_ids(self) -> "Tensor":
        return self.column("input_ids")

    @cached_property
    def attention_mask(self) -> "Tensor":
        return self.column("attention_mask")

    @cached_property
    def labels(self) -> "Tensor":
        return self.column("labels")

    def column(self, name: str) -> "Tensor":
        tensor: Tensor = vars(self)[name].clone() if name in vars(self) else super().column(name)
        return tensor

    def _read(self, rows: range | Indices) -> Rows:
        arrays = super()._read(rows)
        for name in arrays.keys() & vars(self).keys():  # `cached_property` keeps its values in `vars(self)`.
            arrays[name] = np.asarray(vars(self)[name]).take(rows, axis=0)
        return arrays


class SyntheticPerplexityDataset(_TokenDataset):
    """`num_samples` rows of `Zipf`. Datasets of other sizes, or of another `split`, have unrelated rows by default."""

    def __init__(
        self,
        num_samples: int = 128,
        seq_len: int = 128,
        vocab_size: int = 32000,
        zipf_param: float = 1.15,
        seed: Seed = "auto",
        *,
        split: str = "train",
    ) -> None:
        source = Zipf(num_samples=num_samples, seq_len=seq_len, vocab_size=vocab_size, zipf_param=zipf_param)
        super().__init__(source, seed, split)


SyntheticLanguageModelingDataset = SyntheticPerplexityDataset


class SyntheticClassificationDataset(_TokenDataset):
    """`num_samples` rows of `Classification`, with a scalar `labels`."""

    def __init__(
        self,
        num_samples: int = 64,
        seq_len: int = 32,
        vocab_size: int = 1000,
        num_classes: int = 2,
        seed: Seed = "auto",
        *,
        split: str = "train",
    ) -> None:
        source = Classification(
            num_samples=num_samples, seq_len=seq_len, vocab_size=vocab_size, num_classes=num_classes
        )
        super().__init__(source, seed, split)
        self.num_classes = source.num_classes
