"""What `check` and `watch` report."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Literal

MAX_EXCESS_NATS = 0.1
"""The most that a model may lose above the floor where the source has no gap to close."""


@dataclass(frozen=True)
class Finding:
    """One fault. A proof shows the fault itself; otherwise it is a strong sign, from how a trained model behaves."""

    code: str
    evidence: str
    is_proof: bool = True
    cure: str = ""

    def __str__(self) -> str:
        lines = [_paragraph(self.evidence), _paragraph(f"Cure: {self.cure}")]
        return "\n".join([f"{self.code} ({'proof' if self.is_proof else 'strong sign'})", *lines])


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

    @property
    def excess_nats(self) -> float:
        """The model's loss above the floor."""
        return self.loss_nats - self.floor_nats

    @property
    def verdict(self) -> Literal["ok", "undertrained", "broken"]:
        """`broken` with any finding; else `ok` if the model is near enough to the floor."""
        if self.findings:
            return "broken"
        if self.gap_closed is None:
            return "ok" if self.excess_nats < MAX_EXCESS_NATS else "undertrained"
        return "ok" if self.gap_closed >= self.min_gap_closed else "undertrained"

    def assert_ok(self) -> None:
        """Raises an `AssertionError` that holds this report, unless the verdict is `ok`."""
        __tracebackhide__ = True
        if self.verdict != "ok":
            raise AssertionError(str(self))

    def __repr__(self) -> str:
        progress = (
            f"No gap to close; the excess loss is {self.excess_nats:.3f} (ok is under {MAX_EXCESS_NATS})."
            if self.gap_closed is None
            else f"Gap closed: {self.gap_closed:.0%} (ok is {self.min_gap_closed:.0%} or more)."
        )
        losses = (
            f"Loss on {self.tokens:,} held-out tokens, in nats: model {self.loss_nats:.3f}, "
            f"floor {self.floor_nats:.3f}, unigram {self.unigram_nats:.3f}."
        )
        lines = [losses, progress] if math.isfinite(self.loss_nats) else []
        lines += [self.advice, f"Passed: {', '.join(self.passed)}." if self.passed else ""]
        for reason in dict.fromkeys(self.skipped.values()):
            lines.append(f"Skipped {', '.join(c for c, why in self.skipped.items() if why == reason)}: {reason}.")
        return "\n".join([f"Verdict: {self.verdict}", *map(_paragraph, filter(None, lines)), *map(str, self.findings)])


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
