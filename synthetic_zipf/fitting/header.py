"""Finds the header of a CSV or TSV file: the first line that names the wanted column."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple, TextIO

from synthetic_zipf.entropy.columns import NoSuchColumnError, Wanted

_LINES_TO_SEARCH = 100
_MAX_NAME_WORDS, _MAX_NAME_CHARACTERS = 3, 40
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)  # The line by which a file tells Excel.
NUMBERS = re.compile(r"[\d\s\[\],.-]+")


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    headings: list[str]
    """As they were typed."""
    places: list[int]
    """Of the wanted columns."""


def find_header(text: TextIO, format: str, wanted: Wanted) -> Header | None:
    """None for a file with nothing in it, as Spark writes an empty part."""
    lines = list(islice(_short_lines(text), _LINES_TO_SEARCH))
    first = next(filter(str.strip, lines), None)
    if first is None and not text.read(1):
        return None
    declared = _DECLARED_DELIMITER.match(first or "")
    delimiters = declared[1] if declared else _DELIMITERS[format]
    tables = {delimiter: [_split(line, delimiter) for line in lines] for delimiter in delimiters}

    for number, name, (delimiter, rows) in product(range(len(lines)), wanted.options, tables.items()):
        place = _place(name, rows[number])
        if place is not None and not _is_data(rows, number, place):
            further = [_required_place(other, rows[number]) for other in wanted.further]
            return Header(number, delimiter, rows[number], [place, *further])
    raise NoSuchColumnError(wanted.options, _likely_names(list(tables.values())))


def _short_lines(text: TextIO) -> Iterator[str]:
    """The lines, up to and with the start of the first that is too long for a header."""
    while line := text.readline(csv.field_size_limit()):
        yield line
        if not line.endswith("\n"):
            return


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter), [])


def _place(name: str, headings: list[str]) -> int | None:
    """Letter case and spaces around a heading count only where that tells two apart."""
    matches = [heading for heading in headings if heading.strip().lower() == name.strip().lower()]
    return headings.index(name if name in matches else matches[0]) if matches else None


def _required_place(name: str, headings: list[str]) -> int:
    if (place := _place(name, headings)) is None:
        raise NoSuchColumnError([name], _names(headings))
    return place


def _is_data(rows: list[list[str]], number: int, place: int) -> bool:
    """Whether a line with the column's name is a row under an earlier header, as where a `type` column says `text`."""
    row = rows[number]
    if all(_width(earlier) < _width(row) for earlier in rows[:number]):
        return False
    is_repeated = any(other != row and other[place : place + 1] == [row[place]] for other in rows)
    return is_repeated or len(_names(row)) < _width(row)


def _width(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _names(row: list[str]) -> list[str]:
    """The cells that could be headings. Without a header every line is data, which a message must not quote."""
    cells = (cell.strip() for cell in row)
    short = (cell for cell in cells if len(cell.split()) <= _MAX_NAME_WORDS and len(cell) <= _MAX_NAME_CHARACTERS)
    return [cell for cell in short if cell and not NUMBERS.fullmatch(cell)]


def _likely_names(tables: Sequence[list[list[str]]]) -> list[str]:
    """The names on the first line that has nothing else, and has a row that fits below it."""
    for number in range(len(tables[0])):
        rows = max(tables, key=lambda table: len(table[number]))
        row, below = rows[number], rows[number + 1 : number + 2]
        if 0 < len(_names(row)) == _width(row) and below and 0 < len(below[0]) <= len(row):
            return _names(row)
    return []
