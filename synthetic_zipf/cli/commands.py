"""The `synthetic-zipf` command. Each subcommand imports what it needs, so that `--help` and `show` are quick."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from synthetic_zipf import __version__
from synthetic_zipf.cli import fit, show
from synthetic_zipf.cli.flags import add_flags, read_sources
from synthetic_zipf.cli.parser import Parser, Subcommand
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.language import LanguageSource


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        arguments.run(arguments)
    except BrokenPipeError:  # Whoever was reading, such as `head`, has seen enough.
        return 141
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print("synthetic-zipf:", re.sub(r"^\[Errno \d+\] ", "", str(error)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("synthetic-zipf: interrupted.", file=sys.stderr)
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser(prog="synthetic-zipf", description="Synthetic language data whose right answers are known.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(metavar="COMMAND", parser_class=Subcommand)

    def command(run: Callable[[argparse.Namespace], None], name: str, summary: str) -> Subcommand:
        subcommand = commands.add_parser(name, help=summary, description=summary)
        subcommand.set_defaults(run=run)
        return subcommand

    show.add_arguments(command(show.run, "show", "Print a config's parameters, figures and rows, or list a folder."))

    export = command(_export, "export", "Write Parquet and a card that datasets.load_dataset reads.")
    export.add_operand("config", ", ".join([*SOURCES, "or all"]))
    export.add_operand("folder")
    export.add_argument("--name", help="store it under this name, to keep several variants of one config")
    export.add_argument("--num-proc", type=int, metavar="N", help="write on this many threads (default: every core)")
    export.add_argument("--scheduler", metavar="ADDRESS", help="write on the workers of this Dask scheduler")
    add_flags(export)

    flat = command(_export_bin, "export-bin", "Write flat token files for nanoGPT, OLMo-core and Megatron.")
    flat.add_operand("config", ", ".join(name for name, c in SOURCES.items() if issubclass(c, LanguageSource)))
    flat.add_operand("folder")
    add_flags(flat)

    command(_verify, "verify", "Check that the exported files in a folder are intact.").add_operand("folder")

    remove = command(_remove, "remove", "Delete one exported config from a folder.")
    remove.add_operand("folder")
    remove.add_operand("name", "the name that it was exported under")

    publish = command(_publish, "publish", "Put an export on the Hugging Face Hub.")
    publish.add_operand("folder")
    publish.add_operand("repo_id", "user/repo")
    publish.add_argument("--public", action="store_true", help="create a public repo, or publish to one")

    fit.add_arguments(command(fit.run, "fit", "Find the parameters that match a corpus."))
    return parser


def _export(arguments: argparse.Namespace) -> None:
    is_all = arguments.config == "all"
    if is_all and arguments.name is not None:
        raise ValueError("--name stores one config: name that config in place of all.")
    sources = read_sources(arguments, list(SOURCES) if is_all else [arguments.config])

    from synthetic_zipf.exports.export import export
    from synthetic_zipf.exports.workers import dask_executor

    with dask_executor(arguments.scheduler) if arguments.scheduler else nullcontext() as executor:
        for source in sources:
            export(source, arguments.folder, name=arguments.name, num_proc=arguments.num_proc, executor=executor)
            name, rows = arguments.name or source.config_name, sum(source.split_sizes.values())
            print(f"{name}: {rows:,} rows. Load it with datasets.load_dataset({arguments.folder!r}, {name!r})")


def _export_bin(arguments: argparse.Namespace) -> None:
    (source,) = read_sources(arguments, [arguments.config])

    from synthetic_zipf.exports.flat.export_bin import export_bin

    export_bin(source, arguments.folder)
    _print_flat_files(arguments.folder, f"{source.config_name}: ")


def _verify(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.exports.verify import verify

    for name, entry in verify(arguments.folder).configs.items():
        print(f"{name}: intact; {show.summary(entry)}")
    _print_flat_files(arguments.folder, "flat files: intact; ")


def _print_flat_files(folder: str, lead: str) -> None:
    from synthetic_zipf.exports.flat.record import FlatRecord

    if record := FlatRecord.read(Path(folder).expanduser()):
        print(lead + show.flat_summary(record))


def _remove(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.exports.folder import ExportFolder

    ExportFolder(arguments.folder).remove(arguments.name)
    print(f"{arguments.name}: removed from {arguments.folder}")


def _publish(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.hub.publish import publish

    print(publish(arguments.folder, arguments.repo_id, private=not arguments.public))
