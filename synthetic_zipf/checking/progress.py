"""The progress bar of a slow report."""

import os
import threading
from typing import Any

from tqdm.auto import tqdm

_DELAY_SECONDS = 3
_REDRAW_SECONDS = 1


class _Bar(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # Or tqdm leaves a thread running.


_Bar.set_lock(threading.RLock())  # tqdm's own lock would fix the start method of multiprocessing.


class Progress:
    """A bar on standard error that appears after a few seconds, and is erased at the end of its `with` block."""

    def __init__(self, description: str, total: int) -> None:
        # Of several processes, the first draws it. Passing disable=False would override TQDM_DISABLE.
        options: dict[str, Any] = {} if os.environ.get("RANK", "0") == "0" else {"disable": True}
        self._bar = _Bar(
            desc=description,
            total=total,
            delay=_DELAY_SECONDS,
            mininterval=_REDRAW_SECONDS,
            miniters=0,
            leave=False,
            bar_format="{desc}: {bar} {n}/{total} [{elapsed}]",
            **options,
        )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def advance(self) -> None:
        self._bar.update(1)

    def refresh(self) -> None:
        """Lets the bar appear, and its clock move, during one long piece of work."""
        self._bar.update(0)
