"""A failed request to the Hub: whether to try again, and what to tell the user."""

import re
from dataclasses import dataclass

from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

_LONGEST_WAIT_SECONDS = 60
_CONFLICTS = (409, 412)


@dataclass(frozen=True)
class Failure:
    """`status` is None where no answer came."""

    status: int | None
    detail: str
    retry_after: str = ""

    @classmethod
    def behind(cls, error: BaseException) -> "Failure | None":
        """The failure that `error` is or wraps; None for a refusal of ours or a local problem."""
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, HfHubHTTPError | httpx.HTTPStatusError):
                detail = getattr(cause, "server_message", None) or cause.response.text
                return cls(cause.response.status_code, detail, cause.response.headers.get("Retry-After", ""))
            if isinstance(cause, httpx.HTTPError):
                return cls(None, str(cause))
            cause = cause.__cause__
        if not isinstance(error, ConnectionError | TimeoutError | RuntimeError):
            return None
        # Xet transfers run in Rust, and raise built-in errors that give the status only in words.
        status = re.search(r"HTTP status .*?\((\d{3})", str(error))
        return cls(int(status[1]) if status else None, str(error))

    @property
    def is_passing(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in (*_CONFLICTS, 408, 429)

    def wait_seconds(self, usual: float) -> float | None:
        """How long to wait before another attempt, or None where the user should not be kept waiting."""
        wait = max(usual, int(self.retry_after)) if self.retry_after.isdecimal() else usual
        return wait if self.is_passing and wait <= _LONGEST_WAIT_SECONDS else None

    def explained(self, repo_id: str, token: str) -> OSError:
        detail = " ".join(self.detail.replace(token, "***").split())[:200] or "no reason given"
        if self.status == 401:
            return PermissionError("The Hub did not accept your token: run `hf auth login` again, or set HF_TOKEN.")
        if self.status in (403, 404):
            return PermissionError(
                f"No permission to write to {repo_id} ({detail}): check the name, and use a token with write access."
            )
        if not self.is_passing:
            return OSError(f"The Hub refused the upload with status {self.status}: {detail}")
        if self.status is None:
            cause = f"The connection to the Hub failed ({detail})"
        elif self.status == 429:
            cause = "The Hub's rate limit was reached"
        elif self.status in _CONFLICTS:
            cause = f"Other commits kept landing in {repo_id}"
        else:
            cause = f"The Hub answered {self.status} ({detail})"
        return ConnectionError(f"{cause}. Readers see the old dataset or the new one; publish again later to finish.")
