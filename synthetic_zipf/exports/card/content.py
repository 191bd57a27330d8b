"""What the dataset card says: a section per config, drawn from its source, and metadata drawn from the manifest."""

import json
from functools import cache
from typing import Any

import jinja2

from synthetic_zipf.entropy.measure import measure
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.command import export_command
from synthetic_zipf.exports.manifest import Entry, Manifest
from synthetic_zipf.sources.base import Source

_SAMPLE_TOKENS = 1 << 18
_EXAMPLE_TOKENS = 12
_MAX_LISTED_SHARDS = 128
_SIZE_NAMES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthetic_zipf.exports.card"), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template(name)


def card_section(source: Source, name: str) -> str:
    """The prose for one config. Users' words appear only inside code blocks, where no markup acts."""
    sample_rows = min(source.num_samples, max(1, _SAMPLE_TOKENS // source.row_tokens))
    sample = source.rows("train", range(sample_rows))
    return _template("section.jinja").render(
        name=name,
        source=source,
        example={column: _example(values[0]) for column, values in sample.items()},
        params={key: json.dumps(value, ensure_ascii=False) for key, value in source.params().items()},
        sample_rows=sample_rows,
        measured=measure(sample),
        unit="tokens" if "input_ids" in sample else "words",
        command=export_command(source, "data", name),
    )


def _example(value: Any) -> str:
    if getattr(value, "size", 1) > _EXAMPLE_TOKENS:
        return json.dumps(value[:_EXAMPLE_TOKENS].tolist()).replace("]", ", ...]")
    return json.dumps(value.tolist() if hasattr(value, "tolist") else value, ensure_ascii=False)


def updated_card(readme: Readme, before: Manifest, after: Manifest) -> bytes:
    """`readme`, which described `before`, made to describe `after`."""
    # The owner may change or delete any of these keys, and from then on it is theirs.
    previous = _general_metadata(before) if before.configs and readme.exists else {}
    for key, value in _general_metadata(after).items():
        if readme.metadata.get(key) == previous.get(key):
            readme.set(key, value)

    if len(names := readme.config_names()) == 1 and names[0] not in (*after.configs, "default"):
        readme.make_default(names[0])  # The owner's only config is the default, and would not be beside ours.
    for name, entry in after.configs.items():
        config: dict[str, Any] = {"config_name": name, "data_files": _data_files(name, entry)}
        if readme.item("configs", name).get("default") or not readme.config_names():
            config["default"] = True
        readme.put_item("configs", config)
        readme.put_item("dataset_info", _dataset_info(name, entry))
    readme.set_block(_template("card.jinja").render(entries=after.configs))
    return readme.to_bytes()


def card_lists(readme: Readme, name: str, entry: Entry) -> bool:
    """Whether the card leads `datasets` to exactly the rows of `entry`."""
    return readme.item("configs", name).get("data_files") == _data_files(name, entry) and all(
        readme.item("dataset_info", name).get(key) == value for key, value in _dataset_info(name, entry).items()
    )


def _general_metadata(manifest: Manifest) -> dict[str, Any]:
    entries = manifest.configs.values()
    rows = sum(shard.rows for shard in manifest.files().values())
    above = sum(rows >= 10 ** (3 + i) for i in range(len(_SIZE_NAMES)))
    size = "n>1T" if above == len(_SIZE_NAMES) else "<".join([*_SIZE_NAMES[:above][-1:], "n", _SIZE_NAMES[above]])
    return {
        "pretty_name": "Synthetic Zipf",
        "license": "apache-2.0",
        "tags": ["synthetic", "zipf", "entropy", "testing"],
        "task_categories": sorted({entry.task for entry in entries}),
        "size_categories": [size],
    }


def _data_files(name: str, entry: Entry) -> list[dict[str, Any]]:
    """Files are listed by name while that is practical: a stream over a pattern would not notice a lost shard."""
    data_files = []
    for split, shards in entry.splits.items():
        few = len(shards) <= _MAX_LISTED_SHARDS
        files = [shard.file for shard in shards] if few else [f"{split}-?????-of-{len(shards):05d}.parquet"]
        data_files.append({"split": split, "path": [f"{entry.directory(name)}/{file}" for file in files]})
    return data_files


def _dataset_info(name: str, entry: Entry) -> dict[str, Any]:
    shards = entry.files(name).values()
    return {
        "config_name": name,
        "description": entry.description(),
        "features": entry.features,
        "splits": [
            {"name": split, "num_bytes": sum(s.arrow_bytes for s in parts), "num_examples": sum(s.rows for s in parts)}
            for split, parts in entry.splits.items()
        ],
        "download_size": sum(shard.bytes for shard in shards),
        "dataset_size": sum(shard.arrow_bytes for shard in shards),
    }
