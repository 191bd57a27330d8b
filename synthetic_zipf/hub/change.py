"""Works out the one commit that brings a folder's changes into its repo."""

from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from synthetic_zipf.exports.card.block import edited_block_error, is_edited, read_card, would_erase_an_edit
from synthetic_zipf.exports.card.content import check_card_size, edited_entries, updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.card.parts import DEFAULT_CONFIG, edits_of, filled_in, set_part
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Manifest
from synthetic_zipf.exports.ownership import check_place
from synthetic_zipf.hub.history import Published
from synthetic_zipf.hub.merge import Card, Merge, merge_configs, merge_parts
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
        request = replace(request, published=Published(is_recorded=False))
    local, remaining, readme = request.manifest, repo.remaining(), repo.readme
    own = request.folder.readme()
    configs = merge_configs(local, repo.manifest, remaining, request.published, request.overwrite)
    notices = configs.notices

    removed = [name for name in configs.folder_wins if name not in local.configs]
    to_upload = {}
    for name, entry in local.configs.items():
        if name in configs.folder_wins:
            check_place(name, readme, repo.manifest, repo.files, repo.repo_id)
            has_these_rows = name in remaining.configs and remaining.configs[name].serves_for(entry)
            if not has_these_rows:
                to_upload[name] = entry
            elif not repo.is_intact(name, request.folder.path):
                to_upload[name] = entry
                notices.append(f"Uploaded {name} again, since a shard of it was missing or altered on the Hub.")
    after = remaining.without(*removed).with_entries(to_upload)
    card, parts = _merged_card(request, own, repo, after)

    operations = _uploads(Manifest(configs=to_upload), request.folder.path, repo)
    for name in sorted(repo.manifest.configs.keys() & configs.folder_wins):
        stale = (repo.manifest.configs[name].files(name).keys() & repo.files.keys()) - after.files().keys()
        if stale and (reader := repo.other_config_reading(name)):
            notices.append(f"The old shards of {name} stay on the Hub, since its config {reader} reads them.")
        else:
            operations += [CommitOperationDelete(path) for path in sorted(stale)]
    if after.configs != repo.manifest.configs:
        # While the folder has configs, even an empty manifest stays, to show that this is still the same repo.
        operations.append(_put(MANIFEST, after.to_bytes() if after.configs or local.configs else b""))
    if card != repo.card:
        operations.append(_put(CARD, card))

    notices += parts.notices + edited_entries(readme, repo.manifest) + _not_published(own, local)
    published = Published(configs=configs.record, parts=parts.record)
    return Change(operations, _summary(list(to_upload), removed), card, published, notices)


def _merged_card(request: Request, own: Readme, repo: Snapshot, after: Manifest) -> tuple[bytes, Merge]:
    """The repo's card as it describes `after`, with those edits of `own`, the folder's card, that go up."""
    readme, before = read_card(repo.card, repo.readme.where), repo.manifest  # A copy to change.
    if not readme.exists:  # The folder's own card goes up, with its comments.
        readme, before = request.folder.readme(), request.manifest
        readme.drop_items(set(readme.described_names()) - before.configs.keys())  # Their files are not uploaded.
        readme.block = ""

    if request.manifest.configs:
        merge = merge_parts(Card(own, request.manifest), Card(readme, before), request.published, request.overwrite)
    else:  # A folder with no config left has no say in the card.
        merge = Merge(record=request.published.parts)
    if would_erase_an_edit(readme, before, after):
        if not request.overwrite:
            raise edited_block_error(readme, " To discard the edit, pass --overwrite (in Python, overwrite=True).")
        readme.block = ""
        merge.notices.append(f"Discarded an edit between the two synthetic-zipf comments in {readme.where}.")

    updated_card(readme, before, after, place=repo.repo_id)
    values = filled_in(after) | edits_of(own, request.manifest) | {DEFAULT_CONFIG: own.default_config}
    for name in merge.folder_wins:
        set_part(readme, name, values.get(name))
    if DEFAULT_CONFIG in merge.folder_wins and readme.default_config != own.default_config:
        del merge.record[DEFAULT_CONFIG]  # That config was removed on the Hub. If it comes back, so does this choice.
    card = readme.to_bytes()
    check_card_size(card, readme.where)
    return card, merge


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
