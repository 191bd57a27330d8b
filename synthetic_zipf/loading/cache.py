"""Guards against a damaged `datasets` cache.

A killed load can leave partial files there. `datasets` itself would add to them, or return them as a dataset.
"""

import shutil
from pathlib import Path

import datasets
from datasets.builder import FileLock
from datasets.utils.py_utils import size_str

_END_OF_ARROW_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def make_room(folder: str, needed_bytes: int) -> None:
    """Empties the `.incomplete` folder in which a dataset is about to be built. Raises if the disk is too full."""
    shutil.rmtree(folder)
    Path(folder).mkdir()
    if needed_bytes > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"Not enough disk space: this dataset needs {size_str(needed_bytes)}, and {Path(folder).parent} has "
            f"{size_str(free)}. Use streaming=True, fewer rows or another cache_dir."
        )


def is_cached(folder: str) -> bool:
    """Whether an undamaged dataset is cached in `folder`. A damaged one is marked to be built again."""
    forget_if_damaged(folder)
    return Path(folder, datasets.config.DATASET_INFO_FILENAME).exists()


def forget_if_damaged(folder: str) -> None:
    """If a cached file is missing or truncated, deletes `dataset_info.json`, so that `datasets` builds it again.

    A load that replaces a dataset deletes the old files one by one, so a kill can leave some of them.
    """
    info_file = Path(folder, datasets.config.DATASET_INFO_FILENAME)
    if not info_file.exists():
        return
    with FileLock(f"{folder}_builder.lock"):  # The lock that `datasets` holds while it builds.
        if info_file.exists() and not _is_complete(folder):
            info_file.unlink()


def _is_complete(folder: str) -> bool:
    """Whether `folder` has as many Arrow files as its info lists, and each was written to its end."""
    info = datasets.DatasetInfo.from_directory(folder)
    files = list(Path(folder).glob(f"{info.dataset_name}-*.arrow"))
    expected = sum(len(split.shard_lengths or [split.num_examples]) for split in info.splits.values())
    return len(files) == expected and all(map(_has_end_marker, files))


def _has_end_marker(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_END_OF_ARROW_STREAM)))
        return file.read() == _END_OF_ARROW_STREAM
