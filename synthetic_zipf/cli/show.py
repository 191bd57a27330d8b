"""`synthetic-zipf show`: a config's parameters, figures and first rows, or what a folder holds."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synthetic_zipf.cli.flags import add_flags, given_parameters, read_sources
from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.exports.preview import figures, preview
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.user_paths import user_path
from synthetic_zipf.parameters.numbers import check_whole
from synthetic_zipf.sources import SOURCES
from synthetic_zipf.sources.base import Source

_ROWS, _MAX_ROWS = 3, 10**6


def add_arguments(parser: Subcommand) -> None:
    parser.add_operand("config", f"{', '.join(SOURCES)}, or a folder that holds exports")
    parser.add_argument("--rows", type=float, metavar="N", help=f"how many rows to print (default: {_ROWS})")
    parser.add_argument("--split", metavar="NAME", help="train, validation or test (default: train)")
    parser.add_argument("--json", action="store_true", help="print the description as JSON, and any --rows in full")
    add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    name = arguments.config
    is_path = Path(name).name != name or user_path(name).exists()
    if is_path and name not in SOURCES:
        _show_folder(arguments)
    else:
        _show_config(arguments)


def _show_config(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.loading.description import describe

    (source,) = read_sources(arguments, [arguments.config])
    split = "train" if arguments.split is None else arguments.split
    count = _ROWS if arguments.rows is None else check_whole("--rows", arguments.rows, 0, _MAX_ROWS)
    indices = range(source.split_size(split))[:count]
    if arguments.json:
        rows = {"rows": list(_rows(source, split, indices))} if _asks_for_rows(arguments) else {}
        print(json.dumps(describe(source) | rows, indent=2))
        return
    print(f"{source.config_name}: {source.summary}")
    _print_section("Parameters", {name: preview(value) for name, value in source.params().items()})
    for heading, values in figures(source.metrics()).items():
        _print_section(f"{heading} figures", values)
    for index, row in zip(indices, _rows(source, split, indices), strict=True):
        _print_section(f"{split}[{index}]", {name: preview(value) for name, value in row.items()})


def _rows(source: Source, split: str, indices: range) -> Iterator[dict[str, Any]]:
    from synthetic_zipf.loading.tables import table_ranges

    for part in table_ranges(source, indices):
        columns = source.rows(split, part)
        for values in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield dict(zip(columns, values, strict=True))


def _show_folder(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.exports.folder import ExportFolder
    from synthetic_zipf.exports.verify import read_records

    if _asks_for_rows(arguments):
        raise ValueError("--rows and --split do not apply to a folder: leave them out.")
    given = [parameter.flag for parameter in given_parameters(arguments)]
    if arguments.tiny:
        given.append("--tiny")
    if given:
        raise ValueError(f"{given[0]} does not apply to the folder {brief(arguments.config)}: name a config.")
    manifest, flat = read_records(ExportFolder(arguments.config))
    if arguments.json:
        configs = {name: json.loads(entry.description()) for name, entry in manifest.configs.items()}
        print(json.dumps({"configs": configs, "flat": flat and flat.model_dump(exclude={"files"})}, indent=2))
        return
    for name, described in (manifest.configs | ({"flat files": flat} if flat else {})).items():
        config = SOURCES.get(described.config)
        defaults = config().params() if config else {}
        changed = {k: preview(v) for k, v in described.params.items() if k not in defaults or v != defaults[k]}
        print(f"{name}: {described.summary()}")
        _print_lines({"config": described.config, **changed})


def _asks_for_rows(arguments: argparse.Namespace) -> bool:
    return arguments.rows is not None or arguments.split is not None


def _print_section(title: str, lines: dict[str, str]) -> None:
    print(f"\n{title}")
    _print_lines(lines)


def _print_lines(lines: dict[str, str]) -> None:
    print(*(f"  {name:<24}{text}" for name, text in lines.items()), sep="\n")
