"""Atomic file writes: a reader sees the old file or the complete new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path to write to, and then renames it to `path`.

    The temporary file has the same name as `path`, because libraries infer the format from the name. It is in a hidden
    folder inside `scratch`, or else next to `path`. As with an ordinary overwrite, the file keeps its permissions and a
    symbolic link is followed.
    """
    name = path.name
    if path.is_symlink():
        path, scratch = path.resolve(), None  # The target may be on another disk, and a rename cannot cross disks.
    with TemporaryDirectory(prefix=".partial-", dir=scratch or path.parent) as folder:
        temporary = Path(folder, name)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
