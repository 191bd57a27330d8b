"""The `synthetic-zipf` command. Each subcommand imports what it needs, so that `--help` and `show` are quick."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from synthetic_zipf.cli import fit
from synthetic_zipf.cli.flags import add_flags, read_flags
from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.loading.description import describe
from synthetic_zipf.sources import SOURCES, source_class
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.tokenizer import tokenizer_params

_TOKENIZER_HELP = "a Hub name, or a local file or folder"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(argv)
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="synthetic-zipf", description="Synthetic language data whose right answers are known.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: object, name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(run=run, parser=subparser)
        return subparser

    show = command(_show, "show", "Print a config's parameters, exact figures and first rows.")
    show.add_argument("config", metavar="CONFIG", help=", ".join(SOURCES))
    show.add_argument("--json", action="store_true", help="print the dataset's description as JSON")

    export = command(_export, "export", "Write Parquet and a card that datasets.load_dataset reads.")
    export.add_argument("config", metavar="CONFIG", help=", ".join([*SOURCES, "or all"]))
    export.add_argument("folder", metavar="FOLDER")
    export.add_argument("--name", help="store it under this name, to keep several variants of one config")
    export.add_argument("--num-proc", type=int, metavar="N", help="write shards in this many processes")
    export.add_argument("--scheduler", metavar="ADDRESS", help="write shards on the workers of this Dask scheduler")

    for subparser in (show, export):
        subparser.add_argument("--tokenizer", metavar="NAME", help=f"take the vocabulary from this: {_TOKENIZER_HELP}")
        add_flags(subparser, SOURCES.values())

    command(_verify, "verify", "Check an export against its manifest.").add_argument("folder", metavar="FOLDER")

    publish = command(_publish, "publish", "Put an export on the Hugging Face Hub.")
    publish.add_argument("folder", metavar="FOLDER")
    publish.add_argument("repo_id", metavar="REPO_ID", help="user/repo")
    publish.add_argument("--public", action="store_true", help="create a public repo, or publish to one")

    fit.add_arguments(command(fit.run, "fit", "Find the parameters that match a corpus."))

    arguments, left_over = parser.parse_known_args(argv)
    if left_over and left_over[0].startswith("--"):
        raise unknown("flag", left_over[0].partition("=")[0], arguments.parser._option_string_actions)
    if left_over:
        arguments.parser.error(f"unexpected argument {left_over[0]!r}")
    return arguments


def _sources(arguments: argparse.Namespace, names: Sequence[str]) -> list[Source]:
    """Builds every source before any work starts. A flag applies to each config that declares it."""
    configs = [source_class(name) for name in names]
    declared = {name for config in configs for name in config.model_fields}
    for parameter in (p for config in SOURCES.values() for p in config.parameters()):
        if parameter.name in arguments and parameter.name not in declared:
            raise ValueError(f"{parameter.flag} is not a parameter of {names[0]}: see --help for each flag's configs.")

    vocabulary = tokenizer_params(arguments.tokenizer) if arguments.tokenizer else {}
    if vocabulary and not declared >= vocabulary.keys():
        raise ValueError(f"--tokenizer does not apply to {names[0]}, which has no token ids.")
    if clash := next((name for name in vocabulary if name in arguments), None):
        raise ValueError(f"--tokenizer already sets {clash}: give only one.")
    return [
        config(**{k: v for k, v in vocabulary.items() if k in config.model_fields}, **read_flags(arguments, config))
        for config in configs
    ]


def _show(arguments: argparse.Namespace) -> None:
    (source,) = _sources(arguments, [arguments.config])
    if arguments.json:
        print(json.dumps(describe(source), indent=2))
        return
    rows = source.rows("train", range(min(3, source.num_samples)))
    sections = {
        "Parameters": {name: _short(value) for name, value in source.params().items()},
        "Exact figures": {name: f"{value:.5f}" for name, value in source.metrics().items()},
    }
    for index in range(min(3, source.num_samples)):
        sections[f"train[{index}]"] = {name: _short(rows[name][index : index + 1].tolist()[0]) for name in rows}
    print(f"{source.config_name}: {source.summary}")
    for title, lines in sections.items():
        print(f"\n{title}", *(f"  {name:<22}{text}" for name, text in lines.items()), sep="\n")


def _short(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    items = [", ".join(item) if isinstance(item, dict) else str(item) for item in value[:12]]
    return f"[{', '.join(items)}{', ...' * (len(value) > 12)}]"


def _export(arguments: argparse.Namespace) -> None:
    is_all = arguments.config == "all"
    if is_all and arguments.name is not None:
        raise ValueError("--name stores one config: name that config in place of all.")
    sources = _sources(arguments, list(SOURCES) if is_all else [arguments.config])

    from synthetic_zipf.exports.export import export
    from synthetic_zipf.exports.workers import dask_executor

    with dask_executor(arguments.scheduler) if arguments.scheduler else nullcontext() as executor:
        for source in sources:
            export(source, arguments.folder, name=arguments.name, num_proc=arguments.num_proc, executor=executor)
            name, rows = arguments.name or source.config_name, sum(source.split_sizes.values())
            print(f"{name}: {rows:,} rows. Load it with datasets.load_dataset({arguments.folder!r}, {name!r})")


def _verify(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.exports.verify import verify

    for name, entry in verify(arguments.folder).configs.items():
        shards = entry.files(name).values()
        print(f"{name}: intact; {sum(shard.rows for shard in shards):,} rows in {len(shards):,} files")


def _publish(arguments: argparse.Namespace) -> None:
    from synthetic_zipf.hub.publish import publish

    print(publish(arguments.folder, arguments.repo_id, private=not arguments.public))
