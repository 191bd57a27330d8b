"""The JSON record next to flat files. It describes their source, and lists the files that `export_bin` wrote."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, computed_field

from synthetic_zipf.exports.checksums import Checksum
from synthetic_zipf.exports.manifest import Described, Stored

RECORD = "synthetic-zipf.flat.json"
STEMS = {"train": "train", "validation": "val", "test": "test"}
"""Each split's file name, following nanoGPT."""
FILES = [f"{stem}.{suffix}" for stem in STEMS.values() for suffix in ("bin", "idx")]
META = "meta.pkl"
"""Where nanoGPT looks for the size of the vocabulary."""

Width = Literal["uint16", "int32"]


class Counts(BaseModel):
    documents: int
    tokens: int


class FlatRecord(Described, Stored):
    newest_format = 2

    dtype: Width
    splits: dict[str, Counts]
    files: dict[Annotated[str, Field(pattern=r"^([a-z]+\.(bin|idx)|meta\.pkl)$")], Checksum]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unsigned_dtype(self) -> str:
        """The unsigned type that reads the same ids. OLMo-core accepts only unsigned types."""
        return "uint16" if self.dtype == "uint16" else "uint32"

    def summary(self) -> str:
        tokens = ", ".join(f"{split} {counts.tokens:,}" for split, counts in self.splits.items())
        return f"{sum(counts.tokens for counts in self.splits.values()):,} tokens ({tokens}) as {self.dtype}"

    @classmethod
    def read(cls, folder: Path) -> "FlatRecord | None":
        path = folder / RECORD
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else None
