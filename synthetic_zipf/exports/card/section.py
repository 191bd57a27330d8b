"""Renders the section of the dataset card that describes one source."""

from typing import Any

from synthetic_zipf.exports.card.block import template
from synthetic_zipf.exports.command import export_command, fits_a_shell
from synthetic_zipf.exports.preview import preview
from synthetic_zipf.loading.tables import features
from synthetic_zipf.sources.base import Source

_MAX_NAMED_CLASSES = 1024


def card_section(source: Source, name: str) -> str:
    """The prose for one config. Users' words appear only inside code blocks, where Markdown is not interpreted."""
    changed = source.changed()
    return template("section.jinja").render(
        name=name,
        source=source,
        markers=preview(source.marker_ids) if hasattr(source, "marker_ids") else None,
        example={column: preview(values[0]) for column, values in source.rows("train", [0]).items()},
        changed={key: preview(value) for key, value in source.params().items() if key in changed},
        command=export_command(source, "data", name) if fits_a_shell(source) else None,
    )


def card_features(source: Source) -> list[dict[str, Any]]:
    """The columns in the card's YAML form. Empty if there are too many class names: readers then use the shards'."""
    is_short = all(len(column.class_names) <= _MAX_NAMED_CLASSES for column in source.columns().values())
    return list(features(source)._to_yaml_list()) if is_short else []
