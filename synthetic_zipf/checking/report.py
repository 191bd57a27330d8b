"""What `check` and `watch` report."""

import math
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from synthetic_zipf.checking.tolerances import MAX_EXCESS_NATS

_LINE_WIDTH = 110


@dataclass(frozen=True)
class Finding:
    """One fault. If `is_proof` is false, the evidence is a strong sign, which an honest run could also give."""

    code: str
    evidence: str
    is_proof: bool = True
    cure: str = ""

    def __str__(self) -> str:
        heading = f"{self.code} ({'proof' if self.is_proof else 'strong sign'})"
        return "\n".join([heading, _paragraph(self.evidence), _paragraph(f"Cure: {self.cure}")])


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict, and what it rests on. The losses are per token, in nats, on the same held-out tokens.

    Each code is in exactly one of `findings`, `passed` and `skipped`, which gives the reason.
    """

    tokens: int
    loss_nats: float
    floor_nats: float
    unigram_nats: float
    gap_closed: float | None
    min_gap_closed: float
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    passed: list[str] = field(default_factory=list)
    advice: str = ""
    """What the verdict leaves open, or what to try next."""
    doubts: list[str] = field(default_factory=list)
    """The skipped codes that keep the verdict from being `ok`. `skipped` says why."""

    @property
    def excess_nats(self) -> float:
        """The model's loss above the floor."""
        return self.loss_nats - self.floor_nats

    @property
    def verdict(self) -> Literal["ok", "undertrained", "broken"]:
        """`broken` with any finding. Otherwise `ok`, if the model is near enough to the floor and there is no doubt."""
        if self.findings:
            return "broken"
        if self.gap_closed is None:
            is_near_floor = self.excess_nats < MAX_EXCESS_NATS
        else:
            is_near_floor = self.gap_closed >= self.min_gap_closed
        return "ok" if is_near_floor and not self.doubts else "undertrained"

    def assert_ok(self) -> None:
        """Raises an `AssertionError` that holds this report, unless the verdict is `ok`."""
        __tracebackhide__ = True
        if self.verdict != "ok":
            raise AssertionError(str(self))

    def __repr__(self) -> str:
        lines = self._loss_lines() if math.isfinite(self.loss_nats) else []
        if self.advice:
            lines.append(self.advice)
        if self.passed:
            lines.append(f"Passed: {', '.join(self.passed)}.")
        codes_by_reason = defaultdict(list)
        for code, reason in self.skipped.items():
            codes_by_reason[reason].append(code)
        lines += [f"Skipped {', '.join(codes)}: {reason}." for reason, codes in codes_by_reason.items()]
        return "\n".join([f"Verdict: {self.verdict}", *map(_paragraph, lines), *map(str, self.findings)])

    def _loss_lines(self) -> list[str]:
        losses = (
            f"Loss on {self.tokens:,} held-out tokens, in nats: model {self.loss_nats:.3f}, "
            f"floor {self.floor_nats:.3f}, unigram {self.unigram_nats:.3f}."
        )
        if self.gap_closed is None:
            return [
                losses,
                f"No gap to close; the excess loss is {self.excess_nats:.3f} (ok is under {MAX_EXCESS_NATS}).",
            ]
        return [losses, f"Gap closed: {self.gap_closed:.0%} (ok is {self.min_gap_closed:.0%} or more)."]


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
