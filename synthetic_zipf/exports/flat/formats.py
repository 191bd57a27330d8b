"""The flat formats. Each has a split's tokens end to end in one file, after any header."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Format = Literal["megatron", "npy", "llmc"]
Width = Literal["uint16", "int32"]

STEMS = {"train": "train", "validation": "val", "test": "test"}
"""Each split's file name, following nanoGPT."""

_UINT16_IDS = 1 << 16
_MEGATRON_UINT16_IDS = 65_499  # Megatron's own tools switch to int32 above this.
_LLMC_MAGIC, _LLMC_VERSION, _LLMC_HEADER_BYTES = 20240520, 1, 1024
_LLMC_MAX_TOKENS = 2**31 - 1  # The header counts them in an int32.


@dataclass(frozen=True)
class FlatFormat:
    suffix: str
    header: Callable[[int, Width], bytes] | None = None
    """Takes the number of tokens, and their type."""
    uint16_ids: int = _UINT16_IDS
    """A larger vocabulary needs int32."""
    has_int32: bool = True
    max_tokens: int | None = None
    has_index: bool = False

    @property
    def files(self) -> list[str]:
        suffixes = [self.suffix, "idx"] if self.has_index else [self.suffix]
        return [f"{stem}.{suffix}" for stem in STEMS.values() for suffix in suffixes]


def _npy_header(tokens: int, width: Width) -> bytes:
    import numpy as np  # Slow to import, and `verify` needs none of it.

    header = io.BytesIO()
    fields = {"descr": np.dtype(width).newbyteorder("<").str, "fortran_order": False, "shape": (tokens,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _llmc_header(tokens: int, width: Width) -> bytes:
    return struct.pack("<3i", _LLMC_MAGIC, _LLMC_VERSION, tokens).ljust(_LLMC_HEADER_BYTES, b"\0")


FORMATS: dict[Format, FlatFormat] = {
    "megatron": FlatFormat("bin", uint16_ids=_MEGATRON_UINT16_IDS, has_index=True),
    "npy": FlatFormat("npy", _npy_header),
    "llmc": FlatFormat("bin", _llmc_header, has_int32=False, max_tokens=_LLMC_MAX_TOKENS),
}
