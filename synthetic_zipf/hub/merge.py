"""The one rule by which a folder and its repo come together, for configs and for the owner's parts of the card alike.

What the folder changed or removed since it last published goes up. What was changed on the Hub stays. Where both
changed, the Hub's stays too, and the user is told.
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
"""A digest for each of some configs or parts, by name."""

_HUB_STAYS = "The Hub's version stays: to replace it, pass --overwrite (in Python, overwrite=True)."


class Card(NamedTuple):
    """One side's card, and the manifest that it describes."""

    readme: Readme
    manifest: Manifest


class _Changed(Enum):
    NEITHER_OR_ALIKE = auto()
    FOLDER = auto()
    HUB = auto()
    BOTH = auto()


@dataclass
class Merge:
    folder_wins: list[str] = field(default_factory=list)
    """The names for which the Hub gets what the folder has. If the folder has none, that is a removal."""
    record: dict[str, str] = field(default_factory=dict)
    """What counts as published afterwards. Where the Hub's version stays, so does the old record."""
    notices: list[str] = field(default_factory=list)

    def remember(self, name: str, versions: Versions) -> None:
        if name in versions:
            self.record[name] = versions[name]


def _who_changed(name: str, here: Versions, there: Versions, base: Versions) -> _Changed:
    if here.get(name) == there.get(name):
        return _Changed.NEITHER_OR_ALIKE
    if there.get(name) == base.get(name):
        return _Changed.FOLDER
    return _Changed.HUB if here.get(name) == base.get(name) else _Changed.BOTH


def merge_configs(folder: Manifest, hub: Manifest, remaining: Manifest, published: Published, overwrite: bool) -> Merge:
    """`hub` is the repo's manifest, and `remaining` that without the configs which somebody has taken away."""
    here, listed, there = (_fingerprints(side) for side in (folder, hub, remaining))
    # With no record of a config, as in a fresh export in CI, the Hub's counts as what this folder last published.
    # So does one that was removed there, if it had these very rows.
    unrecorded = [name for name in here if name not in published.configs]
    assumed = {name: listed[name] for name in unrecorded if name in there or listed.get(name) == here[name]}
    base = published.configs | assumed

    merge = Merge()
    for name in here | there:
        if name not in here and name not in base:
            continue  # Another folder published it.
        changed = _who_changed(name, here, there, base)
        if changed in (_Changed.HUB, _Changed.BOTH) and not overwrite:
            change = "changed on the Hub" if name in there else "removed on the Hub"
            if changed is _Changed.BOTH:
                change += ", and changed in this folder" if name in here else ", and removed from this folder"
            merge.notices.append(f"The config {name} was {change}. {_HUB_STAYS}")
            merge.remember(name, base)
            continue
        merge.folder_wins.append(name)
        merge.remember(name, here)
        if name not in here:
            merge.notices.append(f"Removed {name} from the Hub, since this folder no longer has it.")
        elif name in unrecorded and name in there and changed is _Changed.FOLDER:
            merge.notices.append(f"Replaced the Hub's {name}, which this folder has no record of publishing.")
    return merge


def merge_parts(folder: Card, hub: Card, published: Published, overwrite: bool) -> Merge:
    """Only the owners' edits are compared."""
    hub_edits = edits_of(hub.readme, hub.manifest)
    here, there = versions_of(edits_of(folder.readme, folder.manifest)), versions_of(hub_edits)
    base = published.part_versions(hub_edits)
    # Which config comes first differs between the sides, so the default is compared even where it is no edit.
    here[DEFAULT_CONFIG] = version_of(folder.readme.default_config)
    possible_defaults = [version_of(name) for name in (None, *folder.manifest.configs)]
    if base.get(DEFAULT_CONFIG) not in possible_defaults:  # None was recorded, or that config has been removed.
        base[DEFAULT_CONFIG] = version_of(filled_in(folder.manifest)[DEFAULT_CONFIG])
    for name, found in versions_of(parts_of(hub.readme)).items():
        if found in (here.get(name), base.get(name)):  # What we filled in there may equal an edit of the folder's.
            there[name] = found
    there.setdefault(DEFAULT_CONFIG, base[DEFAULT_CONFIG])

    merge = Merge()
    lacks_history = not published.is_recorded and bool(hub.manifest.configs)
    for name in here | there:
        changed = _who_changed(name, here, there, base)
        wins = changed is _Changed.FOLDER or (changed is _Changed.BOTH and overwrite)
        merge.remember(name, here if wins or changed is _Changed.NEITHER_OR_ALIKE else base)
        if wins:
            merge.folder_wins.append(name)
            if lacks_history:  # It may undo an edit that left no trace, such as deleting a key which the folder has.
                merge.notices.append(f"In the card, {name} is now this folder's, which has no record of this repo.")
        elif changed is _Changed.BOTH:
            how = "was changed both in this folder and on the Hub" if name in base else "differs from the Hub's"
            merge.notices.append(f"In the card, {name} {how}. {_HUB_STAYS}")
    return merge


def _fingerprints(manifest: Manifest) -> dict[str, str]:
    return {name: entry.fingerprint for name, entry in manifest.configs.items()}
