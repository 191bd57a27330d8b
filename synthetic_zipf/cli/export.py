"""`synthetic-zipf export`."""

import argparse
from contextlib import nullcontext

from synthetic_zipf.cli.flags import add_flags, read_sources
from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.sources import SOURCES


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("config", ", ".join([*SOURCES, "or all"]))
    parser.add_operand("folder", "a local folder, created if missing")
    parser.add_argument("--name", help="store it under this name, to keep several variants of one config")
    parser.add_argument(
        "--num-proc", type=int, metavar="N", help="write on this many threads (default: one per core, up to 8)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="write on the workers of this Dask scheduler")
    add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    is_all = arguments.config == "all"
    if is_all and arguments.name is not None:
        raise ValueError("--name applies to a single config: give that config instead of all.")
    sources = read_sources(arguments, list(SOURCES) if is_all else [arguments.config])

    from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES

    from synthetic_zipf.exports.export import export
    from synthetic_zipf.exports.workers import dask_executor

    # `datasets` would take a folder named "text" or "json" for its own builder of that name.
    folder = f"./{arguments.folder}" if arguments.folder in _PACKAGED_DATASETS_MODULES else arguments.folder
    with dask_executor(arguments.scheduler) if arguments.scheduler else nullcontext() as executor:
        for source in sources:
            export(source, arguments.folder, name=arguments.name, num_proc=arguments.num_proc, executor=executor)
            name, rows = arguments.name or source.config_name, sum(source.split_sizes.values())
            print(f"{name}: {rows:,} rows. Load it with datasets.load_dataset({folder!r}, {name!r})")
