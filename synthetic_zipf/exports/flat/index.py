"""Megatron's `.idx` file, which says where each document lies in the `.bin`.

Little-endian: a header, then each sequence's length (int32), each one's byte offset (int64), and the sequence number at
which each document begins (int64, with the end). Here a document is one sequence.
"""

import struct
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.exports.flat.formats import Width

_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, the tokens' type, sequences, documents + 1.
_TYPE_CODES = {"uint16": 8, "int32": 4}
_BLOCK = 1 << 18

BYTES_PER_DOCUMENT = 4 + 8 + 8


class IndexWriter:
    """Appends lengths as they arrive. `finish` reads them back to compute the offsets, so memory use is constant."""

    def __init__(self, file: BinaryIO, dtype: Width) -> None:
        self._file, self._dtype = file, dtype
        self._documents = 0
        file.seek(_HEADER.size)

    def add(self, lengths: NDArray[np.integer]) -> None:
        self._file.write(lengths.astype("<i4").data)
        self._documents += len(lengths)

    def finish(self) -> None:
        file, count, offset = self._file, self._documents, 0
        for start in range(0, count, _BLOCK):
            file.seek(_HEADER.size + 4 * start)
            lengths = np.frombuffer(file.read(4 * min(_BLOCK, count - start)), "<i4")
            sizes = lengths.astype(np.int64) * np.dtype(self._dtype).itemsize
            file.seek(_HEADER.size + 4 * count + 8 * start)
            file.write((offset + np.cumsum(sizes) - sizes).astype("<i8").data)
            offset += int(sizes.sum())
        for start in range(0, count + 1, _BLOCK):
            file.write(np.arange(start, min(start + _BLOCK, count + 1), dtype="<i8").data)
        file.seek(0)
        file.write(_HEADER.pack(b"MMIDIDX\0\0", 1, _TYPE_CODES[self._dtype], count, count + 1))
