"""What `check` and `watch` report."""

import json
import math
import textwrap
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Literal

from synthetic_zipf.checking.tolerances import MAX_EXCESS_NATS

_LINE_WIDTH = 110


@dataclass(frozen=True)
class Finding:
    """A fault or a note. Unless `is_proof`, the evidence is a strong sign, which an honest run could also give."""

    code: str
    evidence: str
    is_proof: bool = True
    cure: str = ""

    def __str__(self) -> str:
        return _section(self, "proof" if self.is_proof else "strong sign", "Cure")


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict, and what it rests on. The losses are per token, in nats, on the same held-out tokens.

    Each code is in exactly one of `findings`, `notes`, `passed` and `skipped`, which gives the reason.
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
    notes: list[Finding] = field(default_factory=list)
    """What is often a mistake, but may be meant. A note does not change the verdict."""
    required: list[str] = field(default_factory=list)
    """The codes that must pass."""

    @property
    def excess_nats(self) -> float:
        """The model's loss above the floor."""
        return self.loss_nats - self.floor_nats

    @property
    def verdict(self) -> Literal["ok", "undertrained", "broken"]:
        """`broken` with any finding, or if a required code did not pass.

        Otherwise it is `ok`, if the model is near enough to the floor and there is no doubt.
        """
        if self.findings or self._unmet:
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

    def to_json(self) -> str:
        """The verdict and every field, as a JSON object. A figure that is not finite is null."""
        fields = {"verdict": self.verdict, **asdict(self)}
        not_finite = [name for name, value in fields.items() if isinstance(value, float) and not math.isfinite(value)]
        return json.dumps(fields | dict.fromkeys(not_finite), indent=2)

    @property
    def _unmet(self) -> list[str]:
        return [code for code in self.required if code not in self.passed]

    def __repr__(self) -> str:
        lines = self._loss_lines() if math.isfinite(self.loss_nats) else []
        if self._unmet:
            lines.append(f"Required, but not passed: {', '.join(self._unmet)}.")
        if self.advice:
            lines.append(self.advice)
        if self.passed:
            lines.append(f"Passed: {', '.join(self.passed)}.")
        codes_by_reason = defaultdict(list)
        for code, reason in self.skipped.items():
            codes_by_reason[reason].append(code)
        lines += [f"Skipped {', '.join(codes)}: {reason}." for reason, codes in codes_by_reason.items()]
        notes = [_section(note, "note", "If you do not mean it") for note in self.notes]
        return "\n".join([f"Verdict: {self.verdict}", *map(_paragraph, lines), *notes, *map(str, self.findings)])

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


def _section(finding: Finding, kind: str, before_cure: str) -> str:
    paragraphs = finding.evidence, f"{before_cure}: {finding.cure}"
    return "\n".join([f"{finding.code} ({kind})", *map(_paragraph, paragraphs)])


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
