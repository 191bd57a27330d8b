"""A fault that a report can name, and the probes that look for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from synthetic_zipf.checking.views.build import View


class Evidence(NamedTuple):
    """What a probe returns when it finds its fault. It returns None when it finds nothing, or raises `Skip`."""

    text: str
    is_proof: bool = True
    """False for a strong sign, which an honest run could also give."""
    cure: str = ""
    """In place of the fault's usual cure."""


class Probe(NamedTuple):
    view: type[Any]
    look: Callable[[Any], Evidence | None]
    """Its docstring says how it works, and goes into docs/findings.md."""


ProbeDecorator = Callable[[Callable[[View], Evidence | None]], Callable[[View], Evidence | None]]


@dataclass(eq=False)
class Fault:
    code: str
    summary: str
    cure: str
    honest: str = ""
    """What looks like this fault, but is not reported."""
    callback_can_cause: bool = False
    """Whether the fault can lie in a Trainer's callback. `check` runs none of the user's, so it cannot pass then."""

    main: Probe = field(init=False)
    extra: Probe | None = field(init=False, default=None)
    fallback: Probe | None = field(init=False, default=None)

    def probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks the function that decides whether this fault is found, passed or skipped."""
        return self._decorator("main", view)

    def extra_probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks a function that looks in a second view, if the first probe passed and that view is there."""
        return self._decorator("extra", view)

    def fallback_probe(self, view: type[View]) -> ProbeDecorator[View]:
        """Marks a function that decides in place of the first probe, when that probe's view is missing."""
        return self._decorator("fallback", view)

    def _decorator(self, role: str, view: type[View]) -> ProbeDecorator[View]:
        def register(look: Callable[[View], Evidence | None]) -> Callable[[View], Evidence | None]:
            setattr(self, role, Probe(view, look))
            return look

        return register
