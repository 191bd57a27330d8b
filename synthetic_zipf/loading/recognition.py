"""Tests whether a sample of a dataset's rows came from a source.

1. Each row is compared with the source's row at the same index. Equal rows pass. Rows that are similar but not equal
   were edited, and fail (`resemblance.py`).
2. If the source is small, the other rows are looked for in all of it, and fail if they are not there.
3. If that does not settle it, a likelihood-ratio test decides (`likelihood.py`).
"""

from collections.abc import Container, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.loading.likelihood import are_likely
from synthetic_zipf.loading.resemblance import are_made_from, equal_columns
from synthetic_zipf.loading.sample import Record, sample_of
from synthetic_zipf.loading.source_tokenizer import with_text_as_ids
from synthetic_zipf.sources.base import Column, Rows, Source
from synthetic_zipf.sources.documents.boundaries import before_padding
from synthetic_zipf.sources.language import LanguageSource
from synthetic_zipf.sources.tokens import TokenSource

# The sample has about this many tokens, within these limits on its rows.
_SAMPLE_TOKENS = 1 << 22
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 8, 256
# A search draws every row of the source, so only a source within both of these limits is searched.
_SEARCH_ROWS, _SEARCH_TOKENS = 1 << 20, 1 << 27
_BLOCK_TOKENS = 1 << 20  # The search draws this many at a time.


@runtime_checkable
class Conversational(Protocol):
    """A source whose rows are prompts and replies, cut from the rows of another."""

    def documents(self) -> LanguageSource: ...

    def columns(self) -> dict[str, Column]: ...

    def document_text(self, row: Record) -> str: ...


def holds_rows_of(dataset: Any, source: Source) -> bool:
    """Whether `dataset` could be a selection of the source's rows. Tests only the columns that the figures need."""
    count = int(np.clip(_SAMPLE_TOKENS // source.row_tokens, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    dataset_rows = getattr(dataset, "num_rows", 0)
    if isinstance(source, Conversational):
        sample = sample_of(dataset, source.columns(), count, source.split_sizes)
        return _are_conversations_of(sample, source, dataset_rows)
    labels = [name for name, column in source.columns().items() if column.class_names]
    tested = [name for name in source.columns() if name in ("input_ids", "position_ids", "text", *labels)]
    sample = sample_of(dataset, [*tested, "attention_mask"], count, source.split_sizes)
    if not (isinstance(source, TokenSource) and source.text and any("text" in record for record in sample)):
        return _passes_tests(sample, tested, source, dataset_rows)
    from_text = with_text_as_ids(sample, source)
    return all(_passes_tests(records, set(tested) - {"text"}, source, dataset_rows) for records in (sample, from_text))


def _are_conversations_of(sample: list[Record], source: Conversational, dataset_rows: int) -> bool:
    """Joins each prompt and its reply again, and tests the documents. A row that lacks either shows nothing."""
    whole = [record for record in sample if record.keys() >= source.columns().keys()]
    if not whole:
        return True
    try:
        texts = [{"text": source.document_text(record), "row_index": record["row_index"]} for record in whole]
    except (LookupError, TypeError):  # A cell of `messages` holds something else.
        return False
    documents = source.documents()
    return _passes_tests(with_text_as_ids(texts, documents), ["input_ids"], documents, dataset_rows)


def _passes_tests(sample: list[Record], names: Container[str], source: Source, dataset_rows: int) -> bool:
    """Runs the three tests on the columns `names`. `dataset_rows` is the dataset's size, or 0 if that is unknown."""
    try:
        rows = _as_arrays(sample, names, source)
    except (LookupError, OverflowError, TypeError, ValueError):
        return False
    if not rows:
        return True

    # A row that was cut or padded to another length cannot be found in the source, but may still pass by likelihood.
    is_comparable = np.array([len(r["input_ids"]) == source.row_tokens if "input_ids" in r else True for r in sample])
    if isinstance(source, LanguageSource) and source.floor_depends_on_lengths and "input_ids" in rows:
        # Here the loss floor is wrong for shorter rows, so rows that were cut must fail.
        shortest = source.seq_len if source.packed else source.shortest_len
        if (rows["input_ids"][:, shortest - 1] == IGNORE_INDEX).any():
            return False
        is_comparable[:] = True
    comparable = _padded(_select(rows, is_comparable), source)
    indices = np.array([record["row_index"] for record in sample])[is_comparable]
    is_found, is_first = np.zeros((2, len(indices)), np.bool_)
    is_first[np.unique(indices, return_index=True)[1]] = True  # `are_made_from` needs distinct originals.
    for split, size in source.split_sizes.items():
        originals = source.arrays(split, indices % size, _dtypes(rows, source))
        is_found |= equal_columns(comparable, originals).all(axis=0)
        compared = is_first & (indices < size) & ~is_found
        if are_made_from(_select(comparable, compared), _select(originals, compared)):
            return False

    total = sum(source.split_sizes.values())
    can_search = total <= min(_SEARCH_ROWS, _SEARCH_TOKENS // source.row_tokens)
    if can_search and not _are_all_in_source(_select(comparable, ~is_found), source):
        return False
    is_settled = bool(is_comparable.all() and (can_search or is_found.all()))
    return is_settled or are_likely(rows, source, dataset_rows / total)


def _as_arrays(sample: list[Record], names: Container[str], source: Source) -> Rows:
    """The sample in the source's shapes and types, with -100 as padding. Raises if a value does not fit them."""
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
                    raise ValueError(f"{name} has a value that does not fit in {column.dtype}.")
        elif not column.class_names or all(r[name].dtype.kind in "biuf" and r[name].ndim == 0 for r in sample):
            rows[name] = np.array([record[name].item() for record in sample], object)
    return rows


def _without_padding(record: Record, name: str, source: Source) -> NDArray[Any]:
    """One cell without its padding: by the mask if there is one, and otherwise by the pad ids at the row's end."""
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


def _select(rows: Rows, which: NDArray[np.bool_]) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def _dtypes(rows: Rows, source: Source) -> dict[str, str]:
    return {name: source.columns()[name].dtype for name in rows}


def _are_all_in_source(rows: Rows, source: Source) -> bool:
    """Whether each of `rows` occurs in some split of the source."""
    missing = set(_keys(rows))
    step, dtypes = max(1, _BLOCK_TOKENS // source.row_tokens), _dtypes(rows, source)
    for split, size in reversed(source.split_sizes.items()):  # The evaluation splits first: they are usually small.
        for start in range(0, size, step):
            if missing:
                missing.difference_update(_keys(source.arrays(split, range(size)[start : start + step], dtypes)))
    return not missing


def _keys(rows: Rows) -> Iterator[tuple[Any, ...]]:
    """Each row as a hashable tuple, in which a list of ids becomes its bytes."""
    columns = (a.view(f"V{a.shape[1] * a.itemsize}")[:, 0] if a.ndim == 2 else a for a in rows.values())
    return zip(*(column.tolist() for column in columns), strict=True)
