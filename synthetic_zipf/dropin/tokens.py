"""Token tensors and their entropy."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from synthetic_zipf.dropin.seeds import Seed, chosen_seed, seed_of_sizes
from synthetic_zipf.entropy.measure import unigram_entropy_bits
from synthetic_zipf.foundations.refusals import needs_extra
from synthetic_zipf.sampling.draws import Streams
from synthetic_zipf.sources.configs.markov import Markov
from synthetic_zipf.sources.configs.zipf import Zipf
from synthetic_zipf.sources.tokens import TokenSource

if TYPE_CHECKING:
    import torch

_PARAMETERS = ("num_samples", "seq_len", "vocab_size", "zipf_param", "min_token_id", "transition_temp")


def generate_zipfian_tokens(
    num_samples: int,
    seq_len: int,
    vocab_size: int = 32000,
    zipf_param: float = 1.15,
    seed: Seed = "auto",
    min_token_id: int = 1,
) -> "torch.Tensor":
    """The `train` tokens of `Zipf`, as an int64 tensor of shape (num_samples, seq_len).

    The same call gives the same rows, and by default a call with other sizes gives unrelated ones. With `seed=None`,
    each call takes a new seed from torch's generator, as `torch.randint` would.

    >>> sz.generate_zipfian_tokens(4, 64, seed=None).shape
    torch.Size([4, 64])
    """
    return _draw(seed, Zipf, num_samples, seq_len, vocab_size, zipf_param, min_token_id)


def generate_zipfian_markov_tokens(
    num_samples: int,
    seq_len: int,
    vocab_size: int = 32000,
    zipf_param: float = 1.15,
    transition_temp: float = 0.8,
    seed: Seed = "auto",
    min_token_id: int = 1,
) -> "torch.Tensor":
    """The `train` tokens of `Markov`, as an int64 tensor of shape (num_samples, seq_len)."""
    return _draw(seed, Markov, num_samples, seq_len, vocab_size, zipf_param, min_token_id, transition_temp)


def compute_empirical_entropy(tokens: Any, vocab_size: int = 32000) -> float:
    """The Shannon entropy of the token counts in bits, without -100. The result does not depend on `vocab_size`."""
    return unigram_entropy_bits(tokens)


def _draw(seed: Seed, *key: Any) -> "torch.Tensor":
    try:
        drawer = _drawer(*key)
    except TypeError:  # An argument cannot be hashed, so it is invalid. Skip the cache, and let the source name it.
        drawer = _drawer.__wrapped__(*key)
    return drawer(seed)


@lru_cache(maxsize=8, typed=True)
def _drawer(config: type[TokenSource], *values: Any) -> Callable[[Seed], "torch.Tensor"]:
    """A function from a seed to tokens, for a config and its parameters in the order of `_PARAMETERS`.

    It is cached because a training loop calls with the same parameters and a new seed at every step.
    """
    with needs_extra("torch"):
        from torch import from_numpy

    source = config(**dict(zip(_PARAMETERS, values, strict=False)))
    reader, rows = source.reader({"input_ids": "int64"}), range(source.num_samples)
    automatic = seed_of_sizes(source.num_samples, source.seq_len, source.vocab_size)

    def draw(seed: Seed) -> "torch.Tensor":
        streams = Streams(chosen_seed(seed, automatic), "train")
        return from_numpy(reader.read(streams, rows)["input_ids"])

    return draw
