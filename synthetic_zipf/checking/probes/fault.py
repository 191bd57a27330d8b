"""A fault that a report can name, and the probes that look for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from synthetic_zipf.checking.views.build import View

_NAMES_SHOWN = 3


class Evidence(NamedTuple):
    """What a probe returns when it finds its fault. It returns None when it finds nothing, or raises `Skip`."""

    text: str
    is_proof: bool = True
    """False for a strong sign, which an honest run could also give."""
    cure: str = ""
    """In place of the fault's usual cure."""
    is_note: bool = False
    """True for something that somebody might mean. It does not change the verdict."""


class Probe(NamedTuple):
    view: type[Any]
    look: Callable[[Any], Evidence | None]
    """Its docstring says how it works."""


ProbeDecorator = Callable[[Callable[[View], Evidence | None]], Callable[[View], Evidence | None]]


@dataclass(eq=False)
class Fault:
    code: str
    summary: str
    cure: str
    not_reported: str = ""
    """What looks like this fault, but is not reported."""
    lies_in: Literal["model", "set-up", "loop"] = "set-up"
    """Where its cause can be: only in the model; also in how the collator and the loss are set up; or also in any code
    that runs between steps. If `check` leaves out code of a Trainer that could cause it, the fault does not pass."""

    main: Probe = field(init=False)
    extra: Probe | None = field(init=False, default=None)
    fallback: Probe | None = field(init=False, default=None)

    def probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks the function that decides whether this fault is found, passed or skipped."""
        return self._decorator("main", view)

    def extra_probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks a function that looks in a second view, if that is there. It can add evidence, but not a pass."""
        return self._decorator("extra", view)

    def fallback_probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks a function that decides in place of the first probe, when that probe's view is missing.

        If it raises `Skip`, the report says why that view is missing, since that tells the user what to do.
        """
        return self._decorator("fallback", view)

    def _decorator(self, role: str, view: type[View]) -> ProbeDecorator[View]:
        def register(look: Callable[[View], Evidence | None]) -> Callable[[View], Evidence | None]:
            assert getattr(self, role, None) is None, f"{self.code} already has a {role} probe."
            setattr(self, role, Probe(view, look))
            return look

        return register


def listed(names: list[str]) -> str:
    """The first few of some tensors' names, for evidence."""
    shown, more = ", ".join(names[:_NAMES_SHOWN]), len(names) - _NAMES_SHOWN
    return f"{shown} and {more} more tensors" if more > 0 else shown
