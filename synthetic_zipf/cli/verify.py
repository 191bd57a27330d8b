"""`synthetic-zipf verify`."""

import argparse

from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.verify import read_records, verify


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("folder", "a folder that export or export-bin wrote")


def run(arguments: argparse.Namespace) -> None:
    for name, entry in verify(arguments.folder).configs.items():
        print(f"{name}: intact; {entry.summary()}")
    if flat := read_records(ExportFolder(arguments.folder))[1]:
        print(f"flat files: intact; {flat.summary()}")
