"""Reads word lists from YAML or JSON, with every entry kept as the text that was typed."""

import json
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import webencodings
import yaml

SUFFIXES = (".yaml", ".yml", ".json")
_MAX_BYTES = 10**7
_MAX_QUOTED_CHARACTERS = 60
_TOO_DEEP = "it is nested too deeply: give each domain only flat lists of words."


class _TextLoader(yaml.BaseLoader):
    """`BaseLoader` resolves no types, so an unquoted `no` or `1e3` stays a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _dict_of_unique_keys((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _dict_of_unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice: merge the two entries.")
        mapping[key] = value
    return mapping


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_dict_of_unique_keys, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line  # type: ignore[union-attr]
        entry = "".join(text.splitlines()[line : line + 1]).strip()[:_MAX_QUOTED_CHARACTERS]
        raise ValueError(
            f"line {line + 1} ({entry!r}) is not valid YAML: {error.problem}. "
            "Indent with spaces, and put a word with punctuation in quotes."
        ) from None
    except yaml.YAMLError as error:
        raise ValueError(f"{str(error).splitlines()[0]}. Save it as plain UTF-8 text.") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def built_in(name: str) -> Any:
    """The content of one of this package's YAML files."""
    return parse_yaml(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def read(path: Path) -> Any:
    """The file's content. Errors do not name the file; the caller does."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"its name must end in {', '.join(SUFFIXES)}.")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is larger than the limit of 10 MB.")
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 or UTF-16 (byte {error.start}): save it as UTF-8.") from None
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}.") from None
    return parse_json(text) if path.suffix.lower() == ".json" else parse_yaml(text)
