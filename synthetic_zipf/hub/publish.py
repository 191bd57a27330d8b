"""`publish`: puts an export on the Hub in a single commit, so that readers see the old dataset or the new one."""

import os
import time
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id  # type: ignore[attr-defined]

from synthetic_zipf.exports.manifest import Manifest
from synthetic_zipf.exports.verify import verify
from synthetic_zipf.hub.failures import Failure
from synthetic_zipf.hub.remote import Snapshot

_WAITS_SECONDS = (1, 2, 4, 8)


def publish(folder: str | os.PathLike[str], repo_id: str, *, private: bool = True) -> str:
    """Verifies `folder`, brings its configs into the dataset repo `repo_id`, and returns the repo's URL.

    Creates the repo if need be, and refuses one whose visibility is not the one asked for. Other configs, other files
    and the owner's edits to the card stay. After any failure, calling it again finishes the job.
    """
    if not isinstance(private, bool):
        raise ValueError(f"private={private!r} is not allowed: use True or False.")
    validate_repo_id(repo_id)
    if "/" not in repo_id:
        raise ValueError(f"repo_id={repo_id!r} has no owner: write it as 'user/{repo_id}'.")
    manifest = verify(folder)
    token = get_token()
    if token is None:
        raise PermissionError("You are not logged in to the Hub: run `hf auth login`, or set HF_TOKEN.")

    api = HfApi(token=token)
    waits = list(_WAITS_SECONDS)
    while True:
        try:
            _attempt(api, Path(folder).expanduser(), manifest, repo_id, private)
            return f"{api.endpoint}/datasets/{repo_id}"
        except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
            failure = Failure.behind(error)
            if failure is None:
                raise
            wait = failure.wait_seconds(waits.pop(0)) if waits else None
            if wait is None:
                raise failure.explained(repo_id, token) from None
        time.sleep(wait)


def _attempt(api: HfApi, folder: Path, manifest: Manifest, repo_id: str, private: bool) -> None:
    """Starts from what the Hub holds now, so it is right after a lost reply or another person's commit."""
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

    operations = Snapshot.take(api, repo_id, info.sha).changes(folder, manifest)
    if not operations:
        return
    additions = [operation for operation in operations if isinstance(operation, CommitOperationAdd)]
    api.preupload_lfs_files(repo_id, additions, repo_type="dataset", free_memory=False)
    # The client would drop these without a word, and leave a card that lists missing files.
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        raise ValueError(f"The .gitignore of {repo_id} covers {ignored[0]}: remove that rule on the Hub.")
    message = f"Publish {', '.join(manifest.configs)}"
    api.create_commit(repo_id, operations, commit_message=message, repo_type="dataset", parent_commit=info.sha)
