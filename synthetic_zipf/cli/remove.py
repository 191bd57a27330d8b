"""`synthetic-zipf remove`."""

import argparse

from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.exports.folder import ExportFolder


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("folder", "a folder that export wrote")
    parser.add_operand("name", "the name that the config was exported under")


def run(arguments: argparse.Namespace) -> None:
    ExportFolder(arguments.folder).remove(arguments.name)
    print(f"{arguments.name}: removed from {arguments.folder}")
