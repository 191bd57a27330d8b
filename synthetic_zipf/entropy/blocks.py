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
from synthetic_zipf.entropy.containers import arrow_array, batches, is_arrow, is_numeric_array
from synthetic_zipf.entropy.word_ids import WordNumbering
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.sampling.draws import Indices
from synthetic_zipf.sources.documents.boundaries import Mask, continues_document, real_tokens

_BLOCK_TOKENS = 1 << 18
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_CAST_TO_STRINGS = (*_STRINGS, pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


class Block(NamedTuple):
    """Real tokens in order, and whether each is of the same document as the one before it."""

    ids: Indices
    continues: Mask

    def head(self, tokens: int) -> "Block":
        return Block(self.ids[:tokens], self.continues[:tokens])


class FlatRows(NamedTuple):
    """A batch of token ids, with its rows end to end."""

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

        def alike(column: Any, other: str) -> NDArray[Any] | None:
            if column is None:
                return None
            values, its_lengths = _flatten(column, other)
            if not np.array_equal(lengths, its_lengths):
                raise ValueError(f"{other} and {name} differ in shape.")
            if values.dtype.kind == "i" and other == "attention_mask" and values.min(initial=0) < 0:
                raise ValueError("attention_mask has negative values: use 1 for a token and 0 for padding.")
            return values

        mask, positions = alike(batch.attention_mask, "attention_mask"), alike(batch.position_ids, "position_ids")
        if positions is None and batch.seq_lengths is not None:
            positions = _packed_positions(lengths, *_flatten(batch.seq_lengths, "seq_lengths"))
        return cls(ids, lengths, mask, positions, batch.continues)

    def empty_rows(self) -> int:
        """How many rows have no real token."""
        so_far = np.append(0, real_tokens(self.ids, self.attention_mask).cumsum())
        return int(np.count_nonzero(np.diff(so_far[self.lengths.cumsum()], prepend=0) == 0))

    def blocks(self) -> Iterator[Block]:
        row_starts = self.lengths.cumsum() - self.lengths
        for start in range(0, len(self.ids), _BLOCK_TOKENS):
            overlap = min(start, 1)  # The token before a block says whether its first one continues a document.
            part = slice(start - overlap, start + _BLOCK_TOKENS)
            ids = np.ascontiguousarray(self.ids[part], np.int64)  # First, since a uint64 may turn into -100.
            mask, positions = (a if a is None else a[part] for a in (self.attention_mask, self.position_ids))
            real = real_tokens(ids, mask)
            ids, real, continues = ids[overlap:], real[overlap:], continues_document(real, positions)[overlap:]
            continues[row_starts[slice(*row_starts.searchsorted([start, start + len(ids)]))] - start] = False
            continues[0] |= self.continues and not start
            if not real.all():
                ids, continues = ids[real], continues[real]
            if len(ids):
                yield Block(ids, continues)


def blocks(data: Any) -> Iterator[Block]:
    """The real tokens of `data` in order. No block is empty."""
    words = WordNumbering()
    for batch in batches(data):
        yield from _word_blocks(batch, words) if is_text(batch) else FlatRows.of(batch).blocks()


def bare_ids(data: Any) -> Iterator[Indices]:
    """The ids of `blocks` without the work of finding documents. They may still hold -100."""
    words = WordNumbering()
    for batch in batches(data):
        if is_text(batch):
            yield from (block.ids for block in _word_blocks(batch, words))
            continue
        rows = FlatRows.of(batch)
        ids = rows.ids if rows.attention_mask is None else rows.ids[real_tokens(rows.ids, rows.attention_mask)]
        for start in range(0, len(ids), _BLOCK_TOKENS):
            yield np.ascontiguousarray(ids[start : start + _BLOCK_TOKENS], np.int64)


def is_text(batch: ColumnBatch) -> bool:
    """Whether a batch holds text, as its column's name says, or else its cells."""
    if batch.name in ("text", "input_ids") or is_numeric_array(batch.values):
        return batch.name == "text"
    if is_arrow(batch.values):
        return arrow_array(batch.values).type in _STRINGS
    return any(isinstance(cell, str) for cell in batch.values)


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, or NaN or NA as pandas writes an empty one."""
    is_nan = isinstance(cell, float) and math.isnan(cell)
    return cell is None or is_nan or cell is getattr(sys.modules.get("pandas"), "NA", None)


def _packed_positions(rows: NDArray[Any], documents: NDArray[Any], documents_per_row: NDArray[Any]) -> Indices:
    """Each token's place in its document, from the lengths of the rows and of the documents that fill them."""
    ends = np.append(0, documents.astype(np.int64).cumsum())
    if (documents < 0).any() or not np.array_equal(ends[documents_per_row.cumsum()], rows.cumsum()):
        raise ValueError("seq_lengths must add up to the length of each row.")
    positions: Indices = np.arange(ends[-1]) - ends[:-1].repeat(np.diff(ends))
    return positions


def _integers(values: Any, name: str) -> NDArray[Any]:
    return integer_array(values, name, whole_floats=name == "attention_mask")  # As `torch.ones` makes one.


def _flatten(column: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """A column's values in one array, and the length of each row."""
    if is_numeric_array(column):
        array = np.atleast_1d(_integers(column, name))
        return array.reshape(-1), np.full(math.prod(array.shape[:-1]), array.shape[-1])
    if is_arrow(column):
        return _flatten_arrow(arrow_array(column), name)
    torch = sys.modules.get("torch")
    if torch and len(column) and all(type(row) is torch.Tensor and row.ndim == 1 for row in column):
        return _integers(torch.cat(list(column)), name), np.array([row.numel() for row in column])
    rows = [_integers([] if is_missing(row) else row, name) for row in column]
    if not rows or rows[0].ndim == 0:
        return _flatten(_integers(rows, name), name)
    if any(row.ndim == 0 for row in rows):
        raise ValueError(f"{name} mixes rows and single ids: pass one or the other.")
    lengths = [length for row in rows for length in row.shape[-1:] * math.prod(row.shape[:-1])]  # A row may be a batch.
    return np.concatenate(rows, axis=None), np.array(lengths, np.int64)


def _flatten_arrow(column: pa.Array, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    lengths = None
    while hasattr((column := getattr(column, "storage", column)).type, "value_field"):
        lengths, column = pc.list_value_length(column).fill_null(0).to_numpy(), column.flatten()
    if lengths is None and column.null_count == len(column):
        return np.zeros(0, np.int64), np.zeros(len(column), np.int64)
    if lengths is None or column.null_count:
        found = "a null" if column.null_count else f"a single {column.type}"
        raise ValueError(f"{name} must hold a list of integers in each row, but has {found}.")
    return _integers(column.to_numpy(zero_copy_only=False), name), lengths


def _word_blocks(batch: ColumnBatch, words: WordNumbering) -> Iterator[Block]:
    try:
        texts = arrow_array(batch.values) if is_arrow(batch.values) else pa.array(list(batch.values), from_pandas=True)
        if texts.type not in _CAST_TO_STRINGS:
            raise pa.ArrowTypeError
        ids, rows = words.encode(texts.cast(pa.large_string()))
    except pa.ArrowException:
        raise ValueError(f"The {batch.name or 'text'} column must hold strings.") from None
    if len(ids):
        yield Block(ids, np.diff(rows, prepend=-1) == 0)
