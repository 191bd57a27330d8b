"""Reads records: dicts with one row in each, such as the lines of a JSON Lines file."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

from synthetic_zipf.entropy import sizes
from synthetic_zipf.entropy.columns import ChosenColumns, ColumnBatch, WantedColumns
from synthetic_zipf.entropy.value_types import is_token

_RECORDS_TO_SEARCH = 100_000  # The input may be endless, so we stop looking for a column after this many records.


class RecordReader:
    """Turns the records of one input into batches. They may have different keys, and a missing cell reads as None."""

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self._wanted_names = {*wanted.options, *wanted.extra}
        self._record_count = 0
        self._name: str | None = None
        """The column to read, once a record has had one of the wanted options."""
        self._extra_not_found = {*wanted.extra}
        self._keys_seen: dict[str, None] = {}
        """In order, for the error message. Keys are collected only while a wanted column is missing."""

    def size_of(self, record: Any) -> int:
        """A record's size. Cells that are not read take memory too, so they count, but only by their outer length."""
        total = 0
        for key, cell in record.items():
            if type(cell) is str:  # The usual cases are handled here, to save a call.
                total += len(cell)
            elif type(cell) is int:
                total += 1
            else:
                total += sizes.size_of(cell) if key in self._wanted_names else sizes.size_of(cell, depth=0)
        return total

    def batches(self, records: list[Any]) -> Iterator[ColumnBatch]:
        """The next `records` of the input, as batches."""
        keys = dict.fromkeys(chain.from_iterable(records))
        self._record_count += len(records)
        self._choose_column(records, self._wanted.first_in(keys))
        self._extra_not_found -= keys.keys()
        if self._name is None or self._extra_not_found:
            self._keys_seen |= keys
        if self._record_count >= _RECORDS_TO_SEARCH:
            self.check_columns_were_found()

        name = self._name or self._wanted.options[0]
        layout = WantedColumns([name]).choose({name, *keys}).layout if self._name else {}
        return _batches_by_layout(records, ChosenColumns(name, layout, self._wanted.extra_for(name)))

    def check_columns_were_found(self) -> None:
        """Raises `NoSuchColumnError` if no record so far has had a wanted column."""
        if self._record_count and (self._name is None or self._extra_not_found):
            self._wanted.choose(self._keys_seen)

    def _choose_column(self, records: list[Any], best: str | None) -> None:
        """`best` is the first of the wanted options that `records` have.

        A table would be read by its best column. If that appears only after another has been read, it is too late to
        go back, so we refuse rather than give a different figure.
        """
        if self._name is None:
            self._name = best
            if best and best in self._wanted.partners:
                self._extra_not_found.add(self._wanted.partners[best])
            return
        is_better = self._wanted.first_in((self._name, best)) != self._name
        if is_better and any(record.get(best) is not None for record in records):
            raise ValueError(f"The first records have {self._name}, and later ones have {best}: keep one column.")


def _batches_by_layout(records: list[Any], chosen: ChosenColumns) -> Iterator[ColumnBatch]:
    """One batch for each run of records that have the same layout columns. Only some may have a mask, for example."""
    if is_token(records[0].get(chosen.name)):
        raise ValueError(f"{chosen.name} must hold text or a list of token ids in each row, but has a single number.")

    def layout_of(record: Any) -> dict[str, str]:
        return {role: name for role, name in chosen.layout.items() if record.get(name) is not None}

    for layout, group in groupby(records, layout_of) if chosen.layout else [({}, iter(records))]:
        run, present = list(group), chosen._replace(layout=layout)
        yield present.batch({name: [record.get(name) for record in run] for name in present.names})
