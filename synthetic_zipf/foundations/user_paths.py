"""The paths that users give."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. As in a shell, the name of an unknown user stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path.expanduser raises RuntimeError for that.


def output_path(path: str | os.PathLike[str]) -> Path:
    """The file to write. Its folder is made if it is missing."""
    file = user_path(path).absolute()
    if file.is_dir():
        raise ValueError(f"{path} is a folder: name a file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
