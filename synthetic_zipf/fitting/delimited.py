"""Reads one column of a CSV or TSV file.

pyarrow's reader does not check quotes: it takes all the rows after a stray one for a single cell.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import TextIO

_MAX_CELL_CHARACTERS = 1 << 23
_ROWS_AT_ONCE = 256
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_NUMBERS = re.compile(r"[\d\s\[\],.-]+")


def read_column(text: TextIO, reopen: Callable[[], TextIO], format: str, wanted: Sequence[str]) -> Iterator[list[str]]:
    """The cells of the first of the `wanted` columns, a few at a time. `reopen` gives `text` again, to look ahead."""
    with reopen() as ahead:
        header = next(filter(str.strip, iter(lambda: ahead.readline(csv.field_size_limit()), "")), None)
    if header is None:  # As Spark writes an empty part.
        return
    delimiter, headings, place = _layout(header, _DELIMITERS[format], wanted)

    def read(text: TextIO, is_quoted: bool) -> Iterator[list[str]]:
        return _batched(row[place] for row in islice(_rows(text, delimiter, headings, is_quoted), 1, None))

    with reopen() as ahead:  # Many TSV files quote nothing, so there a quote may be mere text.
        is_quoted = delimiter != "\t" or _reads_through(read(ahead, True))
    for number, cells in enumerate(read(text, is_quoted)):
        if number == 0 and any(cells) and all(map(_NUMBERS.fullmatch, filter(None, cells))):
            name = headings[place].strip()
            raise ValueError(f"{name} holds numbers, not text: save token ids as Parquet, Arrow or JSON Lines.")
        yield cells


def _layout(header: str, delimiters: str, wanted: Sequence[str]) -> tuple[str, list[str], int]:
    """The delimiter under which the header has a wanted column, the headings as they were typed, and its place."""
    splits = {delimiter: next(csv.reader([header], delimiter=delimiter)) for delimiter in delimiters}
    for name, (delimiter, headings) in product(wanted, splits.items()):
        if matches := [heading for heading in headings if heading.strip().lower() == name.strip().lower()]:
            return delimiter, headings, headings.index(name if name in matches else matches[0])
    # Without a header this line is data, so only what looks like a name is shown.
    names = [name for name in max(splits.values(), key=len) if len(name.split()) <= 3 and len(name) <= 40]
    raise ValueError(
        f"its first line, the header, has no column {wanted[0]!r}. Choose one of {names[:12]} "
        "with --column (or column=), add a header, or delete any lines above the header."
    )


def _rows(text: TextIO, delimiter: str, headings: list[str], is_quoted: bool) -> Iterator[list[str]]:
    """The header and each row after it, without blank lines."""
    reader = csv.reader(
        text,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=headings[-1].startswith(" "),  # Typed as `id, text`.
        strict=True,
    )
    line, has_begun = 1, False
    try:
        for row in reader:
            is_blank = len(row) <= 1 and not "".join(row).strip()
            if len(row) == len(headings) and (has_begun := has_begun or not is_blank):
                yield row
            elif not is_blank:
                raise ValueError(
                    f"the row at line {line} has {len(row)} cells, and the header {len(headings)}: "
                    f"quote each cell that holds {delimiter!r} or a line end."
                )
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = "is past the limit of 2^23 characters, or whose quote is never closed: use JSON Lines."
            raise ValueError(f"the row at line {line} has a cell that {cause}") from None
        raise ValueError(
            f"the row at line {line} has a quoted cell that is not closed as in CSV: "
            "end the cell with a quote, and double each quote within it."
        ) from None


def _batched(cells: Iterator[str]) -> Iterator[list[str]]:
    """The limit on a cell is the whole process's, so it is raised only while a batch is read."""
    while True:
        usual_limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
        try:
            batch = list(islice(cells, _ROWS_AT_ONCE))
        finally:
            csv.field_size_limit(usual_limit)
        if not batch:
            return
        yield batch


def _reads_through(batches: Iterator[list[str]]) -> bool:
    try:
        for _ in batches:
            pass
    except ValueError:
        return False
    return True
