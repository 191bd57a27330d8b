"""The one rule for folders and repos: a config is added only where `datasets` finds no other dataset.

A card has one licence, one default config and one file format, and once it lists configs it hides all other data. So
there is no safe way to share it.
"""

from collections.abc import Iterable
from pathlib import PurePosixPath

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import Manifest

SECOND_CARD = ".huggingface.yaml"
"""`datasets` lets this file overrule the card's metadata."""


def check_place(name: str, readme: Readme, manifest: Manifest, files: Iterable[str], place: str) -> None:
    """Refuses to put the config `name` in `place`, which has that card, that manifest and those files."""
    ours = manifest.configs
    if name in ours and name in readme.config_names():
        return  # Replacing a config of ours changes no other.
    if twin := next((other for other in ours if other != name and other.lower() == name.lower()), None):
        raise ValueError(f"{place} already has a config {twin!r}, which differs only in case: use another name.")

    if other := next((other for other in readme.described_names() if other not in ours), None):
        raise _refusal(place, f"the config {other!r} in README.md")
    if not readme.config_names():  # Then `datasets` loads whatever it finds.
        listed = manifest.files()
        if file := next((file for file in files if file not in listed and _is_data(PurePosixPath(file))), None):
            raise _refusal(place, f"datasets would read {file}")


def _refusal(place: str, evidence: str) -> ValueError:
    return ValueError(
        f"{place} holds another dataset ({evidence}), and our card would change how it loads or is licensed: "
        "use another folder or repo."
    )


def _is_data(file: PurePosixPath) -> bool:
    from datasets.data_files import FILES_TO_IGNORE
    from datasets.packaged_modules import _EXTENSION_TO_MODULE

    if str(file) == SECOND_CARD:
        return True
    if file.name in FILES_TO_IGNORE or file.name.startswith("synthetic-zipf."):
        return False
    if any(part.startswith(".") for part in file.parts) or any(part.startswith("__") for part in file.parent.parts):
        return False
    # Markdown is read only beside a task's .toml file.
    return any(s != ".md" and (s == ".zip" or s in _EXTENSION_TO_MODULE) for s in map(str.lower, file.suffixes))
