"""A local folder that we write into: its lock, its scratch space and its disk."""

import errno
import logging
import multiprocessing
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.refusals import not_allowed

_URL = re.compile(r"[A-Za-z][\w+.:-]+:[/\\]")  # `Path` keeps one slash of the two. A drive has a single letter.
_SPARE_BYTES = 1 << 20

_logger = logging.getLogger(__name__)


class Workspace:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        text = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
        if not text:
            raise not_allowed("folder", folder, "a folder's path")
        if _URL.match(text):
            raise ValueError(f"folder={text!r} is a URL: use a local folder, and then copy or publish it.")
        try:
            self.path = Path(text).expanduser().absolute()
        except RuntimeError:
            raise ValueError(
                f"folder={text!r} begins with no known user's home: write ./{text} if it is here."
            ) from None
        self.state = self.path / ".synthetic-zipf"
        self.scratch = self.state / "scratch" / uuid.uuid4().hex
        """Holds this run's partial files. No other run has this name, so a worker that sees it sees our folder."""

    @contextmanager
    def locked(self, check: Callable[[], None]) -> Iterator[None]:
        """Waits for any other export into this folder. If `check` refuses a folder new to us, nothing is written."""
        if not self.state.exists():
            try:
                check()
            except ValueError:
                if not self.state.exists():  # Otherwise it may have seen half of an export that has just begun.
                    raise
        with _explaining_a_full_disk(), self._lock():
            try:
                shutil.rmtree(self.scratch.parent, ignore_errors=True)
                self.scratch.mkdir(parents=True)
                self._recover()
                check()
                yield
            finally:
                shutil.rmtree(self.scratch.parent, ignore_errors=True)

    def check_space(self, needed: float, reusable: Iterable[Path] = ()) -> None:
        """Refuses an export of `needed` bytes that cannot fit. It will keep or delete the `reusable` files."""
        existing = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not existing.is_dir():
            raise ValueError(f"{existing} is a file: export into a folder.")
        free = shutil.disk_usage(existing).free
        for file in (*reusable, *files_under(self.scratch.parent)):
            with suppress(FileNotFoundError):  # Another export may be moving it.
                free += file.stat().st_size
        if needed + _SPARE_BYTES > free:
            raise OSError(
                errno.ENOSPC,
                f"Not enough disk space: this export needs about {(needed + _SPARE_BYTES) / 1e6:,.0f} MB, and "
                f"{existing} has room for {free / 1e6:,.0f} MB. Export fewer rows, or stream them.",
            )

    def write(self, path: Path, content: bytes) -> None:
        """Gives `path` that content in one step, while the folder is locked."""
        if not path.exists() or path.read_bytes() != content:
            with replacing(path, self.scratch) as temporary:
                temporary.write_bytes(content)

    def _recover(self) -> None:
        """Finishes what a stopped run left half done."""

    @contextmanager
    def _lock(self) -> Iterator[None]:
        self.state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if getattr(multiprocessing.current_process(), "_inheriting", False):  # It would wait for its own parent.
                raise RuntimeError(
                    'A new process is running your script again: put the export under `if __name__ == "__main__":`.'
                ) from None
            _logger.warning("Waiting for another export into %s to finish.", self.path)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def files_under(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(errno.ENOSPC, "The disk is full: free some space, and run this again to finish.") from error
