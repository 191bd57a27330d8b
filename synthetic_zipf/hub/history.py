"""The record of what a folder last published to a repo. It is the base of the three-way merge."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from pydantic import Field

from synthetic_zipf.exports.card.block import without_introduction
from synthetic_zipf.exports.card.parts import TEXT_ABOVE, TEXT_BELOW, Parts
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import Stored
from synthetic_zipf.foundations.atomic_files import replacing


def version_of(value: Any) -> str:
    return _digest(yaml.safe_dump(value))


def versions_of(parts: Parts) -> dict[str, str]:
    return {name: version_of(value) for name, value in parts.items()}


class Published(Stored):
    """A digest of each of the folder's configs, and of each edit in its card, as last published."""

    newest_format = 1

    configs: dict[str, str] = Field(default={})
    parts: dict[str, str] = Field(default={})
    is_recorded: bool = Field(default=True, exclude=True)
    prose_digest: str | None = Field(default=None, exclude=True)
    """Release 0.2.0 recorded only this: one digest of all the owner's text."""

    @classmethod
    def read(cls, folder: ExportFolder, url: str) -> "Published":
        """Reads the record for the repo at `url`.

        If it is missing or damaged, the result lists only the configs that `remove` deleted from the folder, so that
        those are still removed from the Hub.
        """
        content = b""
        with suppress(OSError, ValueError):
            content = _path(folder, url).read_bytes()
            return cls.parse(content, url)
        return cls(configs=folder.removed().configs, is_recorded=False, prose_digest=content.decode(errors="replace"))

    def write(self, folder: ExportFolder, url: str) -> None:
        path = _path(folder, url)
        with suppress(OSError):  # A read-only folder can be published, each time as if for the first time.
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(self.to_bytes())

    def part_versions(self, on_hub: Parts) -> dict[str, str]:
        """The recorded digest of each part.

        Release 0.2.0 recorded one digest of all the text. If the Hub's text matches it, this returns the Hub's digests.
        """
        texts = {name: on_hub[name] for name in (TEXT_ABOVE, TEXT_BELOW) if on_hub.get(name)}
        prose = "\n\n".join(filter(None, map(without_introduction, texts.values())))
        return versions_of(texts) if _digest(prose) == self.prose_digest else dict(self.parts)


def _path(folder: ExportFolder, url: str) -> Path:
    return folder.state / "published" / quote(url.lower(), safe="")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
