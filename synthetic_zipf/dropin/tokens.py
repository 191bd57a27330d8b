"""Token tensors and their entropy."""

from typing import TYPE_CHECKING, Any

from synthetic_zipf.entropy.measure import unigram_entropy_bits
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.markov import Markov
from synthetic_zipf.sources.zipf import Zipf

if TYPE_CHECKING:
    import torch


def generate_zipfian_tokens(
    num_samples: int,
    seq_len: int,
    vocab_size: int = 32000,
    zipf_param: float = 1.15,
    seed: int = 42,
    min_token_id: int = 1,
) -> "torch.Tensor":
    """The `train` tokens of `Zipf`, as an int64 tensor of shape (num_samples, seq_len)."""
    return _tokens(
        Zipf(
            num_samples=num_samples,
            seq_len=seq_len,
            vocab_size=vocab_size,
            zipf_param=zipf_param,
            seed=seed,
            min_token_id=min_token_id,
        )
    )


def generate_zipfian_markov_tokens(
    num_samples: int,
    seq_len: int,
    vocab_size: int = 32000,
    zipf_param: float = 1.15,
    transition_temp: float = 0.8,
    seed: int = 42,
    min_token_id: int = 1,
) -> "torch.Tensor":
    """The `train` tokens of `Markov`, as an int64 tensor of shape (num_samples, seq_len)."""
    return _tokens(
        Markov(
            num_samples=num_samples,
            seq_len=seq_len,
            vocab_size=vocab_size,
            zipf_param=zipf_param,
            transition_temp=transition_temp,
            seed=seed,
            min_token_id=min_token_id,
        )
    )


def compute_empirical_entropy(tokens: Any, vocab_size: int = 32000) -> float:
    """The Shannon entropy of the token counts in bits, without -100. The result does not depend on `vocab_size`."""
    return unigram_entropy_bits(tokens)


def _tokens(source: Source) -> "torch.Tensor":
    from synthetic_zipf.training import TorchDataset  # Imports torch, which nothing above needs.

    tokens: torch.Tensor = TorchDataset(source).column("input_ids")
    return tokens
