"""Finds the header of a CSV or TSV file.

It is the first line that names the wanted column, unless that line looks like a title or a row of data.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple, TextIO

from synthetic_zipf.entropy.columns import NoSuchColumnError, WantedColumns

NUMBERS = re.compile(r"[\d\s\[\],.-]+")

_LINES_TO_SEARCH = 100
_ROWS_OF_A_TABLE = 3  # This many consecutive lines with the same number of cells are a table, not a title.
_MAX_NAME_WORDS, _MAX_NAME_CHARACTERS = 3, 40  # A longer cell is taken to be data, not a column's name.
_MAX_QUESTION_CHARACTERS = 200  # A question may be longer, since surveys use them as column names.
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)', re.IGNORECASE)  # Excel's `sep=;` line, which names the delimiter.

Row = list[str]


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    headings: Row
    """Exactly as in the file, with their spaces and letter case."""
    column_indices: list[int]
    """The index of each wanted column."""


def find_header(text: TextIO, format: str, wanted: WantedColumns) -> Header | None:
    """The header, or None if the file is empty, as some of Spark's output files are."""
    lines = list(islice(_short_lines(text), _LINES_TO_SEARCH))
    first = next(filter(str.strip, lines), "")
    if not first and not text.read(1):
        return None
    delimiters = _DELIMITERS[format]
    if declared := _DECLARED_DELIMITER.match(first):
        delimiters, lines[lines.index(first)] = declared[1], "\n"

    for number, name, delimiter in product(range(len(lines)), wanted.options, delimiters):
        (headings,) = _rows(lines[number:], delimiter, 1)
        if (index := _column_index(name, headings)) is None:
            continue
        above = [_rows([line], delimiter)[0] for line in lines[:number]]
        below = _rows(lines[number:], delimiter)[1:]
        if not _is_title(headings, index, below) and not _is_data(headings, index, above, below):
            extra = [_required_column_index(other, headings) for other in wanted.extra]
            return Header(number, delimiter, headings, [index, *extra])
    raise NoSuchColumnError(wanted.options, _likely_names(lines, delimiters))


def _short_lines(text: TextIO) -> Iterator[str]:
    """The lines of `text`. Stops at the first that is too long for a header, and gives only the start of that one."""
    while line := text.readline(csv.field_size_limit()):
        yield line
        if not line.endswith("\n"):
            return


def _rows(lines: list[str], delimiter: str, limit: int | None = None) -> list[Row]:
    """Parses at most `limit` rows, and stops at a cell that is too long. Gives one empty row if there are none."""
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(lines, delimiter=delimiter), limit))
    return rows or [[]]


def _column_index(name: str, headings: Row) -> int | None:
    """The index of the column `name`. An exact match is preferred; otherwise case and outer spaces are ignored."""
    matches = [heading for heading in headings if heading.strip().lower() == name.strip().lower()]
    return headings.index(name if name in matches else matches[0]) if matches else None


def _required_column_index(name: str, headings: Row) -> int:
    if (index := _column_index(name, headings)) is None:
        raise NoSuchColumnError([name], _names(headings))
    return index


def _is_title(row: Row, index: int, below: list[Row]) -> bool:
    """Whether `row` has only the column's name, and a wider line just below has that name too."""
    next_rows = islice(filter(_filled_cells, below), _ROWS_OF_A_TABLE)
    return _filled_cells(row) == 1 and any(
        _filled_cells(other) > 1 and _column_index(row[index], other) is not None for other in next_rows
    )


def _is_data(row: Row, index: int, above: list[Row], below: list[Row]) -> bool:
    """Whether `row` is data under an earlier header, although it contains the column's name.

    For example, a `type` column may have the value `text`. The line must come after one that is at least as wide. It
    is data if the lines above form a table, if the same value appears below, or if its other cells are not all names.
    """
    is_as_wide = [_filled_cells(earlier) >= _filled_cells(row) for earlier in above]
    if not any(is_as_wide):
        return False
    is_in_a_table = sum(is_as_wide[1 - _ROWS_OF_A_TABLE :]) == _ROWS_OF_A_TABLE - 1
    is_repeated = any(other != row and other[index : index + 1] == [row[index]] for other in below)
    others = row[:index] + row[index + 1 :]
    return is_in_a_table or is_repeated or len(_names(others)) < _filled_cells(others)


def _filled_cells(row: Row) -> int:
    """How many cells are filled."""
    return sum(bool(cell.strip()) for cell in row)


def _names(row: Row) -> list[str]:
    """The cells that could be column names. The others may be private data, which an error message must not quote."""
    return [name for name in map(str.strip, row) if _could_be_a_name(name)]


def _could_be_a_name(cell: str) -> bool:
    is_short = len(cell.split()) <= _MAX_NAME_WORDS and len(cell) <= _MAX_NAME_CHARACTERS
    is_question = cell.endswith("?") and len(cell) <= _MAX_QUESTION_CHARACTERS
    return bool(cell) and (is_short or is_question) and not NUMBERS.fullmatch(cell)


def _likely_names(lines: list[str], delimiters: str) -> list[str]:
    """The column names to suggest in an error message.

    They come from the first line that begins a table of several columns, or else from the first that is not blank.
    """
    for number, delimiter in product(range(len(lines)), delimiters):
        first, *below = _rows(lines[number:], delimiter, 1 + _ROWS_OF_A_TABLE)
        if _filled_cells(first) > 1 and below and all(len(row) == len(first) for row in below):
            return _names(first)
    return _names(list(filter(str.strip, lines))[:1])
