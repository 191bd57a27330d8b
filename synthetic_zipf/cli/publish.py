"""`synthetic-zipf publish`."""

import argparse

from synthetic_zipf.cli.parser import Subcommand


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("folder", "a folder that export wrote")
    parser.add_operand("repo_id", "user/repo")
    parser.add_argument("--public", action="store_true", help="create a public repo, or publish to one")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="use the folder's version wherever publish would warn and keep the Hub's",
    )


def run(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.hub.publish import publish

    print(publish(arguments.folder, arguments.repo_id, private=not arguments.public, overwrite=arguments.overwrite))
