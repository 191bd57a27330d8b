"""A failed request to the Hub: whether to try again, and what to tell the user."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from json import JSONDecodeError
from typing import Any

# huggingface_hub sends its requests with one of these, depending on its version.
_HTTP_LIBRARIES = {"requests", "httpx", "httpx2"}
_SECONDS_TO_RESET = re.compile(r"\bt\s*=\s*(\d+)")
_LONGEST_WAIT_SECONDS = 3600
_CONFLICTS = (409, 412)


@dataclass(frozen=True)
class Failure:
    """`status` is None where no readable answer came."""

    status: int | None
    detail: str
    asked_wait_seconds: int = 0

    @classmethod
    def behind(cls, error: BaseException, token: str) -> "Failure | None":
        """The failure that `error` is or wraps; None for a refusal of ours or a local problem."""

        def shown(detail: object) -> str:
            return " ".join(str(detail).replace(token, "***").split())[:400] or "no reason given"

        causes = list(_causes(error))
        for cause in causes:
            if (response := getattr(cause, "response", None)) is not None:
                detail = getattr(cause, "server_message", None) or response.text
                return cls(response.status_code, shown(detail), _asked_wait_seconds(response))
        for cause in causes:
            if isinstance(cause, JSONDecodeError):  # The client parses some answers, even a 502 page, before all else.
                return cls(None, shown(cause.doc))
            if _is_from_http_library(cause):
                return cls(None, shown(cause))
        if not isinstance(error, ConnectionError | TimeoutError | RuntimeError):
            return None
        # Xet transfers run in Rust, and raise built-in errors that give the status only in words.
        status = re.search(r"HTTP status .*?\((\d{3})", str(error))
        return cls(int(status[1]) if status else None, shown(error))

    @property
    def is_passing(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in (*_CONFLICTS, 408, 429)

    @property
    def is_worth_waiting(self) -> bool:
        return self.is_passing and self.asked_wait_seconds <= _LONGEST_WAIT_SECONDS

    def __str__(self) -> str:
        if self.status is None:
            return f"The connection to the Hub failed ({self.detail})"
        if self.status == 429:
            return f"The Hub's rate limit was reached ({self.detail})"
        if self.status in _CONFLICTS:
            return f"Another commit landed first ({self.detail})"
        return f"The Hub answered {self.status} ({self.detail})"

    def explained(self, repo_id: str) -> OSError:
        if self.status == 401:
            return PermissionError("The Hub did not accept your token: run `hf auth login` again, or set HF_TOKEN.")
        if self.status in (403, 404):
            return PermissionError(
                f"No permission to write to {repo_id} ({self.detail}): check the name, and that your token may write."
            )
        if not self.is_passing:
            return OSError(f"The Hub refused the upload with status {self.status}: {self.detail}")
        when = f"in {self.asked_wait_seconds:,} s" if self.asked_wait_seconds else "later"
        return ConnectionError(f"{self}. Readers see the old dataset or the new one; publish again {when} to finish.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_from_http_library(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in _HTTP_LIBRARIES for kind in type(error).__mro__)


def _asked_wait_seconds(response: Any) -> int:
    retry_after = response.headers.get("Retry-After", "")
    seconds = int(retry_after) if retry_after.isdecimal() else 0
    # Every answer has a `RateLimit` header, so it means a wait only beside a 429. Its seconds are rounded down.
    reset = _SECONDS_TO_RESET.search(response.headers.get("RateLimit", ""))
    return max(seconds, int(reset[1]) + 1) if reset and response.status_code == 429 else seconds
