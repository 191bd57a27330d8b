"""Our block of prose in a card: what it says of a manifest, and whether somebody has written in it."""

import re
from functools import cache

import jinja2

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import Entry, Manifest

_FOLDER = "path/to/this/folder"
_FOLDER_IN_FIRST_RELEASE = "<this repo or folder>"

# A block is told from an edited one by writing it again, so each wording that was released must stay in this list.
_TEMPLATES = ("block.jinja", "block-0.1.0.jinja")
_OPENING = "```python\nfrom datasets import load_dataset\n"
_PLACE = re.compile(r'load_dataset\("([^"\n]*)", "[^"\n]*"')


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthetic_zipf.exports.card"), undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template(name)


def introduction() -> str:
    """The title and first paragraph that a new card gets. From then on they are the owner's."""
    return template("introduction.jinja").render()


def read_card(content: bytes, where: str) -> Readme:
    """The card, with any title and introduction moved out of our block, where releases up to 0.2.0 put them."""
    readme = Readme(content, where)
    head, opening, rest = readme.block.rpartition(_OPENING)
    if head := head.strip():
        readme.block = opening + rest
        is_second_introduction = readme.text_above and _words(head) == _words(introduction())
        if not is_second_introduction:
            readme.text_above = f"{readme.text_above}\n\n{head}"
    return readme


def update_block(readme: Readme, before: Manifest, after: Manifest, place: str | None) -> None:
    """Makes the block describe `after`. Readers are told to load from `place`, or else from where it already says."""
    place = place or _place_in(readme.block)
    old, new = (_rendered(_TEMPLATES[0], manifest.configs, place) for manifest in (before, after))
    if not is_edited(readme, before) or not is_edited(readme, after):  # A stopped run may have written it already.
        readme.block = new
    elif new != old:
        raise ValueError(
            f"{readme.where} was edited between the two synthetic-zipf comments, and that block must be written again: "
            "move your text above or below them, and delete what is left between them."
        )


def is_edited(readme: Readme, manifest: Manifest) -> bool:
    """Whether the block has other words than any release wrote for `manifest`."""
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
    """Leaves out the spacing and the marks that a Markdown formatter changes, and the place to load from."""
    return re.findall(r"[^\W_]+", _PLACE.sub("", text))
