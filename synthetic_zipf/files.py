"""Writes files so that they appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path to write, which then takes the place of `path` in one step.

    The temporary file lies in `scratch`, on the same file system, or else beside `path`. It is hidden, and
    keeps the suffix, from which libraries infer the format.
    """
    temporary = (scratch or path.parent) / f".partial-{uuid.uuid4().hex}{path.suffix}"
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
