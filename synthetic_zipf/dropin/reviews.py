"""Labelled reviews as DataFrames and CSV files."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from synthetic_zipf.dropin.seeds import Seed, chosen_seed, seed_of_sizes
from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.user_paths import user_path
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources.base import MAX_SPLIT_TOKENS
from synthetic_zipf.sources.configs.reviews.domain_text import DomainText
from synthetic_zipf.sources.configs.reviews.domains import built_in_domains

DEFAULT_DOMAINS: dict[str, dict[str, list[str]]] = {name: d.word_lists() for name, d in built_in_domains().items()}
"""The built-in word lists. Edits to this dict affect only `generate_synthetic_data` and `run_universal_generation`."""

_COLUMNS = ["text", "label"]


def generate_synthetic_data(
    output_path: str | os.PathLike[str],
    num_samples: int = 10000,
    domain: Any = "movies",
    seed: Seed = "auto",
    *,
    split: str = "train",
) -> pd.DataFrame:
    """`num_samples` reviews with the columns `text` and `label`, also written to `output_path` as CSV.

    `domain` is a name, or anything else that `DomainText` takes as `domains`. Files of other sizes are by default
    drawn independently, so they share a review only by chance. Files of another `split` never do.
    """
    source = DomainText(num_samples=num_samples, domains=_with_default_word_lists(domain))
    source = source.replace(seed=chosen_seed(seed, seed_of_sizes(source.num_samples, len(source.domains))))
    reviews = _reviews(source, split, source.num_samples)[_COLUMNS]
    _write_csv(reviews, Path(output_path))
    return reviews


def run_universal_generation(
    output_dir: str | os.PathLike[str],
    total_samples_per_domain: int = 5000,
    domains: Any = None,
    seed: Seed = "auto",
    *,
    split: str = "train",
) -> pd.DataFrame:
    """`total_samples_per_domain` reviews from each domain, shuffled together.

    Writes them to `combined_master_dataset.csv` in `output_dir`, and each domain's reviews to `data_<domain>.csv`.
    """
    per_domain = check_whole("total_samples_per_domain", total_samples_per_domain, 1, MAX_SPLIT_TOKENS)
    source = DomainText(domains=DEFAULT_DOMAINS if domains is None else _with_default_word_lists(domains))
    source = source.replace(seed=chosen_seed(seed, seed_of_sizes(per_domain, len(source.domains))))
    # Rows come in shuffled blocks, with one review of each label from each domain. So draw whole blocks, and if the
    # count is odd, drop each domain's last review.
    count = (per_domain + per_domain % 2) * len(source.domains)
    reviews = _reviews(source, split, count).groupby("domain").head(per_domain)
    for name, rows in reviews.groupby("domain"):
        _write_csv(rows[_COLUMNS], Path(output_dir, f"data_{name}.csv"))
    union = reviews[_COLUMNS].reset_index(drop=True)
    _write_csv(union, Path(output_dir, "combined_master_dataset.csv"))
    return union


def _reviews(source: DomainText, split: str, count: int) -> pd.DataFrame:
    return pd.DataFrame(source.replace(num_samples=count, num_eval_samples=count).rows(split, range(count)))


def _with_default_word_lists(domains: Any) -> Any:
    """Replaces each name that is in `DEFAULT_DOMAINS` by its word lists there, so that the user's edits apply."""
    if isinstance(domains, list | tuple):
        return [_with_default_word_lists(item) for item in domains]
    for name, word_lists in DEFAULT_DOMAINS.items():
        if isinstance(domains, str) and name.lower() == domains.strip().lower():
            return {name: word_lists}
    return domains


def _write_csv(reviews: pd.DataFrame, path: Path) -> None:
    path = user_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        reviews.to_csv(temporary, index=False, lineterminator="\n")
