"""Changes an export folder so that, stopped at any moment, it loads as the old data, the new data or not at all.

Readers find shards only through the card. New shards are staged in a hidden folder and moved to a directory of their
own; one rename of the card then switches readers over; only then do the old shards go. A journal, written before the
first visible change, lets the next export finish those steps.
"""

import logging
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from synthetic_zipf.exports.card.content import updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Entry, Manifest, Name
from synthetic_zipf.exports.ownership import check_first_config_is_parquet, check_name_is_free
from synthetic_zipf.foundations.atomic_files import replacing

_STATE = ".synthetic-zipf"

_logger = logging.getLogger(__name__)


class _Journal(BaseModel):
    name: Name
    entry: Entry
    before: Manifest


class ExportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = path / _STATE
        self._journal = self._state / "journal"
        self.scratch = self._state / "scratch" / uuid.uuid4().hex
        """Holds this run's partial files. No other run has this name, so a worker that sees it sees our folder."""

    @property
    def is_interrupted(self) -> bool:
        return self._journal.exists()

    def staging(self, name: str, fingerprint: str) -> Path:
        return self._state / "staging" / name / fingerprint

    def readme(self) -> Readme:
        path = self.path / CARD
        return Readme(path.read_bytes() if path.exists() else b"", str(path))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Waits for any other export into this folder, then finishes what a stopped one left half done."""
        self._state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._state / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            _logger.warning("Waiting for another export into %s to finish.", self.path)
            lock.acquire()
        try:
            shutil.rmtree(self.scratch.parent, ignore_errors=True)
            self.scratch.mkdir(parents=True)
            if self.is_interrupted:
                self._finish(_Journal.model_validate_json(self._journal.read_bytes()))
            yield
        finally:
            shutil.rmtree(self.scratch.parent, ignore_errors=True)
            lock.release()

    def prepare(self, name: str, fingerprint: str, files: list[str]) -> Path:
        """Refuses a name or a file that is somebody else's, and returns the folder to stage `files` in."""
        manifest = Manifest.read(self.path)
        readme = self.readme()
        check_name_is_free(readme, name, manifest.configs)
        present = (path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())
        check_first_config_is_parquet(readme, manifest.configs, present)
        ours = manifest.files()
        taken = [d for d in (name, f"{name}/{fingerprint}") if (self.path / d).is_file()]
        taken += [p for file in files if (p := f"{name}/{fingerprint}/{file}") not in ours and (self.path / p).exists()]
        if taken:
            raise ValueError(f"{self.path / taken[0]} is in the way and is not ours: move it, or use another name.")

        staging = self.staging(name, fingerprint)
        staging.mkdir(parents=True, exist_ok=True)
        for abandoned in set(staging.parent.iterdir()) - {staging}:
            shutil.rmtree(abandoned)
        return staging

    def install(self, name: str, entry: Entry) -> None:
        """Makes the staged shards of `entry` the config `name`."""
        journal = _Journal(name=name, entry=entry, before=Manifest.read(self.path))
        self._write(self._journal, journal.model_dump_json().encode())
        self._finish(journal)

    def _finish(self, journal: _Journal) -> None:
        """Every step can be repeated."""
        name, entry, before = journal.name, journal.entry, journal.before
        after = before.with_entries({name: entry})
        readme = self.readme()
        has_configs = bool(readme.config_names())
        card = updated_card(readme, before, after)
        if not has_configs:  # Then `datasets` loads whatever files it finds, so the card must come before them.
            self._write(self.path / CARD, card)
        self._move_in(self.staging(name, entry.fingerprint), self.path / entry.directory(name))
        self._write(self.path / CARD, card)
        self._write(self.path / MANIFEST, after.to_bytes())

        for stale in before.files().keys() - after.files().keys():
            (self.path / stale).unlink(missing_ok=True)
        if name in before.configs:
            with suppress(OSError):  # It stays if it holds anything: the new shards, or the user's files.
                (self.path / before.configs[name].directory(name)).rmdir()
        shutil.rmtree(self.staging(name, entry.fingerprint).parent, ignore_errors=True)
        self._journal.unlink()

    def _move_in(self, staging: Path, directory: Path) -> None:
        if not staging.exists():
            return
        if directory.exists():
            for shard in staging.iterdir():
                shard.replace(directory / shard.name)
        else:
            directory.parent.mkdir(exist_ok=True)
            staging.rename(directory)

    def _write(self, path: Path, content: bytes) -> None:
        if not path.exists() or path.read_bytes() != content:
            with replacing(path, self.scratch) as temporary:
                temporary.write_bytes(content)
