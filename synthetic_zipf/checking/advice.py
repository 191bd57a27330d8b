"""Says what a report without findings leaves open, or what to try next."""

import math

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.report import Report
from synthetic_zipf.checking.views.build import Views
from synthetic_zipf.checking.views.history import History
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.checking.views.steps import StepsView
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments


def advice(report: Report, views: Views, *, trained: bool | None) -> str:
    if report.verdict == "broken":
        return ""
    source = views.model.source
    saw_steps = views.has(StepsView) and bool(views.get(StepsView).detailed)
    scope = "" if saw_steps else "No training step was seen, so only the model was judged. "
    if report.verdict == "ok" and source.is_first_order:
        return f"{scope}This source is first-order: only Recall.tiny() shows that attention and positions work."
    if report.verdict == "ok":
        return (
            f"{scope}A pass holds for this model size, this data and the steps that were seen, and not for real text."
        )
    if saw_steps and not views.has(LossView):
        return (
            "No fault was found, but the loss is not a cross-entropy of the model's logits. If it is meant to be, "
            "look for a softmax before it, or a reshape in place of a transpose."
        )
    last_loss = views.model.history.losses[-1][1] if views.model.history.losses else math.inf
    # In chat, the training loss also covers the template's tokens, which cost nothing.
    if last_loss < report.loss_nats - tolerances.MIN_OVERFIT_NATS and not isinstance(source, ChatDocuments):
        return (
            f"No fault was found, but the training loss was only {last_loss:.2f} nats. So the model has learnt too few "
            "rows by heart, or its batches hold other ids than the source's, or training used other weights than these."
        )
    if report.loss_nats > math.log(source.vocab_size) - tolerances.UNIFORM_MARGIN_NATS:
        return (
            f"{scope}No fault was found, but the model is no better than a uniform guess. If it has been trained, "
            "look at the learning rate, the initialisation and whether the optimizer steps."
        )
    if report.doubts:
        return f"{scope}No fault was found, but the verdict is not ok because {report.skipped[report.doubts[0]]}."
    if saw_steps and _may_still_improve(views.model.history, report, trained):
        return "No fault was found. Train for longer."
    return (
        f"{scope}No fault was found, but nothing shows that the loss is still falling. If it has stalled, look at the "
        "learning rate and its schedule, the model's width, and how far back it sees (loss_by_lag)."
    )


def _may_still_improve(history: History, report: Report, trained: bool | None) -> bool:
    if not history.is_long:
        return not trained
    enough = max(tolerances.MIN_LATE_GAIN_NATS, tolerances.MIN_LATE_GAIN_SHARE * report.excess_nats)
    return history.late_gain_nats() > enough
