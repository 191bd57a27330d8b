"""Checksums, to detect exported files that are missing or altered."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from synthetic_zipf.foundations.threads import thread_count

_BLOCK_BYTES = 1 << 18


class Checksum(BaseModel):
    bytes: int
    sha256: str


def sha256_of(path: Path, is_wanted: Callable[[], bool] = lambda: True) -> str:
    """The file's SHA-256. If `is_wanted()` becomes false, it stops early and the result is meaningless."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while is_wanted() and (block := file.read(_BLOCK_BYTES)):
            digest.update(block)
    return digest.hexdigest()


def damaged(folder: Path, files: Mapping[str, Checksum]) -> dict[str, str]:
    """Maps each damaged file to "missing" or "altered", in the order of `files`."""
    is_wanted = True

    def damage(name: str) -> str:
        path, expected = folder / name, files[name]
        if not path.is_file():
            return "missing"
        is_intact = path.stat().st_size == expected.bytes and sha256_of(path, lambda: is_wanted) == expected.sha256
        return "" if is_intact else "altered"

    with ThreadPoolExecutor(thread_count()) as pool:
        try:
            return {name: found for name, found in zip(files, pool.map(damage, files), strict=True) if found}
        finally:
            is_wanted = False  # One file may take minutes, and Ctrl-C must not wait for it.
