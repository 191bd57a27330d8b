"""Which columns of a table are read, and the batch of rows that they give."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_LAYOUT = ("attention_mask", "position_ids", "seq_lengths")
_LONGEST_LISTING = 200


class NoSuchColumnError(ValueError):
    def __init__(self, missing: Sequence[str], names: Iterable[str]) -> None:
        self.missing, self.names = missing, list(names)
        super().__init__(self.missing, self.names)

    def __str__(self) -> str:
        wanted = " or ".join(self.missing)
        return f"There is no {wanted} column among {listing(self.names)}: rename the column to measure."


def listing(names: Sequence[str]) -> str:
    """The names, cut to fit in a message."""
    text = str(list(names))
    return text if len(text) <= _LONGEST_LISTING else f"{text[:_LONGEST_LISTING]}...]"


class ColumnBatch(NamedTuple):
    """Rows of text or token ids, from the column `name` if they had one, and the columns that lay them out."""

    name: str | None
    values: Any
    attention_mask: Any = None
    position_ids: Any = None
    seq_lengths: Any = None
    """The lengths of the documents in each row, as TRL packs them."""
    extra: tuple[Any, ...] = ()
    """The cells of any further columns that were asked for."""
    continues: bool = False
    """Whether the first row carries on from the batch before."""

    @property
    def row_count(self) -> int:
        """Of the longest column. That another is shorter is refused once it is read."""
        columns = (self.values, self.attention_mask, self.position_ids, self.seq_lengths, *self.extra)
        return max(len(column) for column in columns if column is not None)

    def rows(self, part: slice) -> "ColumnBatch":
        layout = {role: column[part] for role in _LAYOUT if (column := getattr(self, role)) is not None}
        return ColumnBatch(self.name, self.values[part], **layout, extra=tuple(column[part] for column in self.extra))


class ChosenColumns(NamedTuple):
    """The columns of one table that make a `ColumnBatch`."""

    name: str
    layout: dict[str, str]
    """The column for each of a batch's `attention_mask`, `position_ids` and `seq_lengths` that the table has."""
    extra: Sequence[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.layout.values(), *self.extra]))

    def batch(self, table: Any) -> ColumnBatch:
        def cells(name: str) -> Any:
            return [table[name]] if isinstance(table[name], str) else table[name]

        layout = {role: table[name] for role, name in self.layout.items()}
        return ColumnBatch(self.name, cells(self.name), **layout, extra=tuple(map(cells, self.extra)))


class WantedColumns(NamedTuple):
    """The first of `options` that a table has is read, and beside it each of `extra`."""

    options: Sequence[str]
    extra: Sequence[str] = ()

    def first_in(self, names: Any) -> str | None:
        return next((name for name in self.options if name in names), None)

    def choose(self, names: Iterable[str]) -> ChosenColumns:
        names = list(names)
        name = self.first_in(names)
        if name is None:
            raise NoSuchColumnError(self.options, names)
        for column in (name, *self.extra):
            if column not in names:
                raise NoSuchColumnError([column], names)
            if names.count(column) > 1:
                raise ValueError(f"Several columns are named {column}: keep one.")
        if not name.endswith("input_ids") and "input_ids" in names:
            return ChosenColumns(name, {}, self.extra)  # The mask is that of input_ids.
        prefix = name.removesuffix("input_ids") if name.endswith("input_ids") else ""
        return ChosenColumns(name, {role: prefix + role for role in _LAYOUT if prefix + role in names}, self.extra)
