"""Writes files so that they appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path to write, which then takes the place of `path` in one step.

    It has the same name, from which libraries infer the format, in a hidden folder beside `path`, or in `scratch`.
    As when a file is overwritten, its mode stays and a symbolic link is followed.
    """
    name = path.name
    if path.is_symlink():
        path, scratch = path.resolve(), None  # It may lead to another disk, which no rename could reach.
    with TemporaryDirectory(prefix=".partial-", dir=scratch or path.parent) as folder:
        temporary = Path(folder, name)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
