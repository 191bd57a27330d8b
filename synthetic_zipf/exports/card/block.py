"""The generated block of prose in a card: renders it from a manifest, and detects edits to it."""

import re
from functools import cache

import jinja2

from synthetic_zipf.exports.card import cells
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import Entry, Manifest

_FOLDER = "path/to/this/folder"
_FOLDER_IN_FIRST_RELEASE = "<this repo or folder>"

# We detect an edit by rendering the block again and comparing. So every released template must stay in this list.
# The first is the current one.
_TEMPLATES = ("block.jinja", "block-0.2.0.jinja", "block-0.1.0.jinja")
_OPENING = re.compile(r"```python\nfrom datasets import load_dataset\n[^`]*```\s*\|\s*Config\b")
_PLACE = re.compile(r'load_dataset\("([^"\n]*)"')


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthetic_zipf.exports.card"), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(entropy=cells.entropy, floor=cells.floor, accuracy=cells.accuracy)
    return environment.get_template(name)


def introduction() -> str:
    """The title and first paragraph that a new card gets. From then on they are the owner's."""
    return template("introduction.jinja").render()


def without_introduction(text: str) -> str:
    """`text` without our introduction at its end. `read_card` moves an earlier release's introduction there."""
    return text.removesuffix(introduction()).rstrip()


def read_card(content: bytes, where: str) -> Readme:
    """Parses a card. Releases up to 0.2.0 put the title and introduction inside the block, so this moves them above."""
    readme = Readme(content, where)
    block = readme.block
    if (opening := _OPENING.search(block)) and opening.start():
        readme.text_above = f"{readme.text_above}\n\n{block[: opening.start()]}"
        readme.block = block[opening.start() :]
    return readme


def update_block(readme: Readme, before: Manifest, after: Manifest, place: str | None) -> None:
    """Makes the block describe `after`. Its example loads from `place`, or from the same path as before if None.

    An edited block is left as it is. If it would then be out of date, this raises `ValueError`.
    """
    if would_erase_an_edit(readme, before, after):
        raise edited_block_error(readme)
    if _is_untouched(readme, before, after):
        readme.block = _rendered(_TEMPLATES[0], after.configs, place or _place_in(readme.block))


def would_erase_an_edit(readme: Readme, before: Manifest, after: Manifest) -> bool:
    """Whether the block has to be written again, and has an edit that this would erase."""
    old, new = (_rendered(_TEMPLATES[0], manifest.configs, _FOLDER) for manifest in (before, after))
    return new != old and not _is_untouched(readme, before, after)


def edited_block_error(readme: Readme, other_remedy: str = "") -> ValueError:
    return ValueError(
        f"{readme.where} was edited between the two synthetic-zipf comments, and that block must be written again: "
        f"move your text above or below them, and delete what is left between them.{other_remedy}"
    )


def _is_untouched(readme: Readme, before: Manifest, after: Manifest) -> bool:
    """Whether the block is unedited. It may match either manifest, since a stopped run may have updated it already."""
    return not (is_edited(readme, before) and is_edited(readme, after))


def is_edited(readme: Readme, manifest: Manifest) -> bool:
    """Whether the block's words differ from what every release would write for `manifest`."""
    if not readme.block:
        return False
    # A formatter may have reordered the manifest's keys.
    entries = dict(sorted(manifest.configs.items(), key=lambda item: readme.block.find(f"`{item[0]}`")))
    return all(_words(readme.block) != _words(_rendered(name, entries, _FOLDER)) for name in _TEMPLATES)


def _rendered(name: str, entries: dict[str, Entry], place: str) -> str:
    return template(name).render(entries=entries, place=place) if entries else ""


def _place_in(block: str) -> str:
    found = _PLACE.search(block)
    return found[1] if found and found[1] != _FOLDER_IN_FIRST_RELEASE else _FOLDER


def _words(text: str) -> list[str]:
    """The words to compare. Ignores the path to load from, and the spacing and punctuation that formatters change."""
    return re.findall(r"[^\W_]+", _PLACE.sub("", text))
