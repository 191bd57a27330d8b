"""Which files a corpus has, and the format of each."""

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from typing import NamedTuple

from synthetic_zipf.foundations.refusals import brief, unknown

_PROSE = "txt text md markdown rst adoc org tex raw tokens log html htm xml"
_CODE = (
    "py pyi c h cc cpp cxx hpp cu cs java kt scala go rs swift js mjs jsx ts tsx css php rb pl pm lua r hs ml sh sql "
    "toml yaml yml ini cfg"
)
FORMATS = {
    "text": f"{_PROSE} {_CODE}".split(),
    "jsonl": ["jsonl", "jsonlines", "ndjson", "ldjson", "jl"],
    "json": ["json"],
    "csv": ["csv"],
    "tsv": ["tsv"],
    "parquet": ["parquet", "parq", "pq"],
    "arrow": ["arrow", "arrows", "feather", "ipc"],
}
"""Each format's suffixes."""

_FORMAT_OF = {f".{suffix}": name for name, suffixes in FORMATS.items() for suffix in suffixes}
CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}

# Files that authors, `datasets`, Spark, `export` and file managers put beside the data. Names are in lower case.
_NOT_DATA = (
    *map("".join, product(("readme", "license", "licence", "copying"), ("", ".md", ".txt", ".rst"))),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "cache-*.arrow"),
    *("_success", "_*metadata", "_started_*", "_committed_*", "*.manifest.json", "thumbs.db", "desktop.ini"),
)


class CorpusFile(NamedTuple):
    path: Path
    format: str
    codec: str | None
    encoding: str
    """Used unless the file begins with a byte-order mark."""


def find_files(names: Iterable[str | os.PathLike[str]], format: str | None, encoding: str) -> list[CorpusFile]:
    """The files that `names` stand for, each once, in order. Each name is a file, a folder or a glob."""
    if format is not None and format not in FORMATS:
        raise unknown("format", format, FORMATS)
    paths = {path.resolve(): path for name in names for path in _expand(os.path.expanduser(name))}  # noqa: PTH111
    return [_corpus_file(path, format, encoding) for path in paths.values()]


def _expand(name: str) -> list[Path]:
    if os.path.isfile(name):  # noqa: PTH113  # Path.is_file raises if a long text was passed as a name.
        return [Path(name)]
    if not (matches := glob.glob(glob.escape(name)) or glob.glob(name, recursive=True)):  # noqa: PTH207
        raise ValueError(
            f"{brief(name)} does not exist: name a local file, a folder or a glob, or pass texts as {{'text': texts}}."
        )
    found: list[Path] = []
    for match in sorted(matches):
        inside = glob.glob("**", root_dir=match, recursive=True) if Path(match).is_dir() else [""]  # noqa: PTH207
        found += filter(_is_data, (Path(match, part) for part in sorted(inside)))
    if not found:
        raise ValueError(f"{name} holds no data files.")
    return found


def _is_data(path: Path) -> bool:
    is_metadata = "__pycache__" in path.parts or any(fnmatch(path.name.lower(), pattern) for pattern in _NOT_DATA)
    if is_metadata or (target := Path(os.path.realpath(path))).is_dir():
        return False
    if not target.is_file():
        raise ValueError(f"{path} is a broken link, a pipe or a device: only regular files are read.")
    return True


def _corpus_file(path: Path, format: str | None, encoding: str) -> CorpusFile:
    codec = CODECS.get(path.suffix.lower())
    format = format or _FORMAT_OF.get((path.with_suffix("") if codec else path).suffix.lower())
    if format is None:
        raise ValueError(
            f"The format of {path} cannot be told from its name: give --format (or format=) as one of "
            f"{', '.join(FORMATS)}, or leave the file out with a glob. "
            f"A compressed file must end in one of {', '.join(CODECS)}."
        )
    return CorpusFile(path, format, codec, encoding)
