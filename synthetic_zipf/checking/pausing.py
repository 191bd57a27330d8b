"""Keeps the checker's own calls and steps out of the record of a `watch`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Pauses(threading.local):
    depth = 0


_pauses = _Pauses()


@contextmanager
def watches_paused() -> Iterator[None]:
    """Hides what this thread does from every recorder that was started outside the block. Other threads go on."""
    _pauses.depth += 1
    try:
        yield
    finally:
        _pauses.depth -= 1


def pause_depth() -> int:
    """How many `watches_paused` blocks this thread is in. A recorder listens only at the depth where it started."""
    return _pauses.depth
