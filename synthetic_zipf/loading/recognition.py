"""Tests a sample of a dataset's rows against a source: by identity where they can be found, else by likelihood."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.loading.likelihood import are_likely
from synthetic_zipf.loading.resemblance import are_made_from, equal_columns
from synthetic_zipf.loading.sample import Record, sample_of
from synthetic_zipf.loading.source_tokenizer import with_text_as_ids
from synthetic_zipf.sources.base import Rows, Source
from synthetic_zipf.sources.documents.boundaries import before_padding
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.tokens import TokenSource

_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_TOKENS = 8, 256, 1 << 22
_SEARCH_ROWS, _SEARCH_TOKENS = 1 << 20, 1 << 27
_BLOCK_TOKENS = 1 << 20


def holds_rows_of(dataset: Any, source: Source) -> bool:
    """Whether `dataset` passes for a selection of the source's rows, in the columns on which the figures rest."""
    labels = [name for name, column in source.columns().items() if column.class_names]
    tested = [name for name in source.columns() if name in ("input_ids", "position_ids", "text", *labels)]
    count = int(np.clip(_SAMPLE_TOKENS // source.row_tokens, _FEWEST_ROWS, _MOST_ROWS))
    sample = sample_of(dataset, [*tested, "attention_mask"], count, source.split_sizes)
    held = getattr(dataset, "num_rows", 0)
    if not (isinstance(source, TokenSource) and source.text and any("text" in record for record in sample)):
        return _fits(sample, tested, source, held)
    spelt = with_text_as_ids(sample, source)
    return all(_fits(records, set(tested) - {"text"}, source, held) for records in (sample, spelt))


def _fits(sample: list[Record], names: Container[str], source: Source, held: int) -> bool:
    """`sample` is from `held` rows, or 0 if their number is unknown."""
    try:
        rows = _as_arrays(sample, names, source)
    except (LookupError, OverflowError, TypeError, ValueError):
        return False
    if not rows:
        return True

    # A row that was cut or padded to another length is no longer one of the source's, but it may follow its law.
    is_whole = np.array([len(r["input_ids"]) == source.row_tokens if "input_ids" in r else True for r in sample])
    if isinstance(source, LanguageSource) and source.floor_depends_on_lengths and "input_ids" in rows:
        shortest = source.seq_len if source.packed else source.shortest_len
        if (rows["input_ids"][:, shortest - 1] == IGNORE_INDEX).any():
            return False
        is_whole[:] = True
    whole = _padded(_picked(rows, is_whole), source)
    places = np.array([record["place"] for record in sample])[is_whole]
    is_found, is_first = np.zeros((2, len(places)), np.bool_)
    is_first[np.unique(places, return_index=True)[1]] = True
    for split, size in source.split_sizes.items():
        originals = source.arrays(split, places % size, _dtypes(rows, source))
        is_found |= equal_columns(whole, originals).all(axis=0)
        compared = is_first & (places < size) & ~is_found
        if are_made_from(_picked(whole, compared), _picked(originals, compared)):
            return False

    total = sum(source.split_sizes.values())
    can_search = total <= min(_SEARCH_ROWS, _SEARCH_TOKENS // source.row_tokens)
    if can_search and not _are_all_somewhere(_picked(whole, ~is_found), source):
        return False
    is_settled = bool(is_whole.all() and (can_search or is_found.all()))
    return is_settled or are_likely(rows, source, held / total)


def _as_arrays(sample: list[Record], names: Container[str], source: Source) -> Rows:
    """The sample in the source's shapes and types, with -100 as padding. Raises where it cannot take them."""
    rows = {}
    for name, column in source.columns().items():
        if name not in names or not any(name in record for record in sample):
            continue
        if column.per_token:
            rows[name] = np.full((len(sample), source.row_tokens), IGNORE_INDEX, column.dtype)
            for row, record in zip(rows[name], sample, strict=True):
                values = _without_padding(record, name, source)
                with np.errstate(invalid="ignore"):
                    row[: len(values)] = values
                if (row[: len(values)] != values).any():
                    raise ValueError(f"{name} holds what is no {column.dtype}.")
        elif not column.class_names or all(r[name].dtype.kind in "biuf" and r[name].ndim == 0 for r in sample):
            rows[name] = np.array([record[name].item() for record in sample], object)
    return rows


def _without_padding(record: Record, name: str, source: Source) -> NDArray[Any]:
    values: NDArray[Any] = record[name]
    ids = record.get("input_ids", values)
    if "attention_mask" in record and record["attention_mask"].shape == values.shape:
        return values.compress(record["attention_mask"] != 0)
    if getattr(source, "packed", False):
        return values[: source.row_tokens] if (ids[source.row_tokens :] == _pad_token_id(source)).all() else values
    length = int(before_padding(ids, _pad_token_id(source), getattr(source, "eos_token_id", None)).sum())
    if isinstance(source, TokenSource) and source.draws_pad_id:  # Then a row's last tokens can look like padding.
        length = max(length, source.shortest_len)
    return values[: length or 1]


def _pad_token_id(source: Source) -> int:
    return source.pad_token_id if isinstance(source, TokenSource) else IGNORE_INDEX


def _padded(rows: Rows, source: Source) -> Rows:
    """`rows` with the source's own padding."""
    if "input_ids" not in rows:
        return rows
    return rows | {"input_ids": np.where(rows["input_ids"] == IGNORE_INDEX, _pad_token_id(source), rows["input_ids"])}


def _picked(rows: Rows, which: NDArray[np.bool_]) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _dtypes(rows: Rows, source: Source) -> dict[str, str]:
    return {name: source.columns()[name].dtype for name in rows}


def _are_all_somewhere(rows: Rows, source: Source) -> bool:
    missing = set(_keys(rows))
    step, dtypes = max(1, _BLOCK_TOKENS // source.row_tokens), _dtypes(rows, source)
    for split, size in reversed(source.split_sizes.items()):  # The small ones first.
        for start in range(0, size, step):
            if missing:
                missing.difference_update(_keys(source.arrays(split, range(size)[start : start + step], dtypes)))
    return not missing


def _keys(rows: Rows) -> Iterator[tuple[Any, ...]]:
    """Each row as something hashable."""
    columns = (a.view(f"V{a.shape[1] * a.itemsize}")[:, 0] if a.ndim == 2 else a for a in rows.values())
    return zip(*(column.tolist() for column in columns), strict=True)
