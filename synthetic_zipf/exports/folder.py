"""Installs and removes configs in an export folder, safely against a crash at any moment.

After a crash, the folder loads as the old data, as the new data, or not at all. It never loads as a mixture.

Readers find shards only through the card, which lists each one. So the steps are:
1. Write the new shards in a hidden staging folder.
2. Write a journal, from which the next run can finish the remaining steps.
3. Move the new shards to a directory of their own.
4. Replace the card with one rename, which switches readers to the new shards.
5. Delete the old shards.
"""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from synthetic_zipf.exports.card.block import read_card
from synthetic_zipf.exports.card.content import check_card_size, edited_entries, updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.card.parts import deleted_keys_of
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Entry, Manifest, Name, Stored
from synthetic_zipf.exports.ownership import check_place, files_seen_by_datasets
from synthetic_zipf.exports.workspace import Workspace
from synthetic_zipf.foundations.refusals import unknown

_logger = logging.getLogger(__name__)


class _Journal(BaseModel):
    """A change in progress: the config `name` gets `entry`, or is removed if `entry` is None."""

    name: Name
    entry: Entry | None
    before: Manifest

    @property
    def after(self) -> Manifest:
        return self.before.with_entries({self.name: self.entry}) if self.entry else self.before.without(self.name)


class Removed(Stored):
    """A record of what `remove` deleted from a folder. `publish` and later exports read it."""

    newest_format = 1

    configs: dict[str, str] = Field(default={})
    """The fingerprint of each removed config, by name."""
    deleted_keys: list[str] = Field(default=[])
    """The metadata keys that the owner had deleted from the card. A later export must not add them again."""


