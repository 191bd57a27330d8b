"""Finds the header of a CSV or TSV file: the first line that names the wanted column, and is no title or data."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple, TextIO

from synthetic_zipf.entropy.columns import NoSuchColumnError, WantedColumns

NUMBERS = re.compile(r"[\d\s\[\],.-]+")

_LINES_TO_SEARCH = 100
_ROWS_OF_A_TABLE = 3  # So many in a row with the same number of cells are a table, and no title.
_MAX_NAME_WORDS, _MAX_NAME_CHARACTERS = 3, 40
_MAX_QUESTION_CHARACTERS = 200  # A survey's headings are its questions.
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)  # The line by which a file tells Excel.

Row = list[str]


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    headings: Row
    """As they were typed."""
    places: list[int]
    """Of the wanted columns."""


def find_header(text: TextIO, format: str, wanted: WantedColumns) -> Header | None:
    """None for a file with nothing in it, as Spark writes an empty part."""
    lines = list(islice(_short_lines(text), _LINES_TO_SEARCH))
    first = next(filter(str.strip, lines), "")
    if not first and not text.read(1):
        return None
    delimiters = _DELIMITERS[format]
    if declared := _DECLARED_DELIMITER.match(first):
        delimiters, lines[lines.index(first)] = declared[1], "\n"

    for number, name, delimiter in product(range(len(lines)), wanted.options, delimiters):
        (headings,) = _rows(lines[number:], delimiter, 1)
        if (place := _place(name, headings)) is None:
            continue
        above = [_rows([line], delimiter)[0] for line in lines[:number]]
        below = _rows(lines[number:], delimiter)[1:]
        if not _is_title(headings, place, below) and not _is_data(headings, place, above, below):
            extra = [_required_place(other, headings) for other in wanted.extra]
            return Header(number, delimiter, headings, [place, *extra])
    raise NoSuchColumnError(wanted.options, _likely_names(lines, delimiters))


def _short_lines(text: TextIO) -> Iterator[str]:
    """The lines, up to and with the start of the first that is too long for a header."""
    while line := text.readline(csv.field_size_limit()):
        yield line
        if not line.endswith("\n"):
            return


def _rows(lines: list[str], delimiter: str, most: int | None = None) -> list[Row]:
    """The rows in `lines`, up to any that has too long a cell. There is always one, which may be empty."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(lines, delimiter=delimiter), most))
    return rows or [[]]


def _place(name: str, headings: Row) -> int | None:
    """Letter case and spaces around a heading count only where that tells two apart."""
    matches = [heading for heading in headings if heading.strip().lower() == name.strip().lower()]
    return headings.index(name if name in matches else matches[0]) if matches else None


def _required_place(name: str, headings: Row) -> int:
    if (place := _place(name, headings)) is None:
        raise NoSuchColumnError([name], _names(headings))
    return place


def _is_title(row: Row, place: int, below: list[Row]) -> bool:
    """Whether the column's name stands alone, above a fuller line that has it too."""
    next_rows = islice(filter(_width, below), _ROWS_OF_A_TABLE)
    return _width(row) == 1 and any(_width(other) > 1 and _place(row[place], other) is not None for other in next_rows)


def _is_data(row: Row, place: int, above: list[Row], below: list[Row]) -> bool:
    """Whether a line with the column's name is a row under an earlier header, as where a `type` column says `text`."""
    is_as_wide = [_width(earlier) >= _width(row) for earlier in above]
    if not any(is_as_wide):
        return False
    is_in_a_table = sum(is_as_wide[1 - _ROWS_OF_A_TABLE :]) == _ROWS_OF_A_TABLE - 1
    is_repeated = any(other != row and other[place : place + 1] == [row[place]] for other in below)
    others = row[:place] + row[place + 1 :]
    return is_in_a_table or is_repeated or len(_names(others)) < _width(others)


def _width(row: Row) -> int:
    """How many cells are filled."""
    return sum(bool(cell.strip()) for cell in row)


def _names(row: Row) -> list[str]:
    """The cells that could be headings. Without a header every line is data, which a message must not quote."""
    return [name for name in map(str.strip, row) if _could_be_a_name(name)]


def _could_be_a_name(cell: str) -> bool:
    is_short = len(cell.split()) <= _MAX_NAME_WORDS and len(cell) <= _MAX_NAME_CHARACTERS
    is_question = cell.endswith("?") and len(cell) <= _MAX_QUESTION_CHARACTERS
    return bool(cell) and (is_short or is_question) and not NUMBERS.fullmatch(cell)


def _likely_names(lines: list[str], delimiters: str) -> list[str]:
    """The names on the first line that begins a table of several columns, or else on the first that is not blank."""
    for number, delimiter in product(range(len(lines)), delimiters):
        first, *below = _rows(lines[number:], delimiter, 1 + _ROWS_OF_A_TABLE)
        if _width(first) > 1 and below and all(len(row) == len(first) for row in below):
            return _names(first)
    return _names(list(filter(str.strip, lines))[:1])
