"""`synthetic-zipf fit`."""

import argparse
import json
from pathlib import Path

from synthetic_zipf.exports.command import export_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="text, JSON Lines or Parquet")
    parser.add_argument("--tokenizer", required=True, metavar="NAME", help="a Hub name, or a local file or folder")
    parser.add_argument("--column", default="text", help="the text column of JSON Lines or Parquet (default: text)")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="draw both rank-frequency curves")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.fitting.estimate import fit
    from synthetic_zipf.fitting.plot import check_plot_path

    if arguments.plot:
        check_plot_path(arguments.plot)
    result = fit(arguments.files, arguments.tokenizer, column=arguments.column)
    command = export_command(result.source, "data")
    if arguments.json:
        print(json.dumps({**result.to_dict(), "command": command}, indent=2))
    else:
        print(f"{result}\n\nTo export it:\n  {command}")
    if arguments.plot:
        result.plot(arguments.plot)
