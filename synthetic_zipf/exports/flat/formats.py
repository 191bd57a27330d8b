"""The flat formats. Each has a split's tokens end to end in one file, after any header."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Format = Literal["megatron", "npy", "llmc"]
Width = Literal["uint16", "int32"]

STEMS = {"train": "train", "validation": "val", "test": "test"}
"""Each split's file name, following nanoGPT."""

_UINT16_IDS = 1 << 16
_MEGATRON_UINT16_IDS = 65_499  # Megatron's own tools switch to int32 above this.
_LLMC_MAGIC, _LLMC_VERSION, _LLMC_HEADER_INTS = 20240520, 1, 256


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


def little_endian(width: Width) -> np.dtype[np.integer]:
    return np.dtype(width).newbyteorder("<")


def _npy_header(tokens: int, width: Width) -> bytes:
    header = io.BytesIO()
    fields = {"descr": little_endian(width).str, "fortran_order": False, "shape": (tokens,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _llmc_header(tokens: int, width: Width) -> bytes:
    header = np.zeros(_LLMC_HEADER_INTS, "<i4")
    header[:3] = _LLMC_MAGIC, _LLMC_VERSION, tokens
    return header.tobytes()


FORMATS: dict[Format, FlatFormat] = {
    "megatron": FlatFormat("bin", uint16_ids=_MEGATRON_UINT16_IDS, has_index=True),
    "npy": FlatFormat("npy", _npy_header),
    "llmc": FlatFormat("bin", _llmc_header, has_int32=False, max_tokens=np.iinfo(np.int32).max),
}
