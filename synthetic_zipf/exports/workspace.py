"""A local folder that we write into: locking, scratch space and the check for free disk space."""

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

# One slash is enough, since `Path` turns "s3://" into "s3:/". A single letter before the colon is a Windows drive.
_URL = re.compile(r"[A-Za-z][\w+.:-]+:[/\\]")
_TEXT_FILE = re.compile(r"\.(jsonl?|ndjson|txt|[ct]sv)(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)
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
                f"folder={text!r} names an unknown user's home: write ./{text} for a folder in this directory."
            ) from None
        self.state = self.path / ".synthetic-zipf"
        self.scratch = self.state / "scratch" / uuid.uuid4().hex
        """Holds this run's partial files. Its name is unique, so a worker that can see it has the right folder."""

    def refuse_name_of_a_file(self) -> None:
        """Whoever names a new folder `rows.jsonl` expects a file."""
        if _TEXT_FILE.search(self.path.name) and not self.path.is_dir():
            raise ValueError(
                f"{self.path.name} looks like a file, but this writes a folder. For JSON Lines, run "
                "`synthetic-zipf rows CONFIG > FILE`; with --plain, that gives text."
            )

    @contextmanager
    def locked(self, check: Callable[[], None]) -> Iterator[None]:
        """Locks the folder, finishes any stopped run, and calls `check`. Waits while another export holds the lock.

        Locking creates our state folder. So where that does not exist yet, `check` also runs first, and a refused
        folder is left untouched.
        """
        if not self.state.exists():
            try:
                check()
            except ValueError:
                if not self.state.exists():  # Otherwise another export has just begun: check again under the lock.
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
        """Raises if `needed` bytes do not fit. The `reusable` files count as free: they will be reused or deleted."""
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
        """Writes the file atomically, unless it already has that content. Call it only while the folder is locked."""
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
            # A spawned process that is still importing the main script would wait forever for its parent's lock.
            if getattr(multiprocessing.current_process(), "_inheriting", False):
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
