"""Turns batches of token ids or of text into the flat blocks that are counted."""

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from synthetic_zipf.entropy.columns import ColumnBatch
from synthetic_zipf.entropy.containers import batches
from synthetic_zipf.entropy.sizes import row_sums
from synthetic_zipf.entropy.texts import STRINGS, holds_text, is_string_column, texts
from synthetic_zipf.entropy.value_types import arrow_array, is_arrow, is_missing, is_numeric_array
from synthetic_zipf.entropy.word_ids import WordNumbering
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.documents.boundaries import Mask, continues_document, real_tokens

_BLOCK_TOKENS = 1 << 18
_CAST_TO_STRINGS = (*STRINGS, pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())
_TEXT_AND_IDS = "The input mixes text and token ids: measure one or the other."


class Block(NamedTuple):
    """Tokens in order, without padding. `continues` says whether each is in the same document as the one before."""

    ids: Indices
    continues: Mask

    def head(self, tokens: int) -> "Block":
        return Block(self.ids[:tokens], self.continues[:tokens])


class FlatRows(NamedTuple):
    """A batch of token ids, with its rows joined into one flat array."""

    ids: NDArray[Any]
    lengths: NDArray[Any]
    attention_mask: NDArray[Any] | None
    position_ids: NDArray[Any] | None
    continues: bool

    @classmethod
    def of(cls, batch: ColumnBatch) -> "FlatRows":
        name = batch.name or "input_ids"
        try:
            ids, lengths = _flatten(batch.values, name)
        except ValueError:
            if name.endswith("input_ids"):
                raise
            raise ValueError(f"{name} must hold one text, or one list of token ids, in each row.") from None

        def flatten_like_ids(column: Any, other: str) -> NDArray[Any] | None:
            if column is None:
                return None
            values, its_lengths = _flatten(column, other)
            if not np.array_equal(lengths, its_lengths):
                raise ValueError(f"{other} and {name} differ in shape.")
            if values.dtype.kind == "i" and other == "attention_mask" and values.min(initial=0) < 0:
                raise ValueError("attention_mask has negative values: use 1 for a token and 0 for padding.")
            return values

        mask = flatten_like_ids(batch.attention_mask, "attention_mask")
        positions = flatten_like_ids(batch.position_ids, "position_ids")
        if positions is None and batch.seq_lengths is not None:
            positions = _packed_positions(lengths, *_flatten(batch.seq_lengths, "seq_lengths"))
        return cls(ids, lengths, mask, positions, batch.continues)

    def empty_rows(self) -> int:
        """How many rows have no real token."""
        return int(np.count_nonzero(row_sums(real_tokens(self.ids, self.attention_mask), self.lengths) == 0))

    def blocks(self) -> Iterator[Block]:
        """The real tokens, in blocks of bounded size. No block is empty."""
        row_starts = self.lengths.cumsum() - self.lengths
        for start in range(0, len(self.ids), _BLOCK_TOKENS):
            overlap = min(start, 1)  # The token before a block says whether its first one continues a document.
            part = slice(start - overlap, start + _BLOCK_TOKENS)
            ids = np.ascontiguousarray(self.ids[part], np.int64)  # Cast first: a uint64 may turn into -100.
            mask, positions = (a if a is None else a[part] for a in (self.attention_mask, self.position_ids))
            real = real_tokens(ids, mask)
            ids, real, continues = ids[overlap:], real[overlap:], continues_document(real, positions)[overlap:]
            first, last = row_starts.searchsorted([start, start + len(ids)])
            continues[row_starts[first:last] - start] = False
            if start == 0 and self.continues:
                continues[0] = True
            if not real.all():
                ids, continues = ids[real], continues[real]
            if len(ids):
                yield Block(ids, continues)


def blocks(data: Any) -> Iterator[Block]:
    """The real tokens of `data` in order. No block is empty."""
    for part in _words_or_rows(data):
        yield from [part] if isinstance(part, Block) else part.blocks()


def bare_ids(data: Any) -> Iterator[Indices]:
    """Like `blocks`, but faster: it does not find where documents begin, and it may leave -100 in."""
    for rows in _words_or_rows(data):
        if isinstance(rows, Block):
            yield rows.ids
            continue
        ids = rows.ids if rows.attention_mask is None else rows.ids[real_tokens(rows.ids, rows.attention_mask)]
        for start in range(0, len(ids), _BLOCK_TOKENS):
            yield np.ascontiguousarray(ids[start : start + _BLOCK_TOKENS], np.int64)


