"""What the dataset card says of a manifest: its metadata, and our block of prose."""

import json
from contextlib import suppress
from functools import cache
from typing import Any

import jinja2

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import Entry, Manifest

_MAX_BYTES = 999_000  # Under 1 MB, with room for sizes that are known only once the shards are written.
_CONFIG_KEYS = {"config_name", "data_files", "default"}
_SIZE_NAMES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthetic_zipf.exports.card"), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template(name)


def updated_card(readme: Readme, before: Manifest, after: Manifest, place: str = "path/to/this/folder") -> bytes:
    """`readme`, which described `before`, made to describe `after`. Readers are told to load it from `place`."""
    gone = before.configs.keys() - after.configs.keys()
    needs_default = not readme.config_names() or any(readme.item("configs", name).get("default") for name in gone)
    readme.drop_items(gone)

    # The owner may change or delete any of these keys, and from then on it is theirs.
    previous, current = _general_metadata(before) if readme.exists else {}, _general_metadata(after)
    if after.configs or not readme.config_names():  # Any config that is left keeps its licence.
        for key in previous | current:
            if readme.metadata.get(key) == previous.get(key) and key not in before.owner_keys:
                readme.set(key, current.get(key))

    for number, (name, entry) in enumerate(after.configs.items()):
        config: dict[str, Any] = {"config_name": name, "data_files": _data_files(name, entry)}
        if readme.item("configs", name).get("default") or (needs_default and number == 0):
            config["default"] = True
        readme.put_item("configs", config)
        readme.put_item("dataset_info", _dataset_info(name, entry))
    readme.set_block(template("card.jinja").render(entries=after.configs, place=place) if after.configs else "")
    return readme.to_bytes()


def check_card_size(card: bytes, where: str) -> None:
    if len(card) > _MAX_BYTES:
        raise ValueError(
            f"{where} would take {len(card) / 1e6:.1f} MB, and a card must stay under 1 MB: "
            "shorten the lists among the parameters, or give this config a folder and a repo of its own."
        )


def card_lists(readme: Readme, name: str, entry: Entry) -> bool:
    """Whether the card leads `datasets` to exactly the rows of `entry`."""
    accepted = (_data_files(name, entry), _data_files(name, entry, most_named=128))  # The second is of format 1.
    info = dict(readme.item("dataset_info", name))
    with suppress(ValueError):  # A formatter may have reordered the manifest's keys.
        if json.loads(str(info.get("description"))) == json.loads(entry.description()):
            info["description"] = entry.description()
    is_described = all(info.get(key) == value for key, value in _dataset_info(name, entry).items())
    config = readme.item("configs", name)  # Any further key, such as `filters`, goes to the reader.
    return is_described and config.get("data_files") in accepted and config.keys() <= _CONFIG_KEYS


def _general_metadata(manifest: Manifest) -> dict[str, Any]:
    if not manifest.configs:
        return {}
    rows = sum(shard.rows for shard in manifest.files().values())
    above = sum(rows >= 10 ** (3 + i) for i in range(len(_SIZE_NAMES)))
    size = "n>1T" if above == len(_SIZE_NAMES) else "<".join([*_SIZE_NAMES[:above][-1:], "n", _SIZE_NAMES[above]])
    return {
        "pretty_name": "Synthetic Zipf",
        "license": "apache-2.0",
        "tags": ["synthetic", "zipf", "entropy", "testing"],
        "task_categories": sorted({entry.task for entry in manifest.configs.values()}),
        "size_categories": [size],
    }


def _data_files(name: str, entry: Entry, most_named: int | None = None) -> list[dict[str, Any]]:
    """Every shard by name: a stream over a pattern would not notice a lost one."""
    data_files = []
    for split, shards in entry.splits.items():
        named = most_named is None or len(shards) <= most_named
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
