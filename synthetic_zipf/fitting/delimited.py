"""Reads columns of text from a CSV or TSV file.

We use Python's `csv` because pyarrow's reader does not check quotes. After a stray quote, it reads all the remaining
rows as a single cell.
"""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TextIO

from synthetic_zipf.entropy.columns import ColumnBatch, WantedColumns
from synthetic_zipf.entropy.sizes import take_batch
from synthetic_zipf.fitting.header import NUMBERS, Header, find_header

_MAX_CELL_CHARACTERS = 1 << 23
_MAX_ROW_CHARACTERS = 1 << 25


def read_columns(
    text: TextIO, reopen: Callable[[], TextIO], format: str, wanted: WantedColumns
) -> Iterator[ColumnBatch]:
    """The cells of the `wanted` columns, a few rows at a time. `reopen` opens the file again, to look ahead."""
    with reopen() as ahead:
        header = find_header(ahead, format, wanted)
    if header is None:
        return
    # Many TSV files use no quoting. So if a TSV does not parse with quoting, its quotes are read as ordinary text.
    with reopen() as ahead:
        is_quoted = header.delimiter != "\t" or _parses_to_the_end(_batched(_rows(ahead, header, True)))
    name = header.headings[header.column_indices[0]].strip()
    for number, rows in enumerate(_batched(_rows(text, header, is_quoted))):
        columns = [[row[index] for row in rows] for index in header.column_indices]
        # When columns are joined, one of numbers is fine: it may hold the answers to questions in another.
        if number == 0 and not wanted.extra:
            _check_not_numbers(name, columns[0])
        yield ColumnBatch(name, columns[0], extra=tuple(columns[1:]))


def _check_not_numbers(name: str, cells: list[str]) -> None:
    if any(cells) and all(map(NUMBERS.fullmatch, filter(None, cells))):
        raise ValueError(f"{name} holds numbers, not text: save token ids as Parquet, Arrow or JSON Lines.")


def _rows(text: TextIO, header: Header, is_quoted: bool) -> Iterator[list[str]]:
    """Each row below the header, without blank lines."""
    skipped, width = header.lines_above, len(header.headings)
    line = skipped + 1  # The line on which the current row began.
    room = _MAX_ROW_CHARACTERS  # How many more characters the current row may have.

    def lines() -> Iterator[str]:
        """The lines, with a limit on each row's size. `csv` itself has none, and could fill the memory."""
        nonlocal room
        while part := text.readline(room + 1):
            room -= len(part)
            if room < 0:
                raise ValueError(f"the row at line {line} is past the limit of 2^25 characters: use JSON Lines.")
            yield part

    reader = csv.reader(
        islice(lines(), skipped, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=header.headings[-1].startswith(" "),  # The header is written as `id, text`.
        strict=True,
    )
    try:
        next(reader, None)  # The header, which may take several lines.
        line = skipped + reader.line_num + 1
        for row in reader:
            if len(row) == width:
                yield row
            elif len(row) > 1 or "".join(row).strip():
                raise ValueError(
                    f"the row at line {line} has {len(row)} cells, and the header {width}: "
                    f"quote each cell that holds {header.delimiter!r} or a line end."
                )
            line, room = skipped + reader.line_num + 1, _MAX_ROW_CHARACTERS
    except csv.Error as error:
        if "field limit" in str(error):
            cause = "is past the limit of 2^23 characters, or whose quote is never closed: use JSON Lines."
            raise ValueError(f"the row at line {line} has a cell that {cause}") from None
        raise ValueError(
            f"the row at line {line} has a quoted cell that is not closed correctly: "
            "end the cell with a quote, and double each quote within it."
        ) from None


def _batched(rows: Iterator[list[str]]) -> Iterator[list[list[str]]]:
    """Groups rows into batches. `csv.field_size_limit` is global, so it is raised only while a batch is read."""
    while True:
        usual_limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
        try:
            first = next(rows, None)
            if first is None:
                return
            batch = take_batch(first, rows, lambda row: sum(map(len, row)))
        finally:
            csv.field_size_limit(usual_limit)
        yield batch


def _parses_to_the_end(batches: Iterator[list[list[str]]]) -> bool:
    try:
        for _ in batches:
            pass
    except ValueError:
        return False
    return True
