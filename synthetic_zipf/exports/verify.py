"""`verify`: checks an export folder against its manifest."""

import os
import re
from pathlib import Path

from synthetic_zipf.exports.card.content import card_lists
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, FINGERPRINT, MANIFEST, Manifest, Shard, sha256_of


def verify(folder: str | os.PathLike[str]) -> Manifest:
    """Returns the manifest of an intact export. Otherwise a `ValueError` names each missing, stray or altered file."""
    path = Path(folder).expanduser()
    export = ExportFolder(path)
    if export.is_interrupted:
        raise ValueError(f"An export into {folder} has not finished: run it again.")
    manifest = Manifest.read(path)
    if not manifest.configs:
        raise ValueError(f"{folder} holds no export: it has no {MANIFEST}.")

    listed = manifest.files()
    problems = [f"{damage}: {file}" for file, shard in listed.items() if (damage := damage_of(path / file, shard))]
    readme = export.readme()
    for name, entry in manifest.configs.items():
        found = (f for f in sorted(path.glob(f"{name}/*/*.parquet")) if re.match(FINGERPRINT, f.parent.name))
        problems += [f"stray: {file}" for f in found if (file := f.relative_to(path).as_posix()) not in listed]
        if not card_lists(readme, name, entry):
            problems.append(f"altered: the metadata of {name} in {CARD}" if readme.exists else f"missing: {CARD}")
    if problems:
        heading = f"{folder} is damaged. Export again to mend it, and move stray files away."
        raise ValueError("\n  ".join([heading, *dict.fromkeys(problems)]))
    return manifest


def damage_of(path: Path, shard: Shard) -> str | None:
    if not path.is_file():
        return "missing"
    return "altered" if path.stat().st_size != shard.bytes or sha256_of(path) != shard.sha256 else None
