"""Reads arrays, tensors and datasets as blocks of tokens."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from synthetic_zipf.entropy.counts import ID_BITS, Block
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX, integer_array

_BLOCK_TOKENS = 1 << 20
_MAX_BATCH_ROWS = 1 << 13
_TOKEN_COLUMNS = ("input_ids", "attention_mask", "position_ids")
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}'-]+"

Columns = Mapping[str, Any]


def blocks(data: Any) -> Iterator[Block]:
    """The tokens of `data` in order, without masked positions and -100. No block is empty."""
    word_ids: dict[str, int] = {}
    for batch in _batches(data):
        names = _wanted(batch)
        parts = [_words(batch["text"], word_ids)] if names == ["text"] else _tokens({n: batch[n] for n in names})
        yield from (block for block in parts if len(block.ids))


def _wanted(names: Iterable[str]) -> list[str]:
    names = list(names)
    if "input_ids" in names:
        return [name for name in _TOKEN_COLUMNS if name in names]
    if "text" in names:
        return ["text"]
    raise ValueError(f"There is no input_ids or text column among {names}: rename the column to measure.")


def _batches(data: Any) -> Iterator[Columns]:
    if isinstance(data, str | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise ValueError(f"{brief(data)} cannot be measured: pass token ids, a dataset, or a list of texts.")
    datasets = sys.modules.get("datasets")  # Whoever holds a dataset has imported it.
    if datasets and isinstance(data, datasets.Dataset | datasets.IterableDataset):
        yield from _dataset_batches(data)
    elif isinstance(data, Mapping) or hasattr(data, "columns"):
        yield data
    elif _is_numeric_array(data):
        yield {"input_ids": data}
    else:
        yield from _row_batches(iter(data))


def _is_numeric_array(values: Any) -> bool:
    return hasattr(values, "dtype") and getattr(values.dtype, "kind", "i") not in "OUT"


def _dataset_batches(dataset: Any) -> Iterator[Columns]:
    for first in islice(dataset.with_format(None), 1):
        names = _wanted(first)
        for table in dataset.select_columns(names).with_format("arrow").iter(_batch_rows(first[names[0]])):
            yield {name: table[name].combine_chunks() for name in names}


def _row_batches(rows: Iterator[Any]) -> Iterator[Columns]:
    for first in rows:
        if isinstance(first, Mapping):
            names = _wanted(first)
            batch = [first, *islice(rows, _batch_rows(first[names[0]]))]
            yield {name: [row[name] for row in batch] for name in names}
        elif isinstance(first, str) or np.ndim(first.cpu() if hasattr(first, "cpu") else first):
            yield {"text" if isinstance(first, str) else "input_ids": [first, *islice(rows, _batch_rows(first))]}
        else:
            yield {"input_ids": np.array(list(chain([first], rows)))}


def _batch_rows(first_row: Any) -> int:
    length = math.prod(first_row.shape) if hasattr(first_row, "shape") else length_hint(first_row)
    return min(_MAX_BATCH_ROWS, max(1, _BLOCK_TOKENS // max(64, length)))


def _flatten(column: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A column's values in one array, and the length of each row."""
    if isinstance(column, pa.Array):
        if not hasattr(column, "value_lengths"):
            raise ValueError(f"{name} must hold a list of integers in each row, not {column.type}.")
        values = integer_array(column.flatten().to_numpy(zero_copy_only=False), name)
        return values, column.value_lengths().fill_null(0).to_numpy()
    if _is_numeric_array(column):
        array = np.atleast_1d(integer_array(column, name))
        return array.reshape(-1), np.full(math.prod(array.shape[:-1]), array.shape[-1])
    items = [integer_array(item, name) for item in column]  # Tokens, rows, or whole batches from a DataLoader.
    if not items or items[0].ndim == 0:
        return _flatten(np.array(items), name)
    values, lengths = zip(*(_flatten(item, name) for item in items), strict=True)
    return np.concatenate(values), np.concatenate(lengths)


def _tokens(columns: Columns) -> Iterator[Block]:
    flat = {name: _flatten(column, name) for name, column in columns.items()}
    ids, lengths = flat["input_ids"]
    for name, (_, others) in flat.items():
        if not np.array_equal(lengths, others):
            raise ValueError(f"{name} and input_ids differ in shape.")
    row_starts = lengths.cumsum() - lengths

    last_was_kept = False
    for start in range(0, len(ids), _BLOCK_TOKENS):
        part = slice(start, start + _BLOCK_TOKENS)
        block = ids[part].astype(np.int64)
        kept = block != IGNORE_INDEX
        if "attention_mask" in flat:
            kept &= flat["attention_mask"][0][part] != 0
        follows = np.append(last_was_kept, kept[:-1])
        last_was_kept = kept[-1]
        follows[row_starts[slice(*row_starts.searchsorted([start, start + len(block)]))] - start] = False
        if "position_ids" in flat:
            follows &= flat["position_ids"][0][part] != 0
        if not kept.all():
            block, follows = block[kept], follows[kept]
        if (outside := block[block >> ID_BITS != 0]).size:
            raise ValueError(f"Token id {outside[0]} is out of range: ids go from 0 to 2^{ID_BITS} - 1, or are -100.")
        yield Block(block, follows)


def _words(texts: Any, word_ids: dict[str, int]) -> Block:
    """Lower-cased words, numbered in `word_ids` as they first appear."""
    try:
        if not isinstance(texts, pa.Array):
            texts = pa.array([texts] if isinstance(texts, str) else list(texts), pa.large_string(), from_pandas=True)
        lowered = pc.utf8_lower(texts)
    except pa.ArrowException:
        raise ValueError("The text column must hold strings.") from None
    pieces = pc.split_pattern_regex(pc.replace_substring(lowered, "\u2019", "'"), _BETWEEN_WORDS)
    words = pc.utf8_trim(pieces.flatten(), "'-")
    is_word = pc.not_equal(words, "")
    rows = pc.list_parent_indices(pieces).filter(is_word).to_numpy()
    encoded = words.filter(is_word).dictionary_encode()
    ids = np.array([word_ids.setdefault(word, len(word_ids)) for word in encoded.dictionary.to_pylist()], np.int64)
    return Block(ids[encoded.indices.to_numpy()], np.diff(rows, prepend=-1) == 0)
