"""Edits a README.md that we share with its owner: our block of prose, and single items of its metadata."""

import io
import re
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import SingleQuotedScalarString

_START = "<!-- synthetic-zipf:start (generated; write your own text outside this block) -->"
_END = "<!-- synthetic-zipf:end -->"
_BLOCK = re.compile(r"^<!-- synthetic-zipf:start.*?^<!-- synthetic-zipf:end -->", re.DOTALL | re.MULTILINE)
_MARKER = re.compile(r"^<!-- synthetic-zipf:(start|end)", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
_LISTS = ("configs", "dataset_info")


class Readme:
    """A card's metadata and prose. Comments, quoting and line ends in what we do not own are kept."""

    def __init__(self, content: bytes, where: str) -> None:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{where} is not UTF-8: save it as UTF-8.") from None
        self.where = where
        self.exists = bool(content)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        front = _FRONT_MATTER.match(text)
        self._header = text[: front.end()] if front else ""
        self.body = text[len(self._header) :]
        if _MARKER.findall(self.body) not in ([], ["start", "end"]):
            raise ValueError(f"{where} has unpaired synthetic-zipf markers: restore both, or delete the whole block.")

        self._yaml = front[1].replace("\r\n", "\n") if front else ""
        self._editable: Any = None
        try:
            self.metadata: dict[str, Any] = yaml.safe_load(self._yaml) or {}
            """The metadata as `datasets` reads it. Change it through the methods below."""
        except yaml.YAMLError as error:
            raise self._invalid(error) from None
        if not isinstance(self.metadata, dict) or not all(isinstance(e, dict) for k in _LISTS for e in self._items(k)):
            raise ValueError(f"The metadata of {where} is not a dataset card's: see the lines between its --- marks.")

    @property
    def has_own_prose(self) -> bool:
        return bool(_BLOCK.sub("", self.body).strip())

    def config_names(self) -> list[str]:
        return [_name(item) for item in self._items("configs")]

    def item(self, key: str, name: str) -> dict[str, Any]:
        """The item for the config `name` in the list `key`, or an empty one."""
        return next((item for item in self._items(key) if _name(item) == name), {})

    def make_default(self, name: str) -> None:
        """Adds `default: true` to a config's item, whose text otherwise stays as it is."""
        for items in self._lists("configs"):
            items[self.config_names().index(name)]["default"] = True

    def put_item(self, key: str, item: dict[str, Any]) -> None:
        """Replaces the item of the same config in the list `key`, or appends it."""
        if self.item(key, _name(item)) != item:
            items, editable = self._lists(key)
            place = next((i for i, other in enumerate(items) if _name(other) == _name(item)), len(items))
            items[place : place + 1] = [item]
            if place < len(editable):
                editable[place] = _editable(item)
            else:
                editable.append(_editable(item))

    def keep_only(self, names: list[str]) -> None:
        """Drops the metadata items of every other config."""
        for key in _LISTS:
            for place, item in reversed(list(enumerate(self._items(key)))):
                if _name(item) not in names:
                    for items in self._lists(key):
                        del items[place]

    def set(self, key: str, value: Any) -> None:
        if self.metadata.get(key) != value:
            self._edit()[key] = _editable(value)
            self.metadata[key] = value

    def set_block(self, text: str) -> None:
        block = f"{_START}\n\n{text.strip()}\n\n{_END}".replace("\n", self._newline)
        self.body, replaced = _BLOCK.subn(lambda _: block, self.body)
        if not replaced:
            gap = 2 if self.body and not self.body.endswith("\n") else 1
            self.body += self._newline * gap + block + self._newline

    def to_bytes(self) -> bytes:
        if self._editable is None:
            return (self._header + self.body).encode()
        dumped = io.StringIO()
        _round_trip().dump(self._editable, dumped)
        comments = "" if yaml.safe_load(self._yaml) else "".join(re.findall(r"(?m)^#.*\n", self._yaml))
        return (f"---\n{comments}{dumped.getvalue()}---\n".replace("\n", self._newline) + self.body).encode()

    def _items(self, key: str) -> list[Any]:
        items = self.metadata.get(key) or []
        return items if isinstance(items, list) else [items]

    def _lists(self, key: str) -> tuple[list[Any], Any]:
        """The list `key` as it is read and as it is written. A card with one config may hold a bare item there."""
        editable = self._edit()
        if not isinstance(editable.get(key), list):
            editable[key] = [editable[key]] if editable.get(key) else []
        self.metadata[key] = self._items(key)
        return self.metadata[key], editable[key]

    def _edit(self) -> Any:
        if self._editable is None:
            try:
                self._editable = _round_trip().load(self._yaml) or {}
            except YAMLError as error:
                raise self._invalid(error) from None
        return self._editable

    def _invalid(self, error: Exception) -> ValueError:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 2}" if mark else ""
        return ValueError(f"The metadata of {self.where} is not valid YAML{line}: {getattr(error, 'problem', error)}.")


def _name(item: dict[str, Any]) -> str:
    return str(item.get("config_name", "default"))


def _round_trip() -> YAML:
    parser = YAML()
    parser.preserve_quotes = True
    parser.allow_duplicate_keys = True  # As the readers of cards do.
    parser.width = 2**30
    return parser


def _editable(value: Any) -> Any:
    """`value` with the quotes that PyYAML needs: it reads cards, and would take a bare `no` for False."""
    if isinstance(value, dict):
        return {_editable(key): _editable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_editable(item) for item in value]
    if isinstance(value, str) and yaml.safe_dump(value).startswith("'"):
        return SingleQuotedScalarString(value)
    return value
