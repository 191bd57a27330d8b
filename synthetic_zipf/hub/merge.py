"""The one rule by which a folder and its repo come together, for configs and for the owner's parts of the card alike.

What the folder changed or removed since it last published goes up. What was changed on the Hub stays. Where both
changed, the Hub's stays too, and the user is told.
"""

from dataclasses import dataclass

from synthetic_zipf.exports.card.parts import Parts
from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.hub.history import ChangedBy, Published, Versions, versions_of, who_changed

_HUB_STAYS = "The Hub's version stays: to replace it, pass --overwrite (in Python, overwrite=True)."


@dataclass(frozen=True)
class Merge:
    following: list[str]
    """The names for which the Hub is to have what the folder has, which may be nothing."""
    published: dict[str, str]
    """What to record once that is so."""
    notices: list[str]


def merge_configs(folder: Manifest, hub: Manifest, published: Published, overwrite: bool) -> Merge:
    here, there = ({name: entry.fingerprint for name, entry in side.configs.items()} for side in (folder, hub))
    # A fresh export, as in CI, has no history. Its configs take the place of those with the same names.
    replaced = {name: there[name] for name in here if name in there and name not in published.configs}
    base = published.configs | replaced

    following, notices = [], []
    for name, who in who_changed(here, there, base).items():
        if name not in here and name not in base:
            continue  # Another folder published it.
        if overwrite or who in (ChangedBy.NOBODY, ChangedBy.FOLDER):
            following.append(name)
            if name not in here:
                notices.append(f"Removed {name} from the Hub, since this folder no longer has it.")
            elif name in replaced and who is ChangedBy.FOLDER:
                notices.append(f"Replaced the Hub's {name}, which had other parameters and did not come from here.")
        else:
            change = "changed on the Hub" if name in there else "removed on the Hub"
            if who is ChangedBy.BOTH:
                change += ", and changed in this folder" if name in here else ", and removed from this folder"
            notices.append(f"The config {name} was {change}. {_HUB_STAYS}")
    return Merge(following, _recorded(here, there, base, following), notices)


def merge_edits(folder: Parts, hub: Parts, published: Published, overwrite: bool) -> Merge:
    here, there, base = versions_of(folder), versions_of(hub), published.edit_versions(hub)
    following, notices = [], []
    for name, who in who_changed(here, there, base).items():
        if who in (ChangedBy.NOBODY, ChangedBy.FOLDER) or (who is ChangedBy.BOTH and overwrite):
            following.append(name)
        elif who is ChangedBy.BOTH:
            notices.append(f"In the card, {name} was changed both in this folder and on the Hub. {_HUB_STAYS}")
    return Merge(following, _recorded(here, there, base, following), notices)


def _recorded(here: Versions, there: Versions, base: Versions, following: list[str]) -> dict[str, str]:
    """What did not go up keeps its old record, so the next publish finds the same difference."""
    sides = {name: here if name in following else base for name in {**here, **there}}
    return {name: side[name] for name, side in sides.items() if name in side}
