"""Edits a README.md that its owner may also edit. Changes our generated block and single metadata items."""

import io
import re
from collections import Counter
from collections.abc import Container
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import SingleQuotedScalarString

CONFIG_LISTS = ("configs", "dataset_info")

_START = "<!-- synthetic-zipf:start (generated; write your own text outside this block) -->"
_END = "<!-- synthetic-zipf:end -->"
_BLOCK = re.compile(r"^<!-- synthetic-zipf:start[^\n]*(.*?)^<!-- synthetic-zipf:end -->", re.DOTALL | re.MULTILINE)
_MARKER = re.compile(r"^<!-- synthetic-zipf:(start|end)", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER: Any = yaml.resolver.Resolver()


class Readme:
    """A card's metadata and prose. Comments, quoting and line endings are kept in the parts that we do not change."""

    def __init__(self, content: bytes, where: str) -> None:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{where} is not UTF-8: save it as UTF-8.") from None
        self.where = where
        self.exists = bool(content)
        self._newline = next((newline for newline in ("\r\n", "\n", "\r") if newline in text), "\n")
        text = re.sub(r"\r\n?", "\n", text)
        front = _FRONT_MATTER.match(text)
        self._header = text[: front.end()] if front else ""
        body = text[len(self._header) :]
        block = _BLOCK.search(body)
        if _MARKER.findall(body) != (["start", "end"] if block else []):
            raise ValueError(f"{where} has unpaired synthetic-zipf markers: restore both, or delete the whole block.")
        # These three are kept as they were typed, white space and markers included.
        self._above, self._block, self._below = body.partition(block[0]) if block else (body, "", "")

        self._yaml = front[1] if front else ""
        self._editable: Any = None
        self._is_edited = False
        try:
            self.metadata: dict[str, Any] = yaml.load(self._yaml, _LOADER) or {}
            """The metadata as `datasets` reads it. Change it through the methods below."""
        except yaml.YAMLError as error:
            raise self._invalid(error) from None
        if not isinstance(self.metadata, dict) or not all(
            isinstance(e, dict) for k in CONFIG_LISTS for e in self._items(k)
        ):
            raise ValueError(f"The metadata of {where} is not a dataset card's: see the lines between its --- marks.")
        for key in CONFIG_LISTS:
            if twice := [name for name, count in Counter(map(_name, self._items(key))).items() if count > 1]:
                raise ValueError(f"{where} has the config {twice[0]!r} twice under {key}: delete one.")

    @property
    def text_above(self) -> str:
        """The prose before our block, or all of it if there is no block."""
        return _trimmed(self._above)

    @text_above.setter
    def text_above(self, text: str) -> None:
        if _trimmed(text) != self.text_above:
            self._above = f"\n{_trimmed(text)}\n" if text.strip() else ""

    @property
    def text_below(self) -> str:
        return _trimmed(self._below)

    @text_below.setter
    def text_below(self, text: str) -> None:
        if _trimmed(text) != self.text_below:
            self._below = f"\n\n{_trimmed(text)}\n" if text.strip() else ""

    @property
    def block(self) -> str:
        """The text between our markers. Setting it to "" also deletes the markers, unless there is text below them."""
        found = _BLOCK.match(self._block)
        return found[1].strip() if found else ""

    @block.setter
    def block(self, text: str) -> None:
        if text:
            self._block = f"{_START}\n\n{text.strip()}\n\n{_END}"
        else:
            self._block = f"{_START}\n{_END}" if self.text_below else ""

    @property
    def default_config(self) -> str | None:
        """The config that `datasets` loads when none is named. Setting one that is not listed changes nothing."""
        return next((_name(item) for item in self._items("configs") if item.get("default")), None)

    @default_config.setter
    def default_config(self, name: str | None) -> None:
        if name != self.default_config and name in (None, *self.config_names()):
            for item in list(self._items("configs")):
                others = {key: value for key, value in item.items() if key != "default"}
                self.put_item("configs", others | {"default": True} if _name(item) == name else others)

    def config_names(self) -> list[str]:
        """The configs that `datasets` loads."""
        return [_name(item) for item in self._items("configs")]

    def described_names(self) -> list[str]:
        """Every config under `configs` or `dataset_info`."""
        return [_name(item) for key in CONFIG_LISTS for item in self._items(key)]

    def item(self, key: str, name: str) -> dict[str, Any]:
        """The item for the config `name` in the list `key`, or an empty one."""
        return next((item for item in self._items(key) if _name(item) == name), {})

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

    def drop_items(self, names: Container[str]) -> None:
        for key in CONFIG_LISTS:
            for place, item in reversed(list(enumerate(self._items(key)))):
                if _name(item) in names:
                    for items in self._lists(key):
                        del items[place]
            if not self._items(key):
                self.set(key, None)

    def set(self, key: str, value: Any) -> None:
        """Gives `key` that value. None deletes it."""
        if self.metadata.get(key) == value:
            return
        if value is None:
            del self._edit()[key], self.metadata[key]
        else:
            self._edit()[key], self.metadata[key] = _editable(value), value

    def to_bytes(self) -> bytes:
        """The edited card, or b"" if it is blank. Refuses duplicate YAML keys, since parsers disagree on them."""
        editable, header = self._parsed(), self._header
        if self._is_edited:
            dumped = io.StringIO()
            if editable:
                _round_trip().dump(editable, dumped)
            # ruamel.yaml attaches comments to keys. If the old or the new metadata has no key, copy them ourselves.
            keeps_comments = editable and yaml.load(self._yaml, _LOADER)
            text = ("" if keeps_comments else "".join(re.findall(r"(?m)^#.*\n", self._yaml))) + dumped.getvalue()
            header = f"---\n{text}---\n" if text else ""
        body = self._body()
        return (header + body).replace("\n", self._newline).encode() if header or body.strip() else b""

    def _body(self) -> str:
        if not self._block:
            return self._above + self._below
        above = self._above if self._above.endswith("\n\n") else self._above.removesuffix("\n") + "\n\n"
        return (above if self.text_above else "\n") + self._block + (self._below or "\n")

    def _items(self, key: str) -> list[Any]:
        items = self.metadata.get(key) or []
        return items if isinstance(items, list) else [items]

    def _lists(self, key: str) -> tuple[list[Any], Any]:
        """The list `key` in both copies of the metadata: PyYAML's for reading, and ruamel.yaml's for writing.

        A card with one config may hold a single item in place of the list. That item is wrapped in a list.
        """
        editable = self._edit()
        if not isinstance(editable.get(key), list):
            editable[key] = [editable[key]] if editable.get(key) else []
        self.metadata[key] = self._items(key)
        return self.metadata[key], editable[key]

    def _edit(self) -> Any:
        self._is_edited = True
        return self._parsed()

    def _parsed(self) -> Any:
        if self._editable is None:
            try:
                self._editable = _round_trip().load(self._yaml) or {}
            except YAMLError as error:
                raise self._invalid(error) from None
        return self._editable

    def _invalid(self, error: Exception) -> ValueError:
        mark = getattr(error, "problem_mark", None)
        # The parser counts from 0, and does not see the opening --- line.
        line = f" at line {mark.line + 2}" if mark else ""
        problem = " ".join(str(getattr(error, "problem", error)).partition(" with value")[0].split())
        return ValueError(f"The metadata of {self.where} is not valid YAML{line}: {problem}.")


def _trimmed(text: str) -> str:
    """Without blank lines at either end. The first line keeps its indentation, which means something in Markdown."""
    return re.sub(r"\A\s*\n", "", text.rstrip())


def _name(item: dict[str, Any]) -> str:
    return str(item.get("config_name", "default"))


def _round_trip() -> YAML:
    parser = YAML()
    parser.preserve_quotes = True
    parser.width = 2**30
    return parser


def _editable(value: Any) -> Any:
    """Quotes the strings that PyYAML would misread. `datasets` uses PyYAML, which reads a bare `no` as False."""
    if isinstance(value, dict):
        return {_editable(key): _editable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_editable(item) for item in value]
    if isinstance(value, str) and not _RESOLVER.resolve(yaml.ScalarNode, value, (True, False)).endswith(":str"):
        return SingleQuotedScalarString(value)
    return value
