"""Runs the probes of every fault over a model and its record, and writes the report."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from synthetic_zipf.checking.advice import advice
from synthetic_zipf.checking.model.refusals import causal_model
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.probes import CODES, FAULTS, SILENCES
from synthetic_zipf.checking.probes.fault import Evidence, Fault, Probe
from synthetic_zipf.checking.progress import Progress
from synthetic_zipf.checking.recording.record import Record, TrainerFacts
from synthetic_zipf.checking.report import Finding, Report
from synthetic_zipf.checking.skip import Doubt, Skip
from synthetic_zipf.checking.tolerances import MIN_GAP_CLOSED
from synthetic_zipf.checking.unjudgeable import refuse_record
from synthetic_zipf.checking.views.build import Views, build_views
from synthetic_zipf.foundations.refusals import not_allowed, unknown
from synthetic_zipf.parameters.numbers import check_real
from synthetic_zipf.sources.language import LanguageSource


@dataclass(frozen=True)
class Criteria:
    """What the user asks of a verdict. `of` checks it."""

    trained: bool | None
    min_gap_closed: float
    allow: tuple[str, ...]
    require: tuple[str, ...]

    @classmethod
    def of(
        cls,
        *,
        trained: bool | None = None,
        min_gap_closed: float = MIN_GAP_CLOSED,
        allow: Iterable[str] = (),
        require: Iterable[str] = (),
    ) -> "Criteria":
        allow, require = _codes("allow", allow), _codes("require", require)
        if both := [code for code in allow if code in require]:
            raise ValueError(f"{both[0]} is both allowed and required: choose one.")
        return cls(trained, check_real("min_gap_closed", min_gap_closed, 0, 1), allow, require)


def _codes(name: str, given: Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise not_allowed(name, given, "a list of codes")
    codes = (given,) if isinstance(given, str) else tuple(given)
    for code in codes:
        if code not in CODES:
            raise unknown("code", code, CODES)
    return tuple(dict.fromkeys(codes))


def judge(model: Any, source: LanguageSource, record: Record, criteria: Criteria) -> Report:
    refuse_record(causal_model(model, source), source, record)
    found: list[Finding] = []
    noted: list[Finding] = []
    skips: dict[str, Skip] = {}
    passed: list[str] = []
    with Progress("Probing", len(FAULTS)) as progress, Replayer(model, source, progress.refresh) as replayer:
        views = build_views(replayer, source, record, trained=criteria.trained)
        for fault in FAULTS:
            try:
                _skip_if_silenced(fault, found, criteria.allow)
                evidence = _allow_for_code_left_out(fault, _look_for(fault, views), record.trainer)
            except Skip as skip:
                skips[fault.code] = skip
            else:
                if evidence is None:
                    passed.append(fault.code)
                else:
                    finding = Finding(fault.code, evidence.text, evidence.is_proof, evidence.cure or fault.cure)
                    (noted if evidence.is_note else found).append(finding)
            progress.advance()
        score = views.model.score
    report = Report(
        tokens=score.tokens,
        loss_nats=score.model,
        floor_nats=score.true,
        unigram_nats=score.unigram,
        gap_closed=score.gap_closed(source),
        min_gap_closed=criteria.min_gap_closed,
        findings=[finding for finding in found if finding.code not in criteria.allow],
        notes=[*noted, *(finding for finding in found if finding.code in criteria.allow)],
        skipped={code: str(skip) for code, skip in skips.items()},
        passed=passed,
        doubts=[code for code, skip in skips.items() if isinstance(skip, Doubt) and code not in criteria.allow],
        required=list(criteria.require),
    )
    return replace(report, advice=advice(report, views, trained=criteria.trained))


def _skip_if_silenced(fault: Fault, found: list[Finding], allowed: tuple[str, ...]) -> None:
    for code in (finding.code for finding in found):
        if fault.code in SILENCES.get(code, ()):
            raise Skip(f"{code} would set off the probe too" if code in allowed else f"fix {code} first")


def _look_for(fault: Fault, views: Views) -> Evidence | None:
    def run(probe: Probe) -> Evidence | None:
        return probe.look(views.get(probe.view))

    if fault.fallback and not views.has(fault.main.view):
        try:
            return run(fault.fallback)
        except Doubt:
            raise
        except Skip:
            pass  # The reason to give is why the main probe's view is missing, which follows.
    extra = None
    if fault.extra:
        with suppress(Skip):
            extra = run(fault.extra)
    # Neither a skip nor a note of the main probe may hide what the extra one found.
    try:
        evidence = run(fault.main)
    except Skip:
        if extra is None:
            raise
        return extra
    if evidence is None or (evidence.is_note and extra and not extra.is_note):
        return extra
    return evidence


def _allow_for_code_left_out(fault: Fault, evidence: Evidence | None, trainer: TrainerFacts | None) -> Evidence | None:
    """Code that `check` did not run might cause a fault, or cure it. So nothing passes, and a finding is no proof."""
    if trainer is None or fault.lies_in == "model":
        return evidence
    left_out = [code for code in trainer.left_out if code.runs_before_steps or fault.lies_in == "loop"]
    if not left_out:
        return evidence
    cause = f"check does not run {' or '.join(code.name for code in left_out)}"
    if evidence is not None:
        return evidence._replace(
            text=f"{evidence.text} But {cause}: if that cures this, watch the training instead.", is_proof=False
        )
    # A callback adds to the training that we saw. A train() of the user's own may replace all of it.
    outcome = Doubt if any(code.replaces_training for code in left_out) else Skip
    raise outcome(f"{cause}, so watch the training")
