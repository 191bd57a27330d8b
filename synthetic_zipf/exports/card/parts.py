"""The parts of a card that its owner may change: the text, the default config, and each metadata key.

We generate initial values for some of them. A part counts as edited if it differs from what we would generate.
"""

from typing import Any

from synthetic_zipf.exports.card.block import introduction
from synthetic_zipf.exports.card.editing import CONFIG_LISTS, Readme
from synthetic_zipf.exports.manifest import Manifest

Parts = dict[str, Any]
"""Values by the part's name. An absent part is None. The names appear in messages, and `publish` stores them."""

TEXT_ABOVE = "the text above the generated block"
TEXT_BELOW = "the text below the generated block"
DEFAULT_CONFIG = "the default config"
_KEY = "the metadata key "

_SIZE_NAMES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")


def key_part(key: str) -> str:
    return _KEY + key


def parts_of(readme: Readme) -> Parts:
    keys = (key for key in readme.metadata if isinstance(key, str) and key not in CONFIG_LISTS)
    return {
        TEXT_ABOVE: readme.text_above or None,
        TEXT_BELOW: readme.text_below or None,
        DEFAULT_CONFIG: readme.default_config,
        **{key_part(key): readme.metadata[key] for key in keys},
    }


def set_part(readme: Readme, name: str, value: Any) -> None:
    if name == TEXT_ABOVE:
        readme.text_above = value or ""
    elif name == TEXT_BELOW:
        readme.text_below = value or ""
    elif name == DEFAULT_CONFIG:
        readme.default_config = value
    else:
        readme.set(name.removeprefix(_KEY), value)


def edits_of(readme: Readme, manifest: Manifest) -> Parts:
    """The parts that the owner has added, changed or deleted in the card of `manifest`."""
    found, generated = parts_of(readme), filled_in(manifest)
    edited = [name for name in found | generated if found.get(name) != generated.get(name)]
    # A key that the card had before our first export is the owner's choice, even where we would make the same one.
    chosen = [name for name in map(key_part, manifest.owner_keys) if name in found]
    return {name: found.get(name) for name in edited + chosen}


def deleted_keys_of(readme: Readme, manifest: Manifest) -> list[str]:
    """The metadata keys that we filled in, and that the card no longer has."""
    keys = (name.removeprefix(_KEY) for name in filled_in(manifest) if name.startswith(_KEY))
    return [key for key in keys if readme.exists and key not in readme.metadata]


def filled_in(manifest: Manifest) -> Parts:
    """The parts that we generate for `manifest`, as they are in a card that nobody has edited."""
    if not manifest.configs:
        return {}
    metadata = {
        "pretty_name": "Synthetic Zipf",
        "license": "apache-2.0",
        "tags": ["synthetic", "zipf", "entropy", "testing"],
        "task_categories": sorted({entry.task for entry in manifest.configs.values()}),
        "size_categories": [_size_category(sum(shard.rows for shard in manifest.files().values()))],
    }
    return {
        TEXT_ABOVE: introduction(),
        DEFAULT_CONFIG: next(iter(manifest.configs)),
        **{key_part(key): value for key, value in metadata.items()},
    }


def _size_category(rows: int) -> str:
    above = sum(rows >= 10 ** (3 + i) for i in range(len(_SIZE_NAMES)))
    if above == 0:
        return "n<1K"
    return "n>1T" if above == len(_SIZE_NAMES) else f"{_SIZE_NAMES[above - 1]}<n<{_SIZE_NAMES[above]}"
