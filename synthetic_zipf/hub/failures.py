"""A failed request to the Hub: whether to try again, and what to tell the user."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from json import JSONDecodeError
from typing import Any

# huggingface_hub sends its requests with one of these, depending on its version.
_HTTP_LIBRARIES = {"requests", "httpx", "httpx2"}
_SECONDS_TO_RESET = re.compile(r"\bt\s*=\s*(\d+)")
_LONGEST_WAIT_SECONDS = 3600
_CONFLICTS = (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)
_TRANSIENT = (*_CONFLICTS, HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_MAX_DETAIL_CHARACTERS = 400


@dataclass(frozen=True)
class Failure:
    """A failed request. `status` is the HTTP status, or None if no readable response came."""

    status: int | None
    detail: str
    asked_wait_seconds: int = 0

    @classmethod
    def from_error(cls, error: BaseException, token: str) -> "Failure | None":
        """The failed request that `error` is or wraps. None for our own errors and for local problems.

        `token` is removed from the details, so that it is never printed.
        """

        def shown(detail: object) -> str:
            return " ".join(str(detail).replace(token, "***").split())[:_MAX_DETAIL_CHARACTERS] or "no reason given"

        causes = list(_causes(error))
        for cause in causes:
            if (response := getattr(cause, "response", None)) is not None:
                detail = getattr(cause, "server_message", None) or response.text
                return cls(response.status_code, shown(detail), _asked_wait_seconds(response))
        for cause in causes:
            if isinstance(cause, JSONDecodeError):  # The client parses some responses before it checks their status.
                return cls(None, shown(cause.doc))
            if _is_from_http_library(cause):
                return cls(None, shown(cause))
        if not isinstance(error, ConnectionError | TimeoutError | RuntimeError):
            return None
        # Xet transfers run in Rust, and raise built-in errors that give the status only in their message.
        status = re.search(r"HTTP status .*?\((\d{3})", str(error))
        return cls(int(status[1]) if status else None, shown(error))

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR or self.status in _TRANSIENT

    @property
    def should_retry(self) -> bool:
        return self.is_transient and self.asked_wait_seconds <= _LONGEST_WAIT_SECONDS

    def __str__(self) -> str:
        if self.status is None:
            return f"The connection to the Hub failed ({self.detail})"
        if self.status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"The Hub's rate limit was reached ({self.detail})"
        if self.status in _CONFLICTS:
            return f"Another commit landed first ({self.detail})"
        return f"The Hub answered {self.status} ({self.detail})"

    def to_error(self, repo_id: str) -> OSError:
        if self.status == HTTPStatus.UNAUTHORIZED:
            return PermissionError("The Hub did not accept your token: run `hf auth login` again, or set HF_TOKEN.")
        if self.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return PermissionError(
                f"No permission to write to {repo_id} ({self.detail}): check the name, and that your token may write."
            )
        if not self.is_transient:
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
    # Every response has a `RateLimit` header, so use it only with status 429. Its seconds are rounded down, so add one.
    reset = _SECONDS_TO_RESET.search(response.headers.get("RateLimit", ""))
    is_rate_limited = response.status_code == HTTPStatus.TOO_MANY_REQUESTS
    return max(seconds, int(reset[1]) + 1) if reset and is_rate_limited else seconds
