"""A three-way merge of a folder and its repo, for the configs and for the owner's parts of the card.

The base is what the folder last published. What changed only in the folder is uploaded. What changed only on the Hub is
kept. If both changed, the Hub's version is kept and the user is warned.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.card.parts import DEFAULT_CONFIG, edits_of, filled_in, parts_of
from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.hub.history import Published, version_of, versions_of

Versions = Mapping[str, str]
"""The digests of configs or of card parts, by name."""

_HUB_STAYS = "The Hub's version stays: to replace it, pass --overwrite (in Python, overwrite=True)."


class Card(NamedTuple):
    """One side's card, and the manifest that it describes."""

    readme: Readme
    manifest: Manifest


class _Changed(Enum):
    NEITHER_OR_SAME = auto()
    FOLDER = auto()
    HUB = auto()
    BOTH = auto()


@dataclass
class Merge:
    folder_wins: list[str] = field(default_factory=list)
    """The names whose version in the folder replaces the Hub's. One that the folder lacks is removed from the Hub."""
    record: dict[str, str] = field(default_factory=dict)
    """The base for the next merge. Where the Hub's version is kept, the old base is kept too."""
    notices: list[str] = field(default_factory=list)

    def remember(self, name: str, versions: Versions) -> None:
        if name in versions:
            self.record[name] = versions[name]


def _who_changed(name: str, in_folder: Versions, on_hub: Versions, base: Versions) -> _Changed:
    if in_folder.get(name) == on_hub.get(name):
        return _Changed.NEITHER_OR_SAME
    if on_hub.get(name) == base.get(name):
        return _Changed.FOLDER
    return _Changed.HUB if in_folder.get(name) == base.get(name) else _Changed.BOTH


def merge_configs(folder: Manifest, hub: Manifest, remaining: Manifest, published: Published, overwrite: bool) -> Merge:
    """`hub` is the repo's manifest. `remaining` is that manifest without the configs that were deleted on the Hub."""
    in_folder, listed, on_hub = (_fingerprints(side) for side in (folder, hub, remaining))
    # A config may have no record, as after a fresh export in CI. Then assume that this folder published the Hub's
    # version. Assume the same for a config that was deleted on the Hub, if it had the same rows as the folder's.
    unrecorded = [name for name in in_folder if name not in published.configs]
    assumed = {name: listed[name] for name in unrecorded if name in on_hub or listed.get(name) == in_folder[name]}
    base = published.configs | assumed

    merge = Merge()
    for name in in_folder | on_hub:
        if name not in in_folder and name not in base:
            continue  # Another folder published it.
        changed = _who_changed(name, in_folder, on_hub, base)
        if changed in (_Changed.HUB, _Changed.BOTH) and not overwrite:
            change = "changed on the Hub" if name in on_hub else "removed on the Hub"
            if changed is _Changed.BOTH:
                change += ", and changed in this folder" if name in in_folder else ", and removed from this folder"
            merge.notices.append(f"The config {name} was {change}. {_HUB_STAYS}")
            merge.remember(name, base)
            continue
        merge.folder_wins.append(name)
        merge.remember(name, in_folder)
        if name not in in_folder:
            merge.notices.append(f"Removed {name} from the Hub, since this folder no longer has it.")
        elif name in unrecorded and name in on_hub and changed is _Changed.FOLDER:
            merge.notices.append(f"Replaced the Hub's {name}, which this folder has no record of publishing.")
    return merge


def merge_parts(folder: Card, hub: Card, published: Published, overwrite: bool) -> Merge:
    """Merges the parts of the two cards. Only edits are compared, and generated values are ignored."""
    hub_edits = edits_of(hub.readme, hub.manifest)
    in_folder, on_hub = versions_of(edits_of(folder.readme, folder.manifest)), versions_of(hub_edits)
    base = published.part_versions(hub_edits)
    # The generated default is the first config, which can differ between the sides. So always compare the default.
    in_folder[DEFAULT_CONFIG] = version_of(folder.readme.default_config)
    possible_defaults = [version_of(name) for name in (None, *folder.manifest.configs)]
    if base.get(DEFAULT_CONFIG) not in possible_defaults:  # None was recorded, or that config has been removed.
        base[DEFAULT_CONFIG] = version_of(filled_in(folder.manifest)[DEFAULT_CONFIG])
    for name, found in versions_of(parts_of(hub.readme)).items():
        if found in (in_folder.get(name), base.get(name)):  # A generated value may equal an edit of the folder's.
            on_hub[name] = found
    on_hub.setdefault(DEFAULT_CONFIG, base[DEFAULT_CONFIG])

    merge = Merge()
    lacks_history = not published.is_recorded and bool(hub.manifest.configs)
    for name in in_folder | on_hub:
        changed = _who_changed(name, in_folder, on_hub, base)
        wins = changed is _Changed.FOLDER or (changed is _Changed.BOTH and overwrite)
        merge.remember(name, in_folder if wins or changed is _Changed.NEITHER_OR_SAME else base)
        if wins:
            merge.folder_wins.append(name)
            # Warn, since this may undo an edit on the Hub that we cannot detect, such as a deleted key.
            if lacks_history:
                merge.notices.append(
                    f"In the card, {name} is now this folder's version. "
                    "This folder has no record of publishing to this repo, so check that no edit on the Hub was undone."
                )
        elif changed is _Changed.BOTH:
            how = "was changed both in this folder and on the Hub" if name in base else "differs from the Hub's"
            merge.notices.append(f"In the card, {name} {how}. {_HUB_STAYS}")
    return merge


def _fingerprints(manifest: Manifest) -> dict[str, str]:
    return {name: entry.fingerprint for name, entry in manifest.configs.items()}
