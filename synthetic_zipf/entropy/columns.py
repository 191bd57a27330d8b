"""Which columns of a table are read, and the batch of rows that they give."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

_LAYOUT = ("attention_mask", "position_ids", "seq_lengths")
_MAX_LISTING_CHARACTERS = 200


class NoSuchColumnError(ValueError):
    """A table has none of the `missing` columns. `names` are the columns that it does have."""

    def __init__(self, missing: Sequence[str], names: Iterable[str]) -> None:
        self.missing, self.names = missing, list(names)
        super().__init__(self.missing, self.names)

    def __str__(self) -> str:
        *others, last = self.missing
        wanted = f"{', '.join(others)} or {last}" if others else last
        return f"There is no {wanted} column among {listing(self.names)}: rename the column that should be measured."


def listing(names: Sequence[str]) -> str:
    """The names, cut to fit in a message."""
    text = str(list(names))
    return text if len(text) <= _MAX_LISTING_CHARACTERS else f"{text[:_MAX_LISTING_CHARACTERS]}...]"


class ColumnBatch(NamedTuple):
    """Some rows of text or token ids, with the layout columns that mark their padding and their documents."""

    name: str | None
    """The column that `values` came from, or None if the input has no columns."""
    values: Any
    attention_mask: Any = None
    position_ids: Any = None
    seq_lengths: Any = None
    """The lengths of the documents in each row, as TRL packs them."""
    extra: tuple[Any, ...] = ()
    """The other columns that were asked for. `fit` joins their text to that of `values`."""
    continues: bool = False
    """Whether the first row continues the last row of the previous batch."""

    @property
    def row_count(self) -> int:
        """The length of the longest column. If another is shorter, that is refused later, when it is read."""
        columns = (self.values, self.attention_mask, self.position_ids, self.seq_lengths, *self.extra)
        return max(len(column) for column in columns if column is not None)

    def rows(self, part: slice) -> "ColumnBatch":
        layout = {role: column[part] for role in _LAYOUT if (column := getattr(self, role)) is not None}
        return ColumnBatch(self.name, self.values[part], **layout, extra=tuple(column[part] for column in self.extra))


class ChosenColumns(NamedTuple):
    """The columns of one table that make a `ColumnBatch`."""

    name: str
    layout: dict[str, str]
    """Maps `attention_mask`, `position_ids` and `seq_lengths` to their names in the table, where it has them."""
    extra: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.layout.values(), *self.extra]))

    def batch(self, table: Any) -> ColumnBatch:
        """These columns of `table`. A column that is a single string, or a single chat, becomes one row."""

        def cells(name: str) -> Any:
            column = table[name]
            is_messages = name == "messages" and isinstance(column, list | np.ndarray) and len(column) > 0
            is_one_chat = is_messages and isinstance(column[0], Mapping)
            return [column] if isinstance(column, str) or is_one_chat else column

        layout = {role: table[name] for role, name in self.layout.items()}
        return ColumnBatch(self.name, cells(self.name), **layout, extra=tuple(map(cells, self.extra)))


class WantedColumns(NamedTuple):
    """Which columns to read: the first of `options` that a table has, and every one of `extra`."""

    options: Sequence[str]
    extra: Sequence[str] = ()
    partners: Mapping[str, str] = MappingProxyType({})
    """For an option that holds only the start of each text, the column that holds the rest."""

    def extra_for(self, name: str) -> Sequence[str]:
        """The columns that are read together with the option `name`."""
        return (self.partners[name], *self.extra) if name in self.partners else self.extra

    def first_in(self, names: Any) -> str | None:
        """The first of `options` that is in `names`, if any."""
        for name in self.options:
            if name in names:
                return name
        return None

    def choose(self, names: Iterable[str]) -> ChosenColumns:
        """The columns to read from a table with these `names`. Refuses one that is missing or appears twice."""
        names = list(names)
        name = self.first_in(names)
        if name is None:
            raise NoSuchColumnError(self.options, names)
        extra = self.extra_for(name)
        for column in (name, *extra):
            if column not in names:
                raise NoSuchColumnError([column], names)
            if names.count(column) > 1:
                raise ValueError(f"Several columns are named {column}: keep one.")
        if not name.endswith("input_ids") and "input_ids" in names:
            return ChosenColumns(name, {}, extra)  # The mask belongs to input_ids, not to this column.
        # `decoder_input_ids` goes with `decoder_attention_mask`, and so on.
        prefix = name.removesuffix("input_ids") if name.endswith("input_ids") else ""
        return ChosenColumns(name, {role: prefix + role for role in _LAYOUT if prefix + role in names}, extra)
