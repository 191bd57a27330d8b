"""Brings a dataset card up to date with a manifest, and checks that it lists the manifest's rows."""

import json
from contextlib import suppress
from typing import Any

from synthetic_zipf.exports.card.block import update_block, without_introduction
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.card.parts import DEFAULT_CONFIG, filled_in, key_part, parts_of, set_part
from synthetic_zipf.exports.manifest import Entry, Manifest

_MAX_BYTES = 999_000  # Under 1 MB, with room for sizes that are known only once the shards are written.
_MAX_LISTED_IN_FORMAT_1 = 128  # A card of format 1 used a glob pattern for a split with more shards than this.


def updated_card(readme: Readme, before: Manifest, after: Manifest, place: str | None = None) -> bytes:
    """Edits `readme` in place from describing `before` to describing `after`, and returns its new content.

    `place` is the path or repo that the card's example loads from. None keeps the present one.
    """
    gone = before.configs.keys() - after.configs.keys()
    default = readme.default_config
    needs_default = _needs_default(readme, gone)
    readme.drop_items(gone)
    if after.configs or not readme.config_names():  # Keep the licence if only the owner's configs remain.
        _update_generated_parts(readme, before, after)

    if not after.configs:
        readme.text_above = without_introduction(readme.text_above)

    for name, entry in after.configs.items():
        flag = {"default": True} if name == default else {}
        readme.put_item("configs", _config(name, entry) | flag)
        readme.put_item("dataset_info", _dataset_info(name, entry))
    if needs_default and after.configs:
        readme.default_config = next(iter(after.configs))
    update_block(readme, before, after, place)
    return readme.to_bytes()


def _needs_default(readme: Readme, gone: set[str]) -> bool:
    """Whether to choose a default config: the card is new, or loses its default. An owner may choose to have none."""
    if readme.default_config is not None:
        return readme.default_config in gone
    listed = readme.config_names()
    was_one_deleted_by_hand = any(name not in listed for name in gone)
    return not listed or was_one_deleted_by_hand


def _update_generated_parts(readme: Readme, before: Manifest, after: Manifest) -> None:
    """Updates each part that still has the value we generated. A part that the owner changed is left alone."""
    previous, current = filled_in(before) if readme.exists else {}, filled_in(after)
    found, skipped = parts_of(readme), {DEFAULT_CONFIG, *map(key_part, before.owner_keys)}
    for name in previous | current:
        if name not in skipped and found.get(name) == previous.get(name):
            set_part(readme, name, current.get(name))


def check_card_size(card: bytes, where: str) -> None:
    if len(card) > _MAX_BYTES:
        raise ValueError(
            f"{where} would take {len(card) / 1e6:.1f} MB, and a card must stay under 1 MB: "
            "shorten the lists among the parameters, or give this config a folder and a repo of its own."
        )


def card_lists(readme: Readme, name: str, entry: Entry) -> bool:
    """Whether the card's metadata makes `datasets` load exactly the rows of `entry`."""
    config, info = _differing_keys(readme, name, entry)
    # An extra key under `configs`, such as `filters`, is passed to the Parquet reader and can change the rows. An extra
    # key under `dataset_info` cannot.
    return not config and not info & _dataset_info(name, entry).keys()


def edited_entries(readme: Readme, manifest: Manifest) -> list[str]:
    """A warning for each of our configs whose metadata has keys that somebody added or changed."""
    notices = []
    for name, entry in manifest.configs.items():
        config, info = _differing_keys(readme, name, entry)
        keys = (config & readme.item("configs", name).keys()) | (info & readme.item("dataset_info", name).keys())
        if keys:
            notices.append(
                f"The metadata of {name} is generated, so this does not keep your edit to "
                f"{', '.join(sorted(map(str, keys)))} in {readme.where}."
            )
    return notices


def _differing_keys(readme: Readme, name: str, entry: Entry) -> tuple[set[str], set[str]]:
    """The keys that differ from what we write, in the config's item under `configs` and under `dataset_info`."""
    config, info = dict(readme.item("configs", name)), dict(readme.item("dataset_info", name))
    config.pop("default", None)
    if config.get("data_files") == _data_files(name, entry, _MAX_LISTED_IN_FORMAT_1):
        config["data_files"] = _data_files(name, entry)
    with suppress(ValueError):  # A formatter may have reordered the manifest's keys.
        if json.loads(str(info.get("description"))) == json.loads(entry.description()):
            info["description"] = entry.description()

    def differing(found: dict[str, Any], ours: dict[str, Any]) -> set[str]:
        return {key for key in found | ours if key not in ours or found.get(key) != ours[key]}

    return differing(config, _config(name, entry)), differing(info, _dataset_info(name, entry))


def _config(name: str, entry: Entry) -> dict[str, Any]:
    return {"config_name": name, "data_files": _data_files(name, entry)}


def _data_files(name: str, entry: Entry, max_listed: int | None = None) -> list[dict[str, Any]]:
    """Lists every shard by name. With a glob pattern, a stream would not notice a missing shard."""
    data_files = []
    for split, shards in entry.splits.items():
        named = max_listed is None or len(shards) <= max_listed
        files = [shard.file for shard in shards] if named else [f"{split}-?????-of-{len(shards):05d}.parquet"]
        data_files.append({"split": split, "path": [f"{entry.directory(name)}/{file}" for file in files]})
    return data_files


def _dataset_info(name: str, entry: Entry) -> dict[str, Any]:
    shards = entry.shards().values()
    return {
        "config_name": name,
        "description": entry.description(),
        **({"features": entry.features} if entry.features else {}),
        "splits": [
            {"name": split, "num_bytes": sum(s.arrow_bytes for s in parts), "num_examples": sum(s.rows for s in parts)}
            for split, parts in entry.splits.items()
        ],
        "download_size": sum(shard.bytes for shard in shards),
        "dataset_size": sum(shard.arrow_bytes for shard in shards),
    }
