"""Plans the single commit that brings a folder's changes into its repo."""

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
    """A planned commit. `operations` is empty if the repo is up to date."""

    operations: list[Operation]
    summary: str
    card: bytes
    published: Published
    """The publishing record to save once the commit has succeeded."""
    notices: list[str]


def plan_change(request: Request, repo: Snapshot) -> Change:
    # The repo may have been deleted and created again, so ignore the record of what was published to it.
    if MANIFEST not in repo.files:
        request = replace(request, published=Published(is_recorded=False))
    local, remaining, readme = request.manifest, repo.remaining(), repo.readme
    folder_card = request.folder.readme()
    configs = merge_configs(local, repo.manifest, remaining, request.published, request.overwrite)
    notices = configs.notices

    removed = [name for name in configs.folder_wins if name not in local.configs]
    to_upload, kept = {}, {}
    for name, entry in local.configs.items():
        if name in configs.folder_wins:
            check_place(name, readme, repo.manifest, repo.files, repo.repo_id)
            has_these_rows = name in remaining.configs and remaining.configs[name].serves_for(entry)
            if not has_these_rows:
                to_upload[name] = entry
            elif not repo.is_intact(name, request.folder.path):
                to_upload[name] = entry
                notices.append(f"Uploaded {name} again, since a shard of it was missing or altered on the Hub.")
            else:
                kept[name] = remaining.configs[name].with_newer_card(entry)
    after = remaining.without(*removed).with_entries(to_upload | kept)
    card, parts = _merged_card(request, folder_card, repo, after)

    operations = _uploads(Manifest(configs=to_upload), request.folder.path, repo)
    for name in sorted(repo.manifest.configs.keys() & configs.folder_wins):
        stale = (repo.manifest.configs[name].files(name).keys() & repo.files.keys()) - after.files().keys()
        if stale and (reader := repo.other_config_reading(name)):
            notices.append(f"The old shards of {name} stay on the Hub, since its config {reader} reads them.")
        else:
            operations += [CommitOperationDelete(path) for path in sorted(stale)]
    if after.configs != repo.manifest.configs:
        # While the folder has configs, keep even an empty manifest. Without one, the next publish would take the repo
        # for a new one.
        operations.append(_put(MANIFEST, after.to_bytes() if after.configs or local.configs else b""))
    if card != repo.card:
        operations.append(_put(CARD, card))

    notices += parts.notices + edited_entries(readme, repo.manifest) + _unpublished_edit_notices(folder_card, local)
    published = Published(configs=configs.record, parts=parts.record)
    return Change(operations, _summary(list(to_upload), removed), card, published, notices)


def _merged_card(request: Request, folder_card: Readme, repo: Snapshot, after: Manifest) -> tuple[bytes, Merge]:
    """The repo's card, updated to describe `after`, with the edits from `folder_card` that win the merge."""
    readme, before = read_card(repo.card, repo.readme.where), repo.manifest  # A copy to change.
    if not readme.exists:  # Start from the folder's card, which keeps its comments.
        readme, before = request.folder.readme(), request.manifest
        readme.drop_items(set(readme.described_names()) - before.configs.keys())  # Their files are not uploaded.
        readme.block = ""

    if request.manifest.configs:
        merge = merge_parts(
            Card(folder_card, request.manifest), Card(readme, before), request.published, request.overwrite
        )
    else:  # A folder with no configs left does not change the owner's parts of the card.
        merge = Merge(record=request.published.parts)
    if would_erase_an_edit(readme, before, after):
        if not request.overwrite:
            raise edited_block_error(readme, " To discard the edit, pass --overwrite (in Python, overwrite=True).")
        readme.block = ""
        merge.notices.append(f"Discarded an edit between the two synthetic-zipf comments in {readme.where}.")

    updated_card(readme, before, after, place=repo.repo_id)
    values = filled_in(after) | edits_of(folder_card, request.manifest) | {DEFAULT_CONFIG: folder_card.default_config}
    for name in merge.folder_wins:
        set_part(readme, name, values.get(name))
    if DEFAULT_CONFIG in merge.folder_wins and readme.default_config != folder_card.default_config:
        # The folder's default config was removed on the Hub. Leave the choice unrecorded, so that it is applied again
        # if that config returns.
        del merge.record[DEFAULT_CONFIG]
    card = readme.to_bytes()
    check_card_size(card, readme.where)
    return card, merge


def _uploads(changed: Manifest, folder: Path, repo: Snapshot) -> list[Operation]:
    recorded = repo.manifest.files()
    uploads: list[Operation] = []
    for path, shard in changed.files().items():
        if not repo.holds(path, shard, recorded.get(path), folder):
            if path in repo.files and path not in recorded:
                raise ValueError(
                    f"{path} already exists in {repo.repo_id} and was not written by synthetic-zipf: "
                    "export under another name."
                )
            uploads.append(CommitOperationAdd(path, folder / path))
    return uploads


def _put(path: str, content: bytes) -> Operation:
    return CommitOperationAdd(path, content) if content else CommitOperationDelete(path)


def _unpublished_edit_notices(readme: Readme, manifest: Manifest) -> list[str]:
    """A warning for each edit in a folder's card that cannot be published."""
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
