"""The command's entry point. Each subcommand is a module with `add_arguments` and `run`, imported only when used.

`run` returns the exit status, or None for 0.
"""

import io
import os
import re
import sys
from collections.abc import Sequence

from synthetic_zipf import __version__
from synthetic_zipf.cli.parser import Parser, Subcommand

_SUMMARIES = {
    "show": "Print a config's parameters, figures and rows, or list a folder.",
    "rows": "Print a split as JSON Lines or plain text.",
    "export": "Write Parquet and a card that datasets.load_dataset reads.",
    "export-bin": "Write flat token files for nanoGPT, Megatron, llm.c and others.",
    "verify": "Check that the exported files in a folder are intact.",
    "remove": "Delete one exported config from a folder.",
    "publish": "Put an export on the Hugging Face Hub.",
    "fit": "Find the parameters that match a corpus.",
    "watch": "Run a training script as it is, and report its faults.",
    "compare": "Find where two saved runs part.",
}

# The shell's convention: 128 plus the number of the signal.
_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Escape characters that the console cannot show, as stderr does.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        status = arguments.run(arguments) or 0
        print(end="", flush=True)  # Flush now, so that a closed pipe raises inside this `try`.
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return _EXIT_BROKEN_PIPE
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print("synthetic-zipf:", re.sub(r"^\[Errno \d+\] ", "", str(error)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("synthetic-zipf: interrupted.", file=sys.stderr)
        return _EXIT_INTERRUPTED
    return status


def _parser() -> Parser:
    parser = Parser(prog="synthetic-zipf", description="Synthetic language data whose right answers are known.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(metavar="COMMAND", parser_class=Subcommand)
    for name, summary in _SUMMARIES.items():
        commands.add_parser(name, help=summary, description=summary, module=f"{__package__}.{name.replace('-', '_')}")
    return parser
