"""`synthetic-zipf compare`."""

import argparse

from synthetic_zipf.cli.parser import Subcommand


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("a", "a file from watch --save or run.save()")
    parser.add_operand("b", "another, of a run that ought to be the same")
    parser.add_argument("--start", type=float, default=0, metavar="N", help="the step of A at which B begins")


def run(arguments: argparse.Namespace) -> int:
    from synthetic_zipf.checking.figures.comparison import compare_tables
    from synthetic_zipf.checking.figures.table import StepTable

    comparison = compare_tables(StepTable.read(arguments.a), StepTable.read(arguments.b), arguments.start)
    print(comparison)
    return 0 if comparison.agree else 1
