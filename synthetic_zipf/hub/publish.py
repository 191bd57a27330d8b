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

from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.exports.verify import verify
from synthetic_zipf.foundations.refusals import not_allowed
from synthetic_zipf.hub.change import Change, Request, plan_change
from synthetic_zipf.hub.failures import Failure
from synthetic_zipf.hub.history import Published
from synthetic_zipf.hub.remote import Snapshot

_RETRY_WAITS_SECONDS = (1, 2, 4, 8)

_logger = logging.getLogger(__name__)


def publish(folder: str | os.PathLike[str], repo_id: str, *, private: bool = True, overwrite: bool = False) -> str:
    """Verifies `folder`, brings its changes into the dataset repo `repo_id`, and returns the repo's URL.

    It uploads what was changed or removed in the folder since it was last published: configs, and the card's text and
    metadata. Changes made on the Hub are kept. If both sides changed the same thing, it warns and keeps the Hub's
    version. With `overwrite=True`, the folder's version wins in every case that would give such a warning.

    It creates the repo if it does not exist. It refuses a repo that holds somebody else's dataset, or whose visibility
    differs from `private`. After any failure, calling it again finishes the job.

    >>> sz.export(sz.Markov(num_samples=100), "to-publish")
    >>> url = sz.publish("to-publish", "user/repo")  # doctest: +SKIP
    """
    for name, value in {"private": private, "overwrite": overwrite}.items():
        if not isinstance(value, bool):
            raise not_allowed(name, value, "True or False")
    validate_repo_id(repo_id)
    if "/" not in repo_id:
        raise ValueError(f"repo_id={repo_id!r} has no owner: write it as 'user/{repo_id}'.")
    export, token = ExportFolder(folder), get_token()
    api = HfApi(token=token)
    url = f"{api.endpoint}/datasets/{repo_id}"
    published = Published.read(export, url)
    manifest = _verified_manifest(export, published)
    if token is None:
        raise PermissionError("You are not logged in to the Hub: run `hf auth login`, or set HF_TOKEN.")
    if outdated := [name for name, entry in manifest.configs.items() if entry.is_outdated]:
        _logger.warning(
            "Export %s again and publish, so that DuckDB and the Hub's search can read it.", ", ".join(outdated)
        )

    request, waits = Request(export, manifest, published, overwrite), list(_RETRY_WAITS_SECONDS)
    while True:
        try:
            change = _attempt(api, repo_id, private, request)
            break
        except Exception as error:
            failure = Failure.from_error(error, token)
            if failure is None:
                raise
            if not waits or not failure.should_retry:
                raise failure.to_error(repo_id) from None
        wait = max(waits.pop(0), failure.asked_wait_seconds)
        _logger.warning("%s. Trying again in %d s.", failure, wait)
        time.sleep(wait)

    change.published.write(export, url)
    for notice in change.notices:
        _logger.warning(notice)
    return url


def _verified_manifest(export: ExportFolder, published: Published) -> Manifest:
    # An empty folder may be published only if `remove` emptied it. Files that were lost must not empty the repo.
    were_all_removed = published.configs and published.configs.keys() <= export.removed().configs.keys()
    if were_all_removed and not export.is_interrupted and not Manifest.read(export.path).configs:
        return Manifest()
    manifest = verify(export.path)
    if not manifest.configs:
        raise ValueError(f"{export.path} holds only flat files, which datasets cannot load: export Parquet to publish.")
    return manifest


def _attempt(api: HfApi, repo_id: str, private: bool, request: Request) -> Change:
    """Plans from the repo's current state and commits. So it is safe to retry after a lost reply or another commit."""
    head = _head(api, repo_id, private)
    change = plan_change(request, Snapshot.take(api, repo_id, head))
    if not change.operations:
        return change
    _validate_card(api, change.card)
    additions = [operation for operation in change.operations if isinstance(operation, CommitOperationAdd)]
    api.preupload_lfs_files(repo_id, additions, repo_type="dataset", free_memory=False)
    # The client would silently skip these, and leave a card that lists missing files.
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        raise ValueError(f"The .gitignore of {repo_id} covers {ignored[0]}: remove that rule on the Hub.")
    api.create_commit(
        repo_id, change.operations, commit_message=change.summary, repo_type="dataset", parent_commit=head
    )
    return change


def _head(api: HfApi, repo_id: str, private: bool) -> str | None:
    """The latest commit of the repo. Creates the repo if it does not exist, and checks its visibility."""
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


def _validate_card(api: HfApi, card: bytes) -> None:
    """Asks the Hub to validate the card. `create_commit` does so too, but only after the shards are uploaded."""
    question = {"content": card.decode(), "repoType": "dataset"}
    headers = build_hf_headers(token=api.token)
    hf_raise_for_status(get_session().post(f"{api.endpoint}/api/validate-yaml", json=question, headers=headers))
