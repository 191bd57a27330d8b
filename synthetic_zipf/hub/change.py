"""Works out the one commit that brings a folder's changes into its repo."""

from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from synthetic_zipf.exports.card.block import is_edited
from synthetic_zipf.exports.card.content import check_card_size, edited_entries, updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.card.parts import edits_of, filled_in, set_part
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Manifest
from synthetic_zipf.exports.ownership import check_place
from synthetic_zipf.hub.history import Published
from synthetic_zipf.hub.merge import Merge, merge_configs, merge_edits
from synthetic_zipf.hub.remote import Snapshot

Operation = CommitOperationAdd | CommitOperationDelete


@dataclass(frozen=True)
class Request:
    """What `publish` was asked to do."""

    folder: ExportFolder
    manifest: Manifest
    published: Published
    overwrite: bool


@dataclass(frozen=True)
class Change:
    """What to commit, which may be nothing."""

    operations: list[Operation]
    summary: str
    card: bytes
    published: Published
    """What the folder has published, once this is committed."""
    notices: list[str]


def plan_change(request: Request, repo: Snapshot) -> Change:
    if MANIFEST not in repo.files:  # The repo may be a new one under an old name, whatever the folder remembers.
        request = replace(request, published=Published())
    local, remaining, readme = request.manifest, repo.remaining(), repo.readme()

    configs = merge_configs(local, remaining, request.published, request.overwrite)
    wanted = {name: local.configs[name] for name in configs.following if name in local.configs}
    removed = [name for name in configs.following if name not in wanted]
    for name in wanted:
        check_place(name, readme, repo.manifest, repo.files, repo.repo_id)
    changed = {
        name: entry
        for name, entry in wanted.items()
        if name not in remaining.configs or not repo.serves(name, entry, request.folder.path)
    }
    after = remaining.without(*removed).with_entries(changed)
    card, edits = _merged_card(request, repo, after)

    operations = _uploads(Manifest(configs=changed), request.folder.path, repo)
    # A config that was only taken out of the Hub's card keeps its files, which are then the owner's.
    kept = repo.manifest.without(*configs.following).files() | after.files()
    operations += [
        CommitOperationDelete(path) for path in repo.manifest.files() if path in repo.files and path not in kept
    ]
    if after.configs != repo.manifest.configs:
        # While the folder has configs, even an empty manifest stays, to show that this is still the same repo.
        operations.append(_put(MANIFEST, after.to_bytes() if after.configs or local.configs else b""))
    if card != repo.card:
        operations.append(_put(CARD, card))

    notices = configs.notices + edits.notices
    notices += edited_entries(readme, repo.manifest) + _not_published(request.folder.readme(), local)
    published = Published(configs=configs.published, edits=edits.published)
    return Change(operations, _summary(list(changed), removed), card, published, notices)


def _merged_card(request: Request, repo: Snapshot, after: Manifest) -> tuple[bytes, Merge]:
    """The repo's card as it describes `after`, with those of the folder's edits that go up."""
    readme, before = repo.readme(), repo.manifest
    if not readme.exists:  # The folder's own card goes up, with its comments.
        readme, before = request.folder.readme(), request.manifest
        readme.drop_items(set(readme.described_names()) - before.configs.keys())  # Their files are not uploaded.
    if request.overwrite or not repo.card:
        readme.block = ""

    ours = edits_of(request.folder.readme(), request.manifest)
    edits = merge_edits(ours, edits_of(readme, before), request.published, request.overwrite)
    updated_card(readme, before, after, place=repo.repo_id)
    values = filled_in(after) | ours
    for name in edits.following:
        set_part(readme, name, values.get(name))
    card = readme.to_bytes()
    check_card_size(card, readme.where)
    return card, edits


def _uploads(changed: Manifest, folder: Path, repo: Snapshot) -> list[Operation]:
    recorded = repo.manifest.files()
    uploads: list[Operation] = []
    for path, shard in changed.files().items():
        if not repo.holds(path, shard, recorded.get(path), folder):
            if path in repo.files and path not in recorded:
                raise ValueError(f"{path} in {repo.repo_id} is in the way and is not ours: use another name.")
            uploads.append(CommitOperationAdd(path, folder / path))
    return uploads


def _put(path: str, content: bytes) -> Operation:
    return CommitOperationAdd(path, content) if content else CommitOperationDelete(path)


def _not_published(readme: Readme, manifest: Manifest) -> list[str]:
    """A notice for each edit in a folder's card that cannot go up."""
    notices = edited_entries(readme, manifest)
    if is_edited(readme, manifest):
        notices.append(
            f"Your edit between the two synthetic-zipf comments in {readme.where} is not published: "
            "move it above or below them."
        )
    if others := [name for name in readme.config_names() if name not in manifest.configs]:
        notices.append(f"The config {others[0]} in {readme.where} is not published, since export did not write it.")
    return notices


def _summary(published: list[str], removed: list[str]) -> str:
    steps = {"publish": published, "remove": removed}
    text = "; ".join(f"{verb} {', '.join(names)}" for verb, names in steps.items() if names) or "update the card"
    return text[0].upper() + text[1:]
