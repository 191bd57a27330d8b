"""Refusals that keep an export from breaking, or being broken by, its owner's own data under the same card."""

import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Any

from synthetic_zipf.exports.card.editing import Readme

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|validation|test)(?![a-z])")


def check_name_is_free(readme: Readme, name: str, ours: Iterable[str]) -> None:
    """Refuses a name that the owner's configs have, or that differs from another only in letter case."""
    for other in [] if name in ours else [*readme.config_names(), *ours]:
        if other.lower() == name.lower():
            raise ValueError(f"{readme.where} already has a config {other!r}: use another name.")


def check_first_config_is_parquet(readme: Readme, ours: Iterable[str], files: Iterable[str]) -> None:
    """`datasets` reads every config with the reader that suits the first one's files."""
    first = next(iter(readme.config_names()), None)
    if first is None or first in ours:
        return
    config = readme.item("configs", first)
    patterns = [str(PurePosixPath(config.get("data_dir", ""), p)) for p in _patterns(config.get("data_files", "*"))]
    matching = [file for file in files if any(fnmatch(file, pattern) for pattern in patterns)]
    if matching and not any(file.endswith(".parquet") for file in matching):
        raise ValueError(
            f"The config {first!r} in {readme.where} is not Parquet, and datasets would read ours in its format too: "
            "use another folder or repo."
        )


def check_no_dataset_is_hidden(readme: Readme, files: Iterable[str]) -> None:
    """A repo whose card lists no configs loads from its file names, until we list one."""
    for file in [] if readme.config_names() else files:
        if _TABLE_SUFFIXES.intersection(PurePosixPath(file).suffixes) and _SPLIT_WORD.search(file):
            raise ValueError(
                f"Readers load {file} today, and would get our rows instead, since {readme.where} lists no configs: "
                "list that data as a config, or use another repo."
            )


def _patterns(data_files: Any) -> list[str]:
    if isinstance(data_files, dict):
        return _patterns(data_files.get("path"))
    return [p for item in data_files for p in _patterns(item)] if isinstance(data_files, list) else [str(data_files)]
