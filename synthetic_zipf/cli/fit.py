"""`synthetic-zipf fit`."""

import argparse
import json
from pathlib import Path

from synthetic_zipf.exports.command import export_command
from synthetic_zipf.fitting.formats import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="CORPUS", help="a file, a folder or a glob; files may be compressed"
    )
    parser.add_argument("--tokenizer", metavar="NAME", help="a Hub name, or a local file or folder; text needs one")
    parser.add_argument(
        "--config", default="recall", help="recall (the default) fits a curve and repeats; markov fits three numbers"
    )
    parser.add_argument(
        "--column",
        action="append",
        help="a table's column of text, chat messages or token ids; give it again to join several "
        "(default: text, input_ids or messages)",
    )
    parser.add_argument("--format", help=f"the file format, if the file names do not show it: {', '.join(FORMATS)}")
    parser.add_argument(
        "--encoding", help="the encoding of files with no byte-order mark, such as cp1252 (default: utf-8)"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw the frequencies and the repeats")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.fitting.estimate import fit
    from synthetic_zipf.fitting.plot import plot_path

    if arguments.plot:
        plot_path(arguments.plot)  # A wrong one is refused before the fit.
    result = fit(
        arguments.files,
        arguments.tokenizer,
        config=arguments.config,
        column=arguments.column,
        format=arguments.format,
        encoding=arguments.encoding,
    )
    command = export_command(result.source, "data")
    if arguments.json:
        print(json.dumps({**result.to_dict(), "command": command}, indent=2))
    else:
        print(f"{result}\n\nTo export it:\n  {command}")
    if arguments.plot:
        result.plot(arguments.plot)
