"""What `seed` means in the function-style API."""

import hashlib
from typing import Literal

from synthetic_zipf.foundations.refusals import needs_extra, not_allowed
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sampling.draws import MAX_SEED

Seed = int | Literal["auto"] | None


def seed_of_sizes(*sizes: int) -> int:
    """The seed that "auto" stands for: a hash of the dataset's sizes.

    With one fixed seed, a small test set would be the first rows of a larger training set.
    Users' rows depend on this formula, so it must not change.
    """
    digest = hashlib.sha256(" ".join(map(str, sizes)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1  # So it also fits a signed 64-bit integer.


def chosen_seed(seed: Seed, automatic: int) -> int:
    """The seed to use: `seed` if it is a number, `automatic` for "auto", or for None a draw from torch's generator."""
    if seed is None:
        with needs_extra("torch"):
            import torch

        return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    if isinstance(seed, str):
        if seed != "auto":
            raise not_allowed("seed", seed, 'a whole number, None or "auto"')
        return automatic
    return check_whole("seed", seed, 0, MAX_SEED)
