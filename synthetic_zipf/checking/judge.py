"""Runs the probes of every fault over a model and its record, and writes the report."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from synthetic_zipf.checking.advice import advice
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.probes import FAULTS, SILENCES
from synthetic_zipf.checking.probes.fault import Evidence, Fault, Probe
from synthetic_zipf.checking.progress import Progress
from synthetic_zipf.checking.recording.record import Record, TrainerFacts
from synthetic_zipf.checking.report import Finding, Report
from synthetic_zipf.checking.skip import Doubt, Skip
from synthetic_zipf.checking.views.build import Views, build_views
from synthetic_zipf.sources.language import LanguageSource


def judge(model: Any, source: LanguageSource, record: Record, *, trained: bool | None, min_gap_closed: float) -> Report:
    _refuse_failed_record(record)
    findings: list[Finding] = []
    skips: dict[str, Skip] = {}
    passed: list[str] = []
    with Progress("Probing", len(FAULTS)) as progress, Replayer(model, source, progress.refresh) as replayer:
        views = build_views(replayer, source, record, trained=trained)
        for fault in FAULTS:
            try:
                _skip_if_silenced(fault, findings)
                evidence = _allow_for_code_left_out(fault, _look_for(fault, views), record.trainer)
            except Skip as skip:
                skips[fault.code] = skip
            else:
                if evidence is None:
                    passed.append(fault.code)
                else:
                    findings.append(Finding(fault.code, evidence.text, evidence.is_proof, evidence.cure or fault.cure))
            progress.advance()
        score = views.model.score
    report = Report(
        tokens=score.tokens,
        loss_nats=score.model,
        floor_nats=score.true,
        unigram_nats=score.unigram,
        gap_closed=score.gap_closed(source),
        min_gap_closed=min_gap_closed,
        findings=findings,
        skipped={code: str(skip) for code, skip in skips.items()},
        passed=passed,
        doubts=[code for code, skip in skips.items() if isinstance(skip, Doubt)],
    )
    return replace(report, advice=advice(report, views, trained=trained))


def _refuse_failed_record(record: Record) -> None:
    if record.error:
        raise RuntimeError(f"The run could not be recorded, so there is no verdict.\n{record.error}")
    if record.has_unseen_gradients and not record.steps:
        raise ValueError(
            "The model was trained, but no call of it on token ids was seen. Call model(ids), without .forward or "
            "inputs_embeds. After torch.compile, watch the module that it returns."
        )


def _skip_if_silenced(fault: Fault, findings: list[Finding]) -> None:
    for finding in findings:
        if fault.code in SILENCES.get(finding.code, ()):
            raise Skip(f"fix {finding.code} first")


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
    evidence = run(fault.main)
    if evidence is None and fault.extra:
        with suppress(Skip):
            return run(fault.extra)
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
