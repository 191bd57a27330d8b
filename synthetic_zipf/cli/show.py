"""`synthetic-zipf show`: a config's parameters, figures and first rows, or what a folder holds."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from synthetic_zipf.cli.flags import add_flags, given_parameters, read_sources
from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.exports.preview import figures, preview
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import SOURCES

if TYPE_CHECKING:
    from synthetic_zipf.exports.flat.record import FlatRecord
    from synthetic_zipf.exports.manifest import Entry

_ROWS, _MAX_ROWS = 3, 10**6


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("config", f"{', '.join(SOURCES)}, or a folder that holds exports")
    parser.add_argument("--rows", type=int, metavar="N", help=f"how many rows to print (default: {_ROWS})")
    parser.add_argument("--split", metavar="NAME", help="train, validation or test (default: train)")
    parser.add_argument("--json", action="store_true", help="print the description as JSON")
    add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    name = arguments.config
    is_path = Path(name).name != name or Path(name).expanduser().exists()
    if is_path and name not in SOURCES:
        _show_folder(arguments)
    else:
        _show_config(arguments)


def _show_config(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.loading.description import describe

    (source,) = read_sources(arguments, [arguments.config])
    if arguments.json:
        _refuse_rows(arguments, "--json, which prints no rows")
        print(json.dumps(describe(source), indent=2))
        return
    split = "train" if arguments.split is None else arguments.split
    count = _ROWS if arguments.rows is None else check_whole("--rows", arguments.rows, 0, _MAX_ROWS)
    indices = range(source.split_size(split))[:count]
    print(f"{source.config_name}: {source.summary}")
    _print_section("Parameters", {name: preview(value) for name, value in source.params().items()})
    for heading, values in figures(source.metrics()).items():
        _print_section(f"{heading} figures", values)
    for index in indices:
        row = source.rows(split, [index])
        _print_section(f"{split}[{index}]", {name: preview(column[0]) for name, column in row.items()})


def _show_folder(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.exports.folder import ExportFolder
    from synthetic_zipf.exports.verify import holdings

    _refuse_rows(arguments, "a folder")
    if given := given_parameters(arguments):
        raise ValueError(f"{given[0].flag} does not apply to the folder {brief(arguments.config)}: name a config.")
    manifest, flat = holdings(ExportFolder(arguments.config))
    if arguments.json:
        configs = {name: json.loads(entry.description()) for name, entry in manifest.configs.items()}
        print(json.dumps({"configs": configs, "flat": flat and flat.model_dump(exclude={"files"})}, indent=2))
        return
    held = {name: (entry, summary(entry)) for name, entry in manifest.configs.items()}
    for name, (described, line) in (held | ({"flat files": (flat, flat_summary(flat))} if flat else {})).items():
        config = SOURCES.get(described.config)
        defaults = config().params() if config else {}
        changed = {k: preview(v) for k, v in described.params.items() if k not in defaults or v != defaults[k]}
        print(f"{name}: {line}")
        _print_lines({"config": described.config, **changed})


def summary(entry: "Entry") -> str:
    shards = entry.shards().values()
    rows = ", ".join(f"{split} {rows:,}" for split, rows in entry.split_sizes.items())
    size = f"{sum(shard.bytes for shard in shards) / 1e6:,.1f} MB in {len(shards):,} file{'s' * (len(shards) > 1)}"
    advice = "; export it again, so that DuckDB and Spark can read it" if entry.is_outdated else ""
    return f"{sum(shard.rows for shard in shards):,} rows ({rows}), {size}{advice}"


def flat_summary(record: "FlatRecord") -> str:
    tokens = ", ".join(f"{split} {counts.tokens:,}" for split, counts in record.splits.items())
    return f"{sum(counts.tokens for counts in record.splits.values()):,} tokens ({tokens}) as {record.dtype}"


def _refuse_rows(arguments: argparse.Namespace, what: str) -> None:
    if arguments.rows is not None or arguments.split is not None:
        raise ValueError(f"--rows and --split do not apply to {what}: leave them out.")


def _print_section(title: str, lines: dict[str, str]) -> None:
    print(f"\n{title}")
    _print_lines(lines)


def _print_lines(lines: dict[str, str]) -> None:
    print(*(f"  {name:<24}{text}" for name, text in lines.items()), sep="\n")
