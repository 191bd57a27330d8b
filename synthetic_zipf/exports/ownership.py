"""Refuses to add a config to a folder or repo in which `datasets` finds somebody else's dataset.

A card has one licence, one default config and one file format. Once it lists configs, `datasets` ignores all other data
files. So two datasets cannot safely share a card.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import Manifest

SECOND_CARD = ".huggingface.yaml"
"""`datasets` lets this file overrule the card's metadata."""


def check_place(name: str, readme: Readme, manifest: Manifest, files: Iterable[str], place: str) -> None:
    """Raises if the config `name` must not be added. `place` names the folder or repo that the rest describes."""
    ours = manifest.configs
    if name in ours and name in readme.config_names():
        return  # Replacing a config of ours changes no other.
    if clash := next((other for other in ours if other != name and other.lower() == name.lower()), None):
        raise ValueError(f"{place} already has a config {clash!r}, which differs only in case: use another name.")

    if other := next((other for other in readme.described_names() if other not in ours), None):
        raise _other_dataset_error(place, f"the config {other!r} in README.md")
    if not readme.config_names():  # Then `datasets` loads whatever it finds.
        listed = manifest.files()
        check_no_data((file for file in files if file not in listed), place)


def check_no_data(files: Iterable[str], place: str) -> None:
    if file := next((file for file in files if _is_data(PurePosixPath(file), place)), None):
        raise _other_dataset_error(place, f"datasets would read {file}")


def files_seen_by_datasets(folder: Path) -> Iterator[str]:
    """The files that `datasets` would find. Like `datasets`, this follows links and skips hidden folders."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() not in seen)
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in sorted(files))


def _other_dataset_error(place: str, evidence: str) -> ValueError:
    return ValueError(
        f"{place} holds another dataset ({evidence}), and adding a config would change its loading or licence: "
        "use another folder or repo."
    )


def _is_data(file: PurePosixPath, place: str) -> bool:
    from datasets.data_files import FILES_TO_IGNORE
    from datasets.packaged_modules import _EXTENSION_TO_MODULE

    if str(file) in (SECOND_CARD, f"{Path(place).name}.py"):  # A script named after the folder is a loading script.
        return True
    if file.name in FILES_TO_IGNORE or file.name.startswith("synthetic-zipf."):
        return False
    if any(part.startswith(".") for part in file.parts) or any(part.startswith("__") for part in file.parent.parts):
        return False
    # `datasets` reads Markdown and TOML files only in a folder that has a task.toml.
    suffixes = {suffix.lower() for suffix in file.suffixes} - {".md", ".toml"}
    return file.name == "task.toml" or any(suffix == ".zip" or suffix in _EXTENSION_TO_MODULE for suffix in suffixes)
