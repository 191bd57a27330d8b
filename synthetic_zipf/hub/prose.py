"""Whose prose stands on the Hub's card: the folder's, unless somebody has written there since it was published."""

import hashlib
from contextlib import suppress
from urllib.parse import quote

from synthetic_zipf.exports.folder import ExportFolder


class PublishedProse:
    """Remembers, in the folder, a digest of the prose that it last published to one repo."""

    def __init__(self, folder: ExportFolder, url: str) -> None:
        self._path = folder.state / "published" / quote(url.lower(), safe="")

    def matches(self, prose: str) -> bool:
        """Before the first publish, only no prose at all does."""
        return _digest(prose) == (self._path.read_text("ascii") if self._path.exists() else _digest(""))

    def remember(self, prose: str) -> None:
        if not self.matches(prose):
            with suppress(OSError):  # A read-only folder can be published. The Hub's prose then counts as edited.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(_digest(prose), "ascii")


def _digest(prose: str) -> str:
    return hashlib.sha256(prose.encode()).hexdigest()
