"""The manifest, which lists an export's configs and files. Only the files that it lists are ever deleted.

An entry is self-contained. Verifying it, publishing it and writing its part of the card never rebuild its source, so
they work for entries of any data version.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, Field, field_validator

from synthetic_zipf.exports.checksums import Checksum
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.foundations.versioned_json import parse_versioned

MANIFEST = "synthetic-zipf.manifest.json"
CARD = "README.md"
_SPLITS = ("train", "validation", "test")

SHARD_VERSION = 2
"""The version of the shards' encoding. Version 1 used BYTE_STREAM_SPLIT, which DuckDB 1.x and Spark 3.5 cannot read."""
CARD_VERSION = 2
"""The version of a config's section of the card. Version 1 listed every parameter and figure."""

# We delete files at paths built from these fields, so the patterns must not allow a path outside the folder.
_NAME = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9_-])?$"
FINGERPRINT = r"^[0-9a-f]{16}$"
Name = Annotated[str, Field(pattern=_NAME)]


class Stored(BaseModel):
    """A JSON file with a format version. A field added later needs a default that is right for older files."""

    newest_format: ClassVar[int]

    @classmethod
    def parse(cls, content: bytes, where: str) -> Self:
        otherwise = "was not written by synthetic-zipf: restore it, or use a new folder."
        return parse_versioned(cls, content, where, newest_format=cls.newest_format, otherwise=otherwise)

    def to_bytes(self) -> bytes:
        return (json.dumps({"format_version": self.newest_format, **self.model_dump()}, indent=1) + "\n").encode()


class Described(BaseModel):
    """The description of the source that some exported files were drawn from."""

    config: str
    params: dict[str, Any]
    data_version: int
    metrics: dict[str, float]
    fingerprint: str = Field(pattern=FINGERPRINT)

    def description(self) -> str:
        """What stock `datasets` shows as `info.description`, and keys its cache on."""
        return json.dumps(self.model_dump(include=set(Described.model_fields)))


class Shard(Checksum):
    file: str = Field(pattern=r"^[a-z]+-\d{5}-of-\d{5}\.parquet$")
    rows: int
    arrow_bytes: int


class Entry(Described):
    """One exported config. Its files lie in `<name>/<fingerprint>/`."""

    shard_version: int = 1
    task: str
    features: list[dict[str, Any]]
    card_section: str
    card_version: int = 1
    splits: dict[str, list[Shard]]

    @field_validator("splits")
    @classmethod
    def _in_order(cls, splits: dict[str, list[Shard]]) -> dict[str, list[Shard]]:
        """Restores the order in which the card lists the splits, since a JSON formatter may have sorted the keys."""
        return {split: splits[split] for split in sorted(splits, key=_SPLITS.index)}

    @property
    def split_sizes(self) -> dict[str, int]:
        return {split: sum(shard.rows for shard in shards) for split, shards in self.splits.items()}

    @property
    def is_outdated(self) -> bool:
        """Whether exporting it again would let more programs read it."""
        return self.shard_version < SHARD_VERSION

    def summary(self) -> str:
        shards, sizes = self.shards().values(), self.split_sizes
        rows = ", ".join(f"{split} {rows:,}" for split, rows in sizes.items())
        size = f"{sum(shard.bytes for shard in shards) / 1e6:,.1f} MB in {len(shards):,} file{'s' * (len(shards) > 1)}"
        advice = "; export it again, so that DuckDB and Spark can read it" if self.is_outdated else ""
        return f"{sum(sizes.values()):,} rows ({rows}), {size}{advice}"

    def serves_for(self, other: "Entry") -> bool:
        """Whether these shards can be used for `other`: they hold the same rows, in the same or a newer encoding."""
        return self.fingerprint == other.fingerprint and self.shard_version >= other.shard_version

    def with_newer_card(self, other: "Entry") -> "Entry":
        """Takes the section of `other`, which has the same rows, if a later release wrote it."""
        if other.card_version <= self.card_version:
            return self
        return self.model_copy(update={"card_section": other.card_section, "card_version": other.card_version})

    def shards(self) -> dict[str, Shard]:
        return {shard.file: shard for shards in self.splits.values() for shard in shards}

    def directory(self, name: str) -> str:
        return f"{name}/{self.fingerprint}"

    def files(self, name: str) -> dict[str, Shard]:
        """Each shard by its path inside the export."""
        return {f"{self.directory(name)}/{file}": shard for file, shard in self.shards().items()}


class Manifest(Stored):
    newest_format = 2  # Added `shard_version`.

    configs: dict[Name, Entry] = {}
    owner_keys: list[str] = Field(default=[], exclude_if=lambda keys: not keys)
    """The metadata keys that the card had before our first export. They are kept, even if we would write the same."""

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """The folder's manifest, or an empty one."""
        path = folder / MANIFEST
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else cls()

    def with_entries(self, entries: dict[str, Entry]) -> "Manifest":
        return Manifest(configs={**self.configs, **entries}, owner_keys=self.owner_keys)

    def with_owner_keys(self, card_keys: Iterable[Any]) -> "Manifest":
        """If there is no config yet, records all of the card's metadata keys as the owner's. Otherwise does nothing."""
        return self if self.configs else Manifest(owner_keys=[str(key) for key in card_keys])

    def without(self, *names: str) -> "Manifest":
        others = {other: entry for other, entry in self.configs.items() if other not in names}
        return Manifest(configs=others, owner_keys=self.owner_keys)

    def files(self) -> dict[str, Shard]:
        return {path: shard for name, entry in self.configs.items() for path, shard in entry.files(name).items()}


def check_name(name: str) -> None:
    reserved = (CARD.lower(), MANIFEST, "default")
    if not isinstance(name, str) or not re.fullmatch(_NAME, name) or name.lower() in reserved:
        raise ValueError(
            f"name={brief(name)} is not allowed: use up to 64 letters, digits, '.', '_' and '-', "
            f"starting with a letter or digit, and none of {', '.join(reserved)}."
        )
