"""What a folder last published to a repo, and so which side has changed what since."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

import yaml
from pydantic import Field

from synthetic_zipf.exports.card.parts import TEXT_ABOVE, TEXT_BELOW, Parts
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import Stored
from synthetic_zipf.foundations.atomic_files import replacing

Versions = Mapping[str, str]
"""A digest for each of some configs or edits, by name."""


class ChangedBy(Enum):
    NOBODY = auto()
    """Or by both alike."""
    FOLDER = auto()
    HUB = auto()
    BOTH = auto()


def who_changed(folder: Versions, hub: Versions, published: Versions) -> dict[str, ChangedBy]:
    """For each name that either side has, who added, changed or removed it since `published`."""

    def who(name: str) -> ChangedBy:
        if folder.get(name) == hub.get(name):
            return ChangedBy.NOBODY
        if hub.get(name) == published.get(name):
            return ChangedBy.FOLDER
        return ChangedBy.HUB if folder.get(name) == published.get(name) else ChangedBy.BOTH

    return {name: who(name) for name in {**folder, **hub}}


def versions_of(edits: Parts) -> dict[str, str]:
    return {name: _digest(yaml.safe_dump(value)) for name, value in edits.items()}


class Published(Stored):
    """The folder's configs and the edits in its card, as they were when each last went up."""

    newest_format = 1

    configs: dict[str, str] = Field(default={})
    edits: dict[str, str] = Field(default={})
    prose_digest: str | None = Field(default=None, exclude=True)
    """All that release 0.2.0 recorded."""

    @classmethod
    def read(cls, folder: ExportFolder, url: str) -> "Published":
        """A record that is lost or damaged counts as none, under which no edit on the Hub is overwritten."""
        with suppress(OSError, ValueError):
            content = _path(folder, url).read_bytes()
            return cls.parse(content, url) if content.startswith(b"{") else cls(prose_digest=content.decode())
        return cls()

    def write(self, folder: ExportFolder, url: str) -> None:
        path = _path(folder, url)
        with suppress(OSError):  # A read-only folder can be published, each time as if for the first time.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(self.to_bytes())

    def edit_versions(self, on_hub: Parts) -> dict[str, str]:
        """`edits`; or from a record of release 0.2.0, the Hub's text if that is what was published."""
        texts = {name: on_hub[name] for name in (TEXT_ABOVE, TEXT_BELOW) if on_hub.get(name)}
        return versions_of(texts) if _digest("\n\n".join(texts.values())) == self.prose_digest else self.edits


def _path(folder: ExportFolder, url: str) -> Path:
    return folder.state / "published" / quote(url.lower(), safe="")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
