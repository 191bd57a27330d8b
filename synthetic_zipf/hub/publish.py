"""`publish`: puts an export on the Hub in a single commit, so that readers see the old dataset or the new one."""

import logging
import os
import time

from huggingface_hub import CommitOperationAdd, HfApi, get_session, get_token
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    validate_repo_id,
)

from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, Manifest
from synthetic_zipf.exports.verify import verify
from synthetic_zipf.hub.failures import Failure
from synthetic_zipf.hub.prose import PublishedProse
from synthetic_zipf.hub.remote import Change, Snapshot

_WAITS_SECONDS = (1, 2, 4, 8)

_logger = logging.getLogger(__name__)


def publish(folder: str | os.PathLike[str], repo_id: str, *, private: bool = True) -> str:
    """Verifies `folder`, brings its configs into the dataset repo `repo_id`, and returns the repo's URL.

    Creates the repo if need be. It refuses one that holds somebody else's dataset, or whose visibility is not the one
    asked for. Other configs, other files and edits made to the card on the Hub stay. After any failure, calling it
    again finishes the job.

    >>> sz.export(sz.Markov(num_samples=100), "to-publish")
    >>> url = sz.publish("to-publish", "user/repo")  # doctest: +SKIP
    """
    if not isinstance(private, bool):
        raise ValueError(f"private={private!r} is not allowed: use True or False.")
    validate_repo_id(repo_id)
    if "/" not in repo_id:
        raise ValueError(f"repo_id={repo_id!r} has no owner: write it as 'user/{repo_id}'.")
    export, manifest = ExportFolder(folder), verify(folder)
    if not manifest.configs:
        raise ValueError(f"{folder} holds only flat files, which datasets cannot load: export Parquet to publish.")
    token = get_token()
    if token is None:
        raise PermissionError("You are not logged in to the Hub: run `hf auth login`, or set HF_TOKEN.")
    if outdated := [name for name, entry in manifest.configs.items() if entry.is_outdated]:
        _logger.warning(
            "Export %s again and publish, so that DuckDB and the Hub's search can read it.", ", ".join(outdated)
        )

    api = HfApi(token=token)
    url = f"{api.endpoint}/datasets/{repo_id}"
    published, waits = PublishedProse(export, url), list(_WAITS_SECONDS)
    while True:
        try:
            change = _attempt(api, repo_id, private, export, manifest, published)
            break
        except Exception as error:
            failure = Failure.behind(error, token)
            if failure is None:
                raise
            if not waits or not failure.is_worth_waiting:
                raise failure.explained(repo_id) from None
        wait = max(waits.pop(0), failure.asked_wait_seconds)
        _logger.warning("%s. Trying again in %d s.", failure, wait)
        time.sleep(wait)

    ours, theirs = (card.metadata.get("license") for card in (export.readme(), Readme(change.card, repo_id)))
    if ours != theirs:
        _logger.warning(
            "The licence of %s stays %s, where this folder has %s: change it on the Hub.", repo_id, theirs, ours
        )
    if change.prose == export.readme().prose:
        published.remember(change.prose)
    else:
        _logger.warning(
            "The prose in %s of %s differs from this folder's, and stays: it was edited on the Hub, or did not come "
            "from here. To change or delete it, edit it on the Hub.",
            CARD,
            repo_id,
        )
    return url


def _attempt(
    api: HfApi, repo_id: str, private: bool, export: ExportFolder, manifest: Manifest, published: PublishedProse
) -> Change:
    """Starts from what the Hub holds now, so it is right after a lost reply or another person's commit."""
    head = _head(api, repo_id, private)
    change = Snapshot.take(api, repo_id, head).change(export, manifest, published)
    if not change.operations:
        return change
    _validate(api, change.card)
    additions = [operation for operation in change.operations if isinstance(operation, CommitOperationAdd)]
    api.preupload_lfs_files(repo_id, additions, repo_type="dataset", free_memory=False)
    # The client would drop these without a word, and leave a card that lists missing files.
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        raise ValueError(f"The .gitignore of {repo_id} covers {ignored[0]}: remove that rule on the Hub.")
    message = f"Publish {', '.join(manifest.configs)}"
    api.create_commit(repo_id, change.operations, commit_message=message, repo_type="dataset", parent_commit=head)
    return change


def _head(api: HfApi, repo_id: str, private: bool) -> str | None:
    """The latest commit of the repo, which is created if need be."""
    try:
        info = api.dataset_info(repo_id)
    except RepositoryNotFoundError:
        api.create_repo(repo_id, repo_type="dataset", private=private, exist_ok=True)
        info = api.dataset_info(repo_id)
    if private and not info.private:
        raise ValueError(f"{repo_id} is public. To publish there, pass --public (in Python, private=False).")
    if info.private and not private:
        raise ValueError(
            f"{repo_id} is private. Make it public in its settings on the Hub, or publish without --public."
        )
    return info.sha


def _validate(api: HfApi, card: bytes) -> None:
    """`create_commit` asks the same, but by then the shards are uploaded."""
    question = {"content": card.decode(), "repoType": "dataset"}
    headers = build_hf_headers(token=api.token)
    hf_raise_for_status(get_session().post(f"{api.endpoint}/api/validate-yaml", json=question, headers=headers))
