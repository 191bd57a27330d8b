"""Formats a source's values and metrics for people to read, in the card and in `show`."""

import json
from collections.abc import Mapping
from typing import Any

_MAX_ITEMS = 12
_MAX_CHARACTERS = 300

_STANDARD_ERROR = "loss_floor_stderr_nats"
_DERIVED_FROM_FLOOR = ("entropy_rate_bits", "loss_floor_nats", "perplexity_floor", _STANDARD_ERROR)


def preview(value: Any) -> str:
    """`value` as one line of JSON, with `...` in place of the rest of a long list or text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return "{" + ", ".join(f"{preview(key)}: {preview(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        rest = ", ..." if len(value) > _MAX_ITEMS else ""
        return f"[{', '.join(map(preview, value[:_MAX_ITEMS]))}{rest}]"
    if isinstance(value, str) and len(value) > _MAX_CHARACTERS:
        return preview(value[:_MAX_CHARACTERS]) + "..."
    return json.dumps(value, ensure_ascii=False)


def figures(metrics: Mapping[str, float]) -> dict[str, dict[str, str]]:
    """The metrics under the headings "Exact" and, where the floor has a standard error, "Estimated"."""
    groups: dict[str, dict[str, str]] = {}
    for name, value in metrics.items():
        is_estimated = _STANDARD_ERROR in metrics and name in _DERIVED_FROM_FLOOR
        groups.setdefault("Estimated" if is_estimated else "Exact", {})[name] = f"{value:.5f}"
    return groups
