"""`publish`: puts an export on the Hub in a single commit, so that readers see the old dataset or the new one."""

import os
import time
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id  # type: ignore[attr-defined]

from synthetic_zipf.hub.manifest import Manifest
from synthetic_zipf.hub.remote import Snapshot
from synthetic_zipf.hub.verify import verify

_WAITS_SECONDS = (1, 2, 4, 8)
_LONGEST_WAIT_SECONDS = 60
_CONFLICTS = (409, 412)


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
        except (httpx.HTTPError, LocalEntryNotFoundError, RuntimeError, ValueError) as error:
            failure = _network_failure(error)
            if failure is None:
                raise
            wait = _wait_seconds(failure, waits.pop(0)) if waits else None
            if wait is None:
                raise _explained(failure, repo_id, token) from None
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

    if operations := Snapshot.take(api, repo_id, info.sha).changes(folder, manifest):
        message = f"Publish {', '.join(manifest.configs)}"
        commit = api.create_commit(
            repo_id, operations, commit_message=message, repo_type="dataset", parent_commit=info.sha
        )
        if left := Snapshot.take(api, repo_id, commit.oid).changes(folder, manifest):
            raise OSError(f"The Hub did not take {left[0].path_in_repo}: see whether the repo's .gitignore covers it.")


def _network_failure(error: BaseException | None) -> BaseException | None:
    """The failed request behind `error`, which the client may have wrapped."""
    while error is not None and not isinstance(error, httpx.HTTPError):
        error = error.__cause__
    return error


def _status(failure: BaseException) -> int | None:
    return failure.response.status_code if isinstance(failure, HfHubHTTPError | httpx.HTTPStatusError) else None


def _wait_seconds(failure: BaseException, usual: float) -> float | None:
    """How long to wait before another attempt, or None where that would not help."""
    status = _status(failure)
    if status is None:
        return usual
    if status < 500 and status not in (*_CONFLICTS, 408, 429):
        return None
    asked = failure.response.headers.get("Retry-After", "")  # type: ignore[attr-defined]
    wait = max(usual, int(asked)) if asked.isdecimal() else usual
    return wait if wait <= _LONGEST_WAIT_SECONDS else None


def _explained(failure: BaseException, repo_id: str, token: str) -> OSError:
    status = _status(failure)
    if status == 401:
        return PermissionError("The Hub did not accept your token: run `hf auth login` again, or set HF_TOKEN.")
    if status in (403, 404):
        return PermissionError(
            f"Your token may not write to {repo_id}: check the name, and use a token with write access."
        )
    if status is None:
        cause = f"The connection to the Hub failed ({type(failure).__name__})"
    elif status == 429:
        cause = "The Hub's rate limit was reached"
    elif status in _CONFLICTS:
        cause = f"Other commits kept landing in {repo_id}"
    else:
        said = " ".join(str(getattr(failure, "server_message", None) or "").replace(token, "***").split())[:200]
        cause = f"The Hub answered {status}" + (f" ({said})" if said else "")
    return ConnectionError(f"{cause}. Readers see the old dataset or the new one; publish again to finish.")
