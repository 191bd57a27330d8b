"""What a probe is."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from synthetic_zipf.checking.case import Case
from synthetic_zipf.checking.report import Finding

Outcome = str | Finding | None
"""Evidence of the fault, a finding with a cure of its own, or nothing."""


@dataclass(frozen=True)
class Probe:
    """Decides one code, or raises `Skip`. Its function's docstring says how, and goes into the reference."""

    code: str
    fault: str
    cure: str
    honest: str
    unless: tuple[str, ...]
    """Faults that would set this probe off too."""
    decide: Callable[[Case], Outcome]

    def __call__(self, case: Case) -> Finding | None:
        outcome = self.decide(case)
        finding = Finding(self.code, outcome) if isinstance(outcome, str) else outcome
        return finding and replace(finding, cure=finding.cure or self.cure)


def probe(
    code: str, *, fault: str, cure: str, honest: str = "", unless: tuple[str, ...] = ()
) -> Callable[[Callable[[Case], Outcome]], Probe]:
    return lambda decide: Probe(code, fault, cure, honest, unless, decide)
