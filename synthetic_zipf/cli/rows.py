"""`synthetic-zipf rows`."""

import argparse
import sys
from contextlib import closing

from synthetic_zipf.cli.flags import add_flags, read_sources
from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.parameters.compound import split_at_commas
from synthetic_zipf.sources import SOURCES, source_class


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("config", ", ".join(SOURCES))
    parser.add_argument("--split", default="train", metavar="NAME", help="train, validation or test (default: train)")
    parser.add_argument("--columns", nargs="+", action="extend", metavar="NAME", help="print only these columns")
    parser.list_checks["--columns"] = lambda words: SOURCES.keys().isdisjoint(words)
    parser.add_argument("--plain", action="store_true", help="print the text alone, a document a line; implies --text")
    add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.plain and arguments.columns:
        raise ValueError("--plain prints the text alone: leave out --columns.")
    if arguments.plain and "text" in source_class(arguments.config).model_fields:
        vars(arguments).setdefault("text", True)  # It is there only if --text or --no-text was given.
    (source,) = read_sources(arguments, [arguments.config])
    if arguments.plain and "text" not in source.columns():
        raise ValueError(f"These rows have no text column, only {', '.join(source.columns())}: leave out --plain.")

    from synthetic_zipf.exports.lines import json_lines, text_lines
    from synthetic_zipf.loading.choices import chosen_names

    given = arguments.columns and split_at_commas(arguments.columns)
    names = chosen_names("column", given, list(source.columns()))
    blocks = text_lines(source, arguments.split) if arguments.plain else json_lines(source, arguments.split, names)
    with closing(blocks):
        for block in blocks:
            sys.stdout.buffer.write(block)  # As bytes, so that they are UTF-8 on any console.
