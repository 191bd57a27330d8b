"""`synthetic-zipf export-bin`."""

import argparse

from synthetic_zipf.cli.flags import add_flags, read_sources
from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.language import LanguageSource


def add_arguments(parser: Subcommand) -> None:
    configs = [name for name, config in SOURCES.items() if issubclass(config, LanguageSource)]
    parser.add_operand("config", ", ".join(configs))
    parser.add_operand("folder", "a local folder, created if missing")
    parser.add_argument(
        "--format",
        default="megatron",
        metavar="NAME",
        help="megatron (the default; also for nanoGPT and OLMo-core), npy, or llmc (for llm.c and modded-nanogpt)",
    )
    add_flags(parser, configs)


def run(arguments: argparse.Namespace) -> None:
    (source,) = read_sources(arguments, [arguments.config])

    from synthetic_zipf.exports.flat.export_bin import export_bin

    record = export_bin(source, arguments.folder, format=arguments.format)
    print(f"{source.config_name}: {record.summary()}")
    if record.format == "megatron":
        print(f"For OLMo-core, which may guess another type, set dtype={record.unsigned_dtype}.")
