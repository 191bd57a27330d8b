"""`load_dataset` and related functions, which work like those of the same names in `datasets`."""

import os
import re
from collections.abc import Sequence
from typing import Any

import datasets
from datasets.utils.info_utils import is_small_dataset

from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.foundations.threads import MAX_NUM_PROC
from synthetic_zipf.loading.builder import SyntheticZipf
from synthetic_zipf.loading.cache import is_cached
from synthetic_zipf.loading.source_tokenizer import resolve_source
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.base import Source


def load_dataset(
    name_or_source: str | Source,
    name: None = None,
    *,
    split: Any = None,
    streaming: bool = False,
    columns: str | Sequence[str] | None = None,
    padded: bool = True,
    num_proc: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    keep_in_memory: bool | None = None,
    download_mode: datasets.DownloadMode | str | None = None,
    token: bool | str | None = None,
    trust_remote_code: bool | None = False,
    **params: Any,
) -> Any:
    """What `datasets.load_dataset` would return: a `Dataset`, a `DatasetDict`, or their iterable forms.

    Takes a config's name with its parameters, or a source. Only the splits and `columns` that are named are drawn.
    `padded=False` gives each row at its own length. So does a choice of `columns` in which no column marks the
    padding. `num_proc` counts threads. `token` is used only to download a `tokenizer`, and is never stored.
    `trust_remote_code` changes nothing, since no code is ever downloaded.

    >>> sz.load_dataset("markov", split="train", seq_len=16, num_samples=100).shape
    (100, 3)
    """
    source = _source(name_or_source, name, token, params)
    num_proc = None if num_proc is None else check_whole("num_proc", num_proc, 1, MAX_NUM_PROC)
    splits = _splits_asked_for(source, split, streaming)
    _check_download_mode(download_mode)
    if streaming and num_proc is not None:
        raise ValueError(f"num_proc={num_proc} does not apply to a stream: use a DataLoader's num_workers.")

    all_splits = SyntheticZipf(source, cache_dir, columns=columns, padded=padded)
    if streaming:
        return all_splits.as_streaming_dataset(split=split)
    builder = SyntheticZipf(source, cache_dir, columns=columns, padded=padded, splits=splits) if splits else all_splits
    if not is_cached(builder.cache_dir) and is_cached(all_splits.cache_dir):
        builder = all_splits  # The rows are already in the cache, with the other splits.
    builder.download_and_prepare(download_mode=download_mode, num_proc=num_proc)
    # As in `datasets`, the info lists every split, even if only one was loaded.
    builder.info.splits = datasets.SplitDict({**all_splits.info.splits, **builder.info.splits})
    in_memory = is_small_dataset(builder.info.dataset_size) if keep_in_memory is None else keep_in_memory
    return builder.as_dataset(split=split, in_memory=in_memory)


def load_dataset_builder(
    name_or_source: str | Source,
    name: None = None,
    *,
    columns: str | Sequence[str] | None = None,
    padded: bool = True,
    cache_dir: str | os.PathLike[str] | None = None,
    token: bool | str | None = None,
    trust_remote_code: bool | None = False,
    **params: Any,
) -> SyntheticZipf:
    """The builder behind `load_dataset`. Its `info` has the features and the splits before any row is drawn.

    >>> sz.load_dataset_builder("zipf", num_samples=10**9).info.splits["train"].num_examples
    1000000000
    """
    return SyntheticZipf(_source(name_or_source, name, token, params), cache_dir, columns=columns, padded=padded)


def get_dataset_config_names() -> list[str]:
    """The names that `load_dataset` takes.

    >>> sz.get_dataset_config_names()[:2]
    ['zipf', 'markov']
    """
    return list(SOURCES)


def _source(name_or_source: str | Source, name: Any, token: bool | str | None, params: dict[str, Any]) -> Source:
    if name is not None or "config_name" in params:
        raise ValueError('The config is the first argument, as in load_dataset("markov"): it takes no second name.')
    return resolve_source(name_or_source, params, token)


def _check_download_mode(mode: Any) -> None:
    modes = [known.value for known in datasets.DownloadMode]
    if mode is not None and getattr(mode, "value", mode) not in modes:
        raise unknown("download_mode", mode, modes)


def _splits_asked_for(source: Source, split: Any, streaming: bool) -> list[str] | None:
    """The splits that `split` reads from, or None for all.

    A wrong name is refused here, because `datasets` would draw every row before it noticed.
    """
    specs = split.values() if isinstance(split, dict) else split if isinstance(split, list | tuple) else [split]
    named = [_splits_in(spec, source, streaming) for spec in specs]
    return [name for names in named for name in names] if all(named) else None


def _splits_in(spec: Any, source: Source, streaming: bool) -> list[str]:
    """The splits named in a text such as "train[:10%]+test". Gives [] for "all", None or an unknown type."""
    if not isinstance(spec, str | datasets.NamedSplit | datasets.ReadInstruction) or str(spec) == "all":
        return []
    names = []
    for part in str(spec).split("+"):
        if not (parsed := re.fullmatch(r"\s*(\w+)(\[.*)?\s*", part)):
            raise unknown("split", part, source.split_sizes)
        name, selection = parsed.groups()
        source.split_size(name)  # Refuses an unknown split.
        if selection and streaming:
            raise ValueError(f"split={spec!r} slices a stream: use split={name!r} with .take() and .skip().")
        names.append(name)
    datasets.ReadInstruction.from_spec(str(spec))  # Refuses a malformed slice.
    return names