class ExportFolder(Workspace):
    """A folder of Parquet exports, with their manifest and card."""

    @property
    def is_interrupted(self) -> bool:
        return self._journal.exists()

    def removed(self) -> Removed:
        with suppress(OSError, ValueError):  # Losing this record is safe: `publish` then deletes less.
            return Removed.parse(self._removed.read_bytes(), str(self._removed))
        return Removed()

    def staging(self, name: str) -> Path:
        """Where the finished shards of `name` wait to be installed, in one subfolder per fingerprint."""
        return self.state / "staging" / name

    def readme(self) -> Readme:
        path = self.path / CARD
        if path.is_symlink() and not path.exists():
            raise ValueError(f"{path} is a link to a file that is missing: restore that file, or delete the link.")
        return read_card(path.read_bytes() if path.exists() else b"", str(path))

    def check_install(self, name: str, entry: Entry) -> None:
        """Raises now, before any row is drawn, if `install` would fail or would overwrite somebody else's files."""
        manifest, readme = Manifest.read(self.path), self.readme()
        check_place(name, readme, manifest, files_seen_by_datasets(self.path), str(self.path))
        ours = manifest.files()
        taken = [d for d in (name, entry.directory(name)) if (self.path / d).is_file()]
        taken += [path for path in entry.files(name) if path not in ours and (self.path / path).exists()]
        if taken:
            raise ValueError(
                f"{self.path / taken[0]} already exists and was not written by export: move it, or use another name."
            )
        for directory in (self.path / name, self.path / entry.directory(name)):
            if os.path.lexists(directory) and not (directory.exists() and _disk(directory) == _disk(self.path)):
                raise ValueError(
                    f"{directory} is on another disk or is a broken link, so shards cannot be moved into it: "
                    "link the whole export folder instead."
                )
        check_card_size(updated_card(readme, manifest, manifest.with_entries({name: entry})), readme.where)

    def prepare(self, name: str, fingerprint: str) -> Path:
        """Creates and returns the staging folder. Deletes shards staged under this name for another fingerprint."""
        staging = self.staging(name) / fingerprint
        staging.mkdir(parents=True, exist_ok=True)
        for abandoned in set(staging.parent.glob("*/")) - {staging}:
            shutil.rmtree(abandoned, ignore_errors=True)
        return staging

    def install(self, name: str, entry: Entry | None) -> None:
        """Installs the staged shards of `entry` as the config `name`. If `entry` is None, removes that config."""
        readme = self.readme()
        before = Manifest.read(self.path).with_owner_keys([*readme.metadata, *self.removed().deleted_keys])
        for notice in edited_entries(readme, before):
            _logger.warning(notice)
        self._record_removal(name, entry is None, readme, before)
        journal = _Journal(name=name, entry=entry, before=before)
        self.write(self._journal, journal.model_dump_json().encode())
        self._finish(journal)

    def remove(self, name: str) -> None:
        """Deletes the config `name`, or an unfinished export of it. Files that `export` did not write are kept."""
        was_interrupted = self.is_interrupted and self._read_journal().name == name

        def check() -> None:
            manifest = Manifest.read(self.path)
            names = [*manifest.configs, *(path.name for path in self.state.glob("staging/*/"))]
            if name not in names and not was_interrupted:
                raise unknown("config", name, names) if names else ValueError(f"{self.path} holds no Parquet export.")
            updated_card(self.readme(), manifest, manifest.without(name))  # Raises if the card cannot be updated.

        with self.locked(check):
            if name in Manifest.read(self.path).configs:
                self.install(name, None)
            shutil.rmtree(self.staging(name), ignore_errors=True)

    @property
    def _journal(self) -> Path:
        return self.state / "journal"

    @property
    def _removed(self) -> Path:
        return self.state / "removed"

    def _record_removal(self, name: str, is_removed: bool, readme: Readme, before: Manifest) -> None:
        """Records that the config `name` is removed, or clears that record when it is exported again."""
        removed = self.removed()
        if is_removed:
            removed.configs[name] = before.configs[name].fingerprint
            removed.deleted_keys = deleted_keys_of(readme, before)
        elif removed.configs.pop(name, None) is None:
            return
        self.write(self._removed, removed.to_bytes())

    def _read_journal(self) -> _Journal:
        try:
            return _Journal.model_validate_json(self._journal.read_bytes())
        except ValidationError:
            raise ValueError(f"{self._journal} is damaged: delete it, and export again.") from None

    def _recover(self) -> None:
        if self.is_interrupted:
            self._finish(self._read_journal())

    def _finish(self, journal: _Journal) -> None:
        """Carries out the journal's change. Every step is safe to repeat after a crash."""
        readme, after = self.readme(), journal.after
        had_configs = bool(readme.config_names())
        card = updated_card(readme, journal.before, after)
        # If the card lists no configs, `datasets` loads every data file that it finds. So write the first config's
        # card before its shards arrive, and delete the last config's shards before its card.
        if not had_configs:
            self._put(CARD, card)
        if not readme.config_names():
            self._delete_stale(journal)
        if journal.entry:
            self._move_in(journal.name, journal.entry)
        self._put(MANIFEST, after.to_bytes() if after.configs else b"")
        self._put(CARD, card)
        self._delete_stale(journal)
        shutil.rmtree(self.staging(journal.name), ignore_errors=True)
        self._journal.unlink()

    def _move_in(self, name: str, entry: Entry) -> None:
        directory = self.path / entry.directory(name)
        directory.mkdir(parents=True, exist_ok=True)
        for file in entry.shards():
            if (staged := self.staging(name) / entry.fingerprint / file).exists():
                staged.replace(directory / file)

    def _delete_stale(self, journal: _Journal) -> None:
        stale = [self.path / file for file in journal.before.files().keys() - journal.after.files().keys()]
        for file in stale:
            file.unlink(missing_ok=True)
        for directory in (*{file.parent for file in stale}, self.path / journal.name):
            with suppress(OSError):  # It stays if it holds anything: the new shards, or the user's files.
                directory.rmdir()

    def _put(self, file: str, content: bytes) -> None:
        """Writes the file. Empty content deletes it, unless it is a symbolic link."""
        if content or (self.path / file).is_symlink():
            self.write(self.path / file, content)
        else:
            (self.path / file).unlink(missing_ok=True)


def _disk(path: Path) -> int:
    return path.stat().st_dev
