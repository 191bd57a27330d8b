"""Changes an export folder so that, stopped at any moment, it loads as the old data, the new data or not at all.

Readers find shards only through the card, which names each one. New shards are staged in a hidden folder and moved to
a directory of their own; one rename of the card then switches readers over; only then do the old shards go. A journal,
written before the first visible change, lets the next run finish those steps.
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
    """Gives the config `name` that entry, or removes it."""

    name: Name
    entry: Entry | None
    before: Manifest

    @property
    def after(self) -> Manifest:
        return self.before.with_entries({self.name: self.entry}) if self.entry else self.before.without(self.name)


class Removed(Stored):
    """What `remove` has taken from a folder, for `publish` and for a later export."""

    newest_format = 1

    configs: dict[str, str] = Field(default={})
    """Each one's fingerprint."""
    deleted_keys: list[str] = Field(default=[])
    """The metadata that the owner had deleted. A card with no config cannot show that, and must not get them back."""


class ExportFolder(Workspace):
    @property
    def is_interrupted(self) -> bool:
        return self._journal.exists()

    def removed(self) -> Removed:
        with suppress(OSError, ValueError):  # Without it, less is removed from the Hub.
            return Removed.parse(self._removed.read_bytes(), str(self._removed))
        return Removed()

    def staging(self, name: str) -> Path:
        """Holds a folder of finished shards for each fingerprint."""
        return self.state / "staging" / name

    def readme(self) -> Readme:
        path = self.path / CARD
        if path.is_symlink() and not path.exists():
            raise ValueError(f"{path} is a link to a file that is missing: restore that file, or delete the link.")
        return read_card(path.read_bytes() if path.exists() else b"", str(path))

    def check_install(self, name: str, entry: Entry) -> None:
        """Refuses, before any row is drawn, what `install` could not or must not do."""
        manifest, readme = Manifest.read(self.path), self.readme()
        check_place(name, readme, manifest, files_seen_by_datasets(self.path), str(self.path))
        ours = manifest.files()
        taken = [d for d in (name, entry.directory(name)) if (self.path / d).is_file()]
        taken += [path for path in entry.files(name) if path not in ours and (self.path / path).exists()]
        if taken:
            raise ValueError(f"{self.path / taken[0]} is in the way and is not ours: move it, or use another name.")
        for directory in (self.path / name, self.path / entry.directory(name)):
            if os.path.lexists(directory) and not (directory.exists() and _disk(directory) == _disk(self.path)):
                raise ValueError(f"{directory} leads off this disk, where no rename reaches: link the whole folder.")
        check_card_size(updated_card(readme, manifest, manifest.with_entries({name: entry})), readme.where)

    def prepare(self, name: str, fingerprint: str) -> Path:
        """The folder to stage shards in. What was staged for other rows of that name goes."""
        staging = self.staging(name) / fingerprint
        staging.mkdir(parents=True, exist_ok=True)
        for abandoned in set(staging.parent.glob("*/")) - {staging}:
            shutil.rmtree(abandoned, ignore_errors=True)
        return staging

    def install(self, name: str, entry: Entry | None) -> None:
        """Makes the staged shards of `entry` the config `name`; with none, removes that config."""
        readme = self.readme()
        before = Manifest.read(self.path).with_owner_keys([*readme.metadata, *self.removed().deleted_keys])
        for notice in edited_entries(readme, before):
            _logger.warning(notice)
        self._record_removal(name, entry is None, readme, before)
        journal = _Journal(name=name, entry=entry, before=before)
        self.write(self._journal, journal.model_dump_json().encode())
        self._finish(journal)

    def remove(self, name: str) -> None:
        """Deletes the config `name`, or an export of it that never finished. Files that are not ours stay."""
        was_interrupted = self.is_interrupted and self._read_journal().name == name

        def check() -> None:
            manifest = Manifest.read(self.path)
            names = [*manifest.configs, *(path.name for path in self.state.glob("staging/*/"))]
            if name not in names and not was_interrupted:
                raise unknown("config", name, names) if names else ValueError(f"{self.path} holds no Parquet export.")
            updated_card(self.readme(), manifest, manifest.without(name))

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
        """Notes that the config `name` is removed, or takes that back when it is exported again."""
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
        """Every step can be repeated."""
        readme, after = self.readme(), journal.after
        had_configs = bool(readme.config_names())
        card = updated_card(readme, journal.before, after)
        # Where no card lists configs, `datasets` loads whatever it finds: the card comes first and goes last.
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
        if content or (self.path / file).is_symlink():
            self.write(self.path / file, content)
        else:
            (self.path / file).unlink(missing_ok=True)


def _disk(path: Path) -> int:
    return path.stat().st_dev
