"""Runs a script or a module as `python` would, in this process."""

import builtins
import runpy
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from synthetic_zipf.checking.skip import Refusal


def run_as_main(command: list[str], *, is_module: bool) -> int:
    """Returns the exit status that `python` would have. Only a `Refusal` and Ctrl-C are passed on."""
    if not is_module and not Path(command[0]).is_file():
        raise ValueError(f"{command[0]} is not a file: name a Python script, or use -m for a module.")
    sys.argv = list(command)
    streams = sys.stdout, sys.stderr
    try:
        if is_module:
            _import_first_from(Path.cwd())
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            _run_file(Path(command[0]).absolute())
    except SystemExit as stop:
        return _status_of(stop)
    except Refusal:
        raise
    except Exception as error:
        _print_without_our_frames(error)
        return 1
    finally:
        sys.stdout, sys.stderr = streams  # The script may have put a log of its own there, and closed it.
    return 0


def _run_file(path: Path) -> None:
    """`runpy.run_path` would give `sys.argv[0]` and `__file__` one value, and a script may store either."""
    loader = SourceFileLoader("__main__", str(path))
    main = ModuleType("__main__")
    vars(main).update(__file__=str(path), __loader__=loader, __cached__=None, __builtins__=builtins)
    # Classes are pickled by the name of their module, so a checkpoint needs this one to be the real __main__.
    sys.modules["__main__"] = main
    _import_first_from(path.resolve().parent)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(main))


def _import_first_from(folder: Path) -> None:
    """Replaces the entry that Python made for our own command. Under `python -P` it makes none."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)


def _status_of(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1


def _print_without_our_frames(error: Exception) -> None:
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals["__name__"] in (__name__, "runpy"):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
