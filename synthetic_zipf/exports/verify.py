"""`verify`: checks a folder's files against the checksums that were recorded when they were written."""

import os
import re

from synthetic_zipf.exports.card.content import card_lists
from synthetic_zipf.exports.checksums import Checksum, damaged
from synthetic_zipf.exports.flat.formats import FORMATS
from synthetic_zipf.exports.flat.record import FlatRecord
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, FINGERPRINT, MANIFEST, Manifest
from synthetic_zipf.exports.ownership import SECOND_CARD


def verify(folder: str | os.PathLike[str]) -> Manifest:
    """Checks every file that `export` or `export_bin` wrote in `folder`, and returns the manifest of its configs.

    Raises:
        ValueError: It names each missing, stray or altered file.

    >>> sz.export(sz.Zipf(num_samples=10), "checked")
    >>> list(sz.verify("checked").configs)
    ['zipf']
    """
    export = ExportFolder(folder)
    manifest, flat = read_records(export)
    listed: dict[str, Checksum] = {**manifest.files(), **(flat.files if flat else {})}
    problems = [f"{damage}: {file}" for file, damage in damaged(export.path, listed).items()]
    flat_files = FORMATS[flat.format].files if flat else []
    problems += [f"stray: {file}" for file in flat_files if file not in listed and (export.path / file).exists()]
    problems += [f"stray: {SECOND_CARD}"] if manifest.configs and (export.path / SECOND_CARD).exists() else []
    readme = export.readme() if manifest.configs else None
    for name, entry in manifest.configs.items():
        # Hidden files do not count as stray: readers skip them, and macOS may create one next to each file.
        for path in sorted(export.path.glob(f"{name}/*/[!.]*.parquet")):
            file = path.relative_to(export.path).as_posix()
            if re.match(FINGERPRINT, path.parent.name) and file not in listed:
                problems.append(f"stray: {file}")
        if readme and not card_lists(readme, name, entry):
            problems.append(f"altered: the metadata of {name} in {CARD}" if readme.exists else f"missing: {CARD}")
    if problems:
        heading = f"{folder} is damaged, or its manifest is. Move any stray or altered file away, and export again."
        raise ValueError("\n  ".join([heading, *dict.fromkeys(problems)]))
    return manifest


def read_records(export: ExportFolder) -> tuple[Manifest, FlatRecord | None]:
    """The folder's manifest and its record of flat files. Raises if it holds no export, or an unfinished one."""
    if export.is_interrupted:
        raise ValueError(f"A change to {export.path} has not finished: run that export or removal again.")
    manifest, flat = Manifest.read(export.path), FlatRecord.read(export.path)
    if not manifest.configs and flat is None:
        raise ValueError(f"{export.path} holds no export: it has no {MANIFEST}.")
    return manifest, flat
