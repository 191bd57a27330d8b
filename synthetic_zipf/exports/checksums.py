"""Tells whether files are still as we wrote them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from synthetic_zipf.foundations.threads import run_each, thread_count


class Checksum(BaseModel):
    bytes: int
    sha256: str


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(folder: Path, files: Mapping[str, Checksum]) -> dict[str, str]:
    """Those of `files` that are "missing" from `folder`, or "altered", in order."""
    names = list(files)
    found = dict.fromkeys(names, "")

    def examine(number: int) -> None:
        name = names[number]
        path, expected = folder / name, files[name]
        if not path.is_file():
            found[name] = "missing"
        elif path.stat().st_size != expected.bytes or sha256_of(path) != expected.sha256:
            found[name] = "altered"

    run_each(examine, range(len(names)), thread_count())
    return {name: damage for name, damage in found.items() if damage}
