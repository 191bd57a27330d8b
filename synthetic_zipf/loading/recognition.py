"""Tests a sample of a dataset's rows against a source: by identity where it can be searched, else by likelihood."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.loading.likelihood import is_too_unlikely, label_log_ratios, token_log_ratios
from synthetic_zipf.loading.sample import Record, least_share, sample_of
from synthetic_zipf.sampling.draws import Floats, Indices
from synthetic_zipf.sources.base import Rows, Source
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.tokens import TokenSource

_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_TOKENS = 8, 256, 1 << 18
_SEARCH_ROWS, _SEARCH_TOKENS = 1 << 18, 1 << 25
_BLOCK_TOKENS = 1 << 19
_CHANCE_DEVIATIONS = 8


@runtime_checkable
class Labelled(Protocol):
    """A source whose rows have classes."""

    label_noise: float

    def classify(self, rows: Rows) -> Indices:
        """Each row's class before label noise, and -1 where the source could not have drawn the row."""


def holds_rows_of(dataset: Any, source: Source) -> bool:
    """Whether `dataset` passes for a selection of the source's rows, in the columns on which the figures rest."""
    labels = [name for name, column in source.columns().items() if column.class_names]
    tested = [name for name in source.columns() if name in ("input_ids", "position_ids", "text", *labels)]
    count = int(np.clip(_SAMPLE_TOKENS // source.row_tokens, _FEWEST_ROWS, _MOST_ROWS))
    sample = sample_of(dataset, [*tested, "attention_mask"], count)
    try:
        rows = _as_arrays(sample, tested, source)
    except (LookupError, TypeError, ValueError):
        return False
    if not rows:
        return True

    # A row that was cut or padded to another length is no longer one of the source's, but it may follow its law.
    is_uncut = np.array([len(r["input_ids"]) == source.row_tokens if "input_ids" in r else True for r in sample])
    uncut = {name: values[is_uncut] for name, values in rows.items()}
    total = sum(source.split_sizes.values())
    if total <= min(_SEARCH_ROWS, _SEARCH_TOKENS // source.row_tokens):
        return _are_all_found(uncut, source) and (
            bool(is_uncut.all()) or _are_likely(rows, source, least_share(dataset, total))
        )
    places = np.array([record["place"] for record in sample])[is_uncut]
    is_rewritten = "input_ids" in rows and _are_rewritten(uncut["input_ids"], places, source)
    return not is_rewritten and _are_likely(rows, source, least_share(dataset, total))


def _as_arrays(sample: list[Record], names: list[str], source: Source) -> Rows:
    """The sample in the source's shapes and types, with -100 as padding. Raises where it cannot take them."""
    rows = {}
    for name, column in source.columns().items():
        if name not in names or not any(name in record for record in sample):
            continue
        if column.per_token:
            rows[name] = np.full((len(sample), source.row_tokens), IGNORE_INDEX, column.dtype)
            for row, record in zip(rows[name], sample, strict=True):
                values = _real_tokens(record, _pad_token_id(source)) if name == "input_ids" else record[name]
                row[: len(values)] = values.tolist() if values.dtype.kind == "f" else values  # A NaN raises.
        elif not column.class_names or all(r[name].dtype.kind in "biuf" and r[name].ndim == 0 for r in sample):
            rows[name] = np.array([record[name].item() for record in sample], object)
    return rows


def _real_tokens(record: Record, pad_token_id: int) -> NDArray[Any]:
    ids: NDArray[Any] = record["input_ids"]
    if "attention_mask" in record and record["attention_mask"].shape == ids.shape:
        return ids.compress(record["attention_mask"] != 0)
    return ids[: 1 + np.flatnonzero(ids != pad_token_id).max(initial=0)]


def _pad_token_id(source: Source) -> int:
    return source.pad_token_id if isinstance(source, TokenSource) else IGNORE_INDEX


def _keys(rows: Rows) -> Iterator[tuple[Any, ...]]:
    """Each row as something hashable."""
    columns = (a.view(f"V{a.shape[1] * a.itemsize}")[:, 0] if a.ndim == 2 else a for a in rows.values())
    return zip(*(column.tolist() for column in columns), strict=True)


def _are_all_found(rows: Rows, source: Source) -> bool:
    if "input_ids" in rows:
        rows["input_ids"][rows["input_ids"] == IGNORE_INDEX] = _pad_token_id(source)
    missing = set(_keys(rows))
    dtypes = {name: source.columns()[name].dtype for name in rows}
    step = max(1, _BLOCK_TOKENS // source.row_tokens)
    for split, size in reversed(source.split_sizes.items()):  # The small ones first.
        for start in range(0, size, step):
            if missing:
                missing.difference_update(_keys(source.arrays(split, range(size)[start : start + step], dtypes)))
    return not missing


def _are_rewritten(ids: Indices, places: Indices, source: Source) -> bool:
    """Whether rows differ from those at their places in a split, yet follow from them token by token.

    Ids that follow from the source's pair up with them in far fewer ways than those of another row do.
    """
    for split, size in source.split_sizes.items():
        is_inside = (places >= 0) & (places < size)
        found = ids[is_inside]
        drawn = source.arrays(split, places[is_inside], {"input_ids": "int64"})["input_ids"]
        differs = ((found != drawn) & (found != IGNORE_INDEX)).any(axis=1)
        found, drawn = found[differs], drawn[differs]
        in_place, by_chance = (
            len(np.unique((np.roll(drawn, shift, axis=0) << 32 | found)[found >= 0])) for shift in (0, 1)
        )
        if by_chance - in_place > _CHANCE_DEVIATIONS * by_chance**0.5:
            return True
    return False


def _are_likely(rows: Rows, source: Source, share: float) -> bool:
    """Whether rows could have been sampled from that share of the source's."""
    keys = list(_keys(rows))
    distinct = {key: number for number, key in enumerate(keys)}
    log_ratios = _log_ratios({name: values[list(distinct.values())] for name, values in rows.items()}, source)
    least = len(distinct) / sum(source.split_sizes.values())
    share = max(share, least) if len(distinct) == len(keys) else least  # Repeats can hide how few rows were picked.
    return not is_too_unlikely(np.repeat(log_ratios, list(Counter(keys).values())), share)


def _log_ratios(rows: Rows, source: Source) -> Floats:
    """For each row, how much better a rival law explains it than the source does, in nats."""
    if isinstance(source, LanguageSource) and "input_ids" in rows:
        start = np.s_[:, : _SAMPLE_TOKENS // _FEWEST_ROWS]
        positions = np.maximum(rows["position_ids"][start], 0) if "position_ids" in rows else None
        return token_log_ratios(source, rows["input_ids"][start], positions)
    if isinstance(source, Labelled) and rows.keys() & {"input_ids", "text"}:
        classes = source.classify(rows)
        labels = next((rows[name] for name in rows if source.columns()[name].class_names), classes)
        return np.where(classes < 0, np.inf, label_log_ratios(labels, classes, source.label_noise))
    return np.zeros(len(next(iter(rows.values()))))