def _words_or_rows(data: Any) -> Iterator[Block | FlatRows]:
    """Each batch of text as a block of word ids, and each batch of token ids as flat rows. Skips empty batches."""
    words = WordNumbering()
    types_seen = set()
    for batch in batches(data):
        part = _word_block(batch, words) if holds_text(batch) else FlatRows.of(batch)
        if not len(part.ids):
            continue
        types_seen.add(type(part))
        if len(types_seen) > 1:  # Word number 5 and token id 5 would be counted as the same token.
            raise ValueError(_TEXT_AND_IDS)
        yield part


def _packed_positions(rows: NDArray[Any], documents: NDArray[Any], documents_per_row: NDArray[Any]) -> Indices:
    """Each token's position in its document, from the lengths of the rows and of the documents that fill them."""
    ends = np.append(0, documents.astype(np.int64).cumsum())
    if (documents < 0).any() or not np.array_equal(ends[documents_per_row.cumsum()], rows.cumsum()):
        raise ValueError("seq_lengths must add up to the length of each row.")
    positions: Indices = np.arange(ends[-1]) - ends[:-1].repeat(np.diff(ends))
    return positions


def _integers(values: Any, name: str) -> NDArray[Any]:
    return integer_array(values, name, whole_floats=name == "attention_mask")  # `torch.ones` makes a float mask.


def _flatten(column: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A column's values in one array, and the length of each row."""
    if is_numeric_array(column):
        array = np.atleast_1d(_integers(column, name))
        return array.reshape(-1), np.full(math.prod(array.shape[:-1]), array.shape[-1])
    if is_arrow(column):
        return _flatten_arrow(arrow_array(column), name)
    torch = sys.modules.get("torch")
    if torch and set(map(type, column)) == {torch.Tensor} and {row.ndim for row in column} == {1}:
        return _integers(torch.cat(list(column)), name), np.fromiter(map(torch.Tensor.numel, column), np.int64)
    try:
        rows = [_integers(row if type(row) is list or not is_missing(row) else [], name) for row in column]
    except ValueError:
        if not any(map(_is_nested_list, column)):
            raise
        # A batch as nested lists may have rows of different lengths, which NumPy cannot convert in one call.
        return _flatten([row for item in column for row in (item if _is_nested_list(item) else [item])], name)
    if not rows or rows[0].ndim == 0:
        return _flatten(_integers(rows, name), name)
    axes = {row.ndim for row in rows}
    if axes == {1}:
        return np.concatenate(rows), np.fromiter(map(len, rows), np.int64)
    if 0 in axes:
        raise ValueError(f"{name} mixes rows and single ids: pass one or the other.")
    lengths = [row.shape[-1] for row in rows for _ in range(math.prod(row.shape[:-1]))]  # A row may be a batch.
    return np.concatenate(rows, axis=None), np.array(lengths, np.int64)


def _is_nested_list(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(row is None or isinstance(row, list | tuple) for row in item)


def _flatten_arrow(column: pa.Array, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    lengths = None
    # Unwrap each level of lists. The innermost lists are the rows. An extension type keeps its lists in `storage`.
    while hasattr((column := getattr(column, "storage", column)).type, "value_field"):
        lengths, column = pc.list_value_length(column).fill_null(0).to_numpy(), column.flatten()
    if lengths is None and column.null_count == len(column):
        return np.zeros(0, np.int64), np.zeros(len(column), np.int64)
    if lengths is None or column.null_count:
        found = "a null" if column.null_count else f"a single {column.type}"
        raise ValueError(f"{name} must hold a list of integers in each row, but has {found}.")
    return _integers(column.to_numpy(zero_copy_only=False), name), lengths


def _word_block(batch: ColumnBatch, words: WordNumbering) -> Block:
    try:
        strings = _arrow_texts(batch.values if is_string_column(batch) and not batch.extra else texts(batch))
        if strings.type not in _CAST_TO_STRINGS:
            raise pa.ArrowTypeError
        ids, rows = words.encode(strings.cast(pa.large_string()))
    except pa.ArrowException:
        if batch.name is None:
            raise ValueError(_TEXT_AND_IDS) from None
        raise ValueError(f"The {batch.name} column must hold strings.") from None
    return Block(ids, np.diff(rows, prepend=-1) == 0)


def _arrow_texts(column: Any) -> pa.Array:
    if is_arrow(column):
        return arrow_array(column)
    cells = list(column)
    if list in set(map(type, cells)):  # An empty batch, `{"text": []}`, arrives here as a cell that is an empty list.
        cells = [cell for cell in cells if type(cell) is not list or cell]
    return pa.array(cells, from_pandas=True)
