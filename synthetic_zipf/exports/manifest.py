"""The manifest: what an export holds, and so which files are ours.

An entry is complete in itself. Verifying it, publishing it and keeping its part of the card never need its source, so
they work on entries of any data version.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from synthetic_zipf.foundations.refusals import brief

MANIFEST = "synthetic-zipf.manifest.json"
CARD = "README.md"
FORMAT_VERSION = 1

# Paths are built from these fields and files are deleted by them, so the patterns admit nothing that leaves the folder.
_NAME = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9_-])?$"
FINGERPRINT = r"^[0-9a-f]{16}$"
Name = Annotated[str, Field(pattern=_NAME)]


class Shard(BaseModel):
    file: str = Field(pattern=r"^[a-z]+-\d{5}-of-\d{5}\.parquet$")
    rows: int
    bytes: int
    arrow_bytes: int
    sha256: str


class Entry(BaseModel):
    """One exported config. Its files lie in `<name>/<fingerprint>/`."""

    config: str
    params: dict[str, Any]
    data_version: int
    metrics: dict[str, float]
    fingerprint: str = Field(pattern=FINGERPRINT)
    task: str
    features: list[dict[str, Any]]
    card_section: str
    splits: dict[str, list[Shard]]

    def description(self) -> str:
        """What stock `datasets` shows as `info.description`, and keys its cache on."""
        return json.dumps(self.model_dump(include={"config", "params", "data_version", "metrics", "fingerprint"}))

    def directory(self, name: str) -> str:
        return f"{name}/{self.fingerprint}"

    def files(self, name: str) -> dict[str, Shard]:
        """Each shard by its path inside the export."""
        return {f"{self.directory(name)}/{shard.file}": shard for shards in self.splits.values() for shard in shards}


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    configs: dict[Name, Entry] = {}

    @classmethod
    def parse(cls, content: bytes, where: str) -> "Manifest":
        try:
            data = json.loads(content)
            version = data["format_version"]
            if version == FORMAT_VERSION:
                return cls.model_validate(data)
        except (KeyError, TypeError, ValidationError, ValueError):
            raise ValueError(f"{where} is damaged, or is not ours: restore it, or export to a new folder.") from None
        raise ValueError(f"{where} has format version {brief(version)}: upgrade synthetic-zipf to open it.")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """The folder's manifest, or an empty one."""
        path = folder / MANIFEST
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else cls()

    def to_bytes(self) -> bytes:
        return (json.dumps(self.model_dump(), indent=1) + "\n").encode()

    def with_entries(self, entries: dict[str, Entry]) -> "Manifest":
        return Manifest(configs={**self.configs, **entries})

    def files(self) -> dict[str, Shard]:
        return {path: shard for name, entry in self.configs.items() for path, shard in entry.files(name).items()}


def check_name(name: str) -> None:
    reserved = (CARD.lower(), MANIFEST, "default")
    if not isinstance(name, str) or not re.fullmatch(_NAME, name) or name.lower() in reserved:
        raise ValueError(
            f"name={brief(name)} is not allowed: use up to 64 letters, digits, '.', '_' and '-', "
            f"starting with a letter or digit, and none of {', '.join(reserved)}."
        )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
