"""Runs the probes over a record, and writes the report."""

import math
from dataclasses import replace
from statistics import fmean

from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.probes import PROBES
from synthetic_zipf.checking.record import Record
from synthetic_zipf.checking.replay import Replayer
from synthetic_zipf.checking.report import Finding, Report
from synthetic_zipf.sources.language import LanguageSource


def judge(replayer: Replayer, source: LanguageSource, record: Record, trained: bool | None, least: float) -> Report:
    if record.error:
        raise RuntimeError(f"The run could not be recorded, so there is no verdict.\n{record.error}")
    if record.has_missed and not record.steps:
        raise ValueError(
            "The model was trained, but no call of it on token ids was seen. Call model(ids), without .forward or "
            "inputs_embeds. After torch.compile, watch the module that it returns."
        )
    findings: dict[str, Finding] = {}
    skipped: dict[str, str] = {}
    with replayer:
        case = Case(replayer, source, record, trained)
        score = case.score
        for probe in PROBES:
            try:
                if cause := next((code for code in ("non-finite", *probe.unless) if code in findings), None):
                    raise Skip(f"{cause} has to be cured first")
                if finding := probe(case):
                    findings[probe.code] = finding
            except Skip as skip:
                skipped[probe.code] = str(skip)
        passed = [probe.code for probe in PROBES if probe.code not in findings.keys() | skipped.keys()]
        figures = score.tokens, score.model, score.true, score.unigram, score.gap_closed(source), least
        report = Report(*figures, list(findings.values()), skipped, passed)
        return replace(report, advice=_advice(case, report, trained))


def _advice(case: Case, report: Report, trained: bool | None) -> str:
    scope = "" if case.record.steps else "No training step was seen, so only the model was judged. "
    if report.verdict == "broken":
        return ""
    if report.verdict == "ok" and case.source.is_first_order:
        return f"{scope}This source is first-order: only Recall.tiny() shows that attention and positions work."
    if report.verdict == "ok":
        return f"{scope}A pass shows none of these faults at this size; it says nothing of real text."
    if case.record.steps and not case.cross_entropies:
        return (
            "No fault was found, but the loss is no cross-entropy of the model's logits. If it is meant to be, look "
            "for a softmax before it, or a reshape in place of a transpose."
        )
    if report.loss_nats > math.log(case.source.vocab_size) - 0.01:
        return (
            f"{scope}No fault was found, but the model is no better than a uniform guess. If it has been trained, "
            "look at the learning rate, the initialisation and whether the optimizer steps."
        )
    if case.record.steps and (_is_still_falling(case, report) if case.has_run_long else not trained):
        return "No fault was found. Train for longer."
    return (
        f"{scope}No fault was found, but nothing shows that the loss is still falling. If it has stalled, look at the "
        "learning rate and its schedule, the model's width, and how far back it sees (loss_by_lag)."
    )


def _is_still_falling(case: Case, report: Report) -> bool:
    """Whether the later half of the run gained more than noise, and a fair share of what is left."""
    last = max((step for step, _ in case.history), default=0)
    earlier = [loss for step, loss in case.history if last / 4 <= step <= last / 2]
    later = [loss for step, loss in case.history if step > last / 2]
    return bool(earlier and later) and fmean(earlier) - fmean(later) > max(0.1 * report.excess_nats, 0.15)
