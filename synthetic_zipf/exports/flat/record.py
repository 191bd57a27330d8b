"""The JSON record next to flat files. It describes their source, and lists the files that `export_bin` wrote."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, computed_field

from synthetic_zipf.exports.checksums import Checksum
from synthetic_zipf.exports.flat.formats import Format, Width
from synthetic_zipf.exports.manifest import Described, Stored

RECORD = "synthetic-zipf.flat.json"
META = "meta.pkl"
"""Where nanoGPT looks for the size of the vocabulary."""


class Counts(BaseModel):
    documents: int
    tokens: int


class FlatRecord(Described, Stored):
    newest_format = 2

    format: Format = "megatron"
    dtype: Width
    splits: dict[str, Counts]
    files: dict[Annotated[str, Field(pattern=r"^([a-z]+\.(bin|idx|npy)|meta\.pkl)$")], Checksum]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unsigned_dtype(self) -> str:
        """The unsigned type that reads the same ids. OLMo-core accepts only unsigned types."""
        return "uint16" if self.dtype == "uint16" else "uint32"

    def summary(self) -> str:
        tokens = ", ".join(f"{split} {counts.tokens:,}" for split, counts in self.splits.items())
        total = sum(counts.tokens for counts in self.splits.values())
        return f"{total:,} tokens ({tokens}) as {self.dtype}, in the {self.format} format"

    @classmethod
    def read(cls, folder: Path) -> "FlatRecord | None":
        path = folder / RECORD
        return cls.parse(path.read_bytes(), str(path)) if path.exists() else None
