"""What `check` returns."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Literal

MAX_EXCESS_NATS = 0.1
"""The most that a model may lose above the floor where the source has no gap to close."""

CURES = {
    "sees-future": "Make attention causal. A padding mask or custom mask must be combined with the causal one, "
    "not replace it.",
    "labels-not-shifted": "Score the logits at position t against the token at t + 1: "
    "cross_entropy(logits[:, :-1], labels[:, 1:]).",
    "labels-shifted-twice": "Shift once. Models from transformers shift inside their loss, so pass labels equal to "
    "input_ids.",
    "padding-scored": "Set labels to -100 wherever attention_mask is 0, and let the loss skip -100.",
    "documents-leak": "Pass data_collator=default_data_collator, and give the model position_ids, no attention_mask "
    "and use_cache=False.",
    "loss-misreported": "Divide the summed loss by the number of scored tokens, once. With gradient accumulation, that "
    "is the num_items_in_batch that Trainer passes.",
    "non-finite": "Look for too high a learning rate, fp16 overflow, or an attention row that is masked entirely.",
}


@dataclass(frozen=True)
class Finding:
    """One fault. A proof shows the fault itself; otherwise it is a strong sign, from how a trained model behaves."""

    code: str
    evidence: str
    is_proof: bool = True
    cure: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cure", self.cure or CURES[self.code])

    def __str__(self) -> str:
        lines = [_paragraph(self.evidence), _paragraph(f"Cure: {self.cure}")]
        return "\n".join([f"{self.code} ({'proof' if self.is_proof else 'strong sign'})", *lines])


@dataclass(frozen=True)
class Skipped:
    """A probe that could not decide."""

    probe: str
    reason: str


Outcome = Finding | Skipped


@dataclass(frozen=True, repr=False)
class Report:
    """The losses are per token, in nats, on the same held-out tokens."""

    tokens: int
    loss_nats: float
    floor_nats: float
    unigram_nats: float
    gap_closed: float | None
    min_gap_closed: float
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def excess_nats(self) -> float:
        return self.loss_nats - self.floor_nats

    @property
    def verdict(self) -> Literal["ok", "undertrained", "broken"]:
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
        closing = {
            "ok": ["A pass shows none of these faults at this size; it says nothing of long context or real text."],
            "undertrained": [
                "No fault was found. Train for longer; if the loss stalls, check again with trained=True."
            ],
            "broken": [],
        }[self.verdict]
        skipped = [_paragraph(f"Skipped {probe}: {reason}.") for probe, reason in self.skipped.items()]
        figures = [losses, progress] if math.isfinite(self.loss_nats) else []
        summary = [f"Verdict: {self.verdict}", *map(_paragraph, figures + closing), *skipped]
        return "\n".join([*summary, *map(str, self.findings)])


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
