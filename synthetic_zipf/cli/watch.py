"""`synthetic-zipf watch`: runs a training script as it is, and reports its faults."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.foundations.refusals import needs_extra, unknown
from synthetic_zipf.foundations.user_paths import output_path
from synthetic_zipf.parameters.compound import split_at_commas
from synthetic_zipf.sources.base import Source

_FLAT = "flat"
"""What `--name` calls a folder's flat files."""


def add_arguments(parser: Subcommand) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the export whose rows the script trains on")
    parser.add_command("script", "the script and its arguments")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as in python -m")
    parser.add_argument("--name", help=f"which of the folder's exports; {_FLAT} for its flat files")
    for flag, help in (("--allow", "make these findings notes"), ("--require", "fail unless these pass")):
        parser.add_argument(flag, action="append", default=[], metavar="CODE", help=f"{help}; takes several")
        parser.list_checks[flag] = _are_codes
    parser.add_argument("--save", metavar="FILE", help="write the figures of each step as JSON, for compare")
    parser.add_argument("--plot", metavar="FILE", help="draw the loss, the learning rate and the norms")
    parser.add_argument(
        "--json", action="store_true", help="print the report as JSON, and the script's output on standard error"
    )


def run(arguments: argparse.Namespace) -> int:
    source = _source_in(arguments.folder, arguments.name)
    with needs_extra("torch"):
        from synthetic_zipf.checking.figures.plot import new_figure
        from synthetic_zipf.checking.judge import Criteria
        from synthetic_zipf.checking.model.refusals import language_source
        from synthetic_zipf.training.model_finder import ModelFinder
        from synthetic_zipf.training.script import run_as_main

    # Mistakes are refused before the script trains. It may also change the working directory.
    source = language_source(source)
    criteria = Criteria.of(allow=split_at_commas(arguments.allow), require=split_at_commas(arguments.require))
    if arguments.plot is not None:
        new_figure(arguments.plot)
    save, plot = (None if path is None else output_path(path) for path in (arguments.save, arguments.plot))
    command = arguments.script[1:] if arguments.script[0] == "--" else arguments.script

    with ModelFinder(source) as finder:
        with _output_on_stderr() if arguments.json else nullcontext():
            if status := run_as_main(command, is_module=arguments.is_module):
                print(
                    f"synthetic-zipf: {command[0]} ended with status {status}, so there is no report.", file=sys.stderr
                )
                return status
            watched = finder.finish()
            is_first = finder.processes.rank == 0
            if is_first and finder.replaced_a_model:
                print("synthetic-zipf: the script trained several models. This is about the last.", file=sys.stderr)
            if is_first and save:
                watched.save(save)
            if is_first and plot:
                watched.plot(plot)
            report = watched.report(allow=criteria.allow, require=criteria.require)
        if is_first:
            print(report.to_json() if arguments.json else report, flush=True)
        # Wait until rank 0 has printed, since torchrun stops every process as soon as one has failed.
        finder.processes.gather(None)
    return 0 if report.verdict == "ok" else 1


def _source_in(folder: str, name: str | None) -> Source:
    from synthetic_zipf.exports.folder import ExportFolder
    from synthetic_zipf.exports.manifest import Described
    from synthetic_zipf.exports.verify import read_records
    from synthetic_zipf.loading.description import described_source

    manifest, flat = read_records(ExportFolder(folder))
    exports: dict[str, Described] = {**({_FLAT: flat} if flat else {}), **manifest.configs}
    if flat:
        exports.setdefault(flat.config, flat)
    if name is not None and name not in exports:
        raise unknown("export", name, exports)
    if name is None and len({export.fingerprint for export in exports.values()}) > 1:
        names = [*manifest.configs, *([_FLAT] if flat else [])]
        raise ValueError(f"{folder} holds several sources: give --name, with one of {', '.join(names)}.")
    chosen = exports[name] if name is not None else next(iter(exports.values()))
    return described_source(chosen.config, chosen.params, chosen.data_version)


def _are_codes(words: list[str]) -> bool:
    with needs_extra("torch"):
        from synthetic_zipf.checking.probes import CODES

    return set(split_at_commas(words)) <= set(CODES)


@contextmanager
def _output_on_stderr() -> Iterator[None]:
    """Moves the descriptor itself, so that compiled code and child processes follow."""
    stdout, stderr = 1, 2
    sys.stdout.flush()
    saved = os.dup(stdout)
    os.dup2(stderr, stdout)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, stdout)
        os.close(saved)
