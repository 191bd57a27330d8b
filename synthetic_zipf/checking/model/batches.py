"""Chooses the batches on which a model is probed: one of each kind that the run had, and few rows of a costly one."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids, holds_ahead
from synthetic_zipf.checking.model.comparer import Comparer, change
from synthetic_zipf.checking.model.logits_finder import LogitsFinder, usual_call
from synthetic_zipf.checking.model.precision import use_best_precision
from synthetic_zipf.checking.model.replayer import MODEL_ERRORS, Replayer
from synthetic_zipf.checking.model.template import BatchTemplate
from synthetic_zipf.checking.skip import Refusal, Skip
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

# Costs are counted in multiplications: one for each weight and token.
_PASS_COST = 2e9
"""A costlier batch is reduced to fewer rows, since the probes make dozens of passes."""
_LOGIT_COST = 64
"""Writing a logit to memory takes about as long as this many multiplications."""
_MIN_PASS_TOKENS = 64
"""With fewer tokens, a pass mostly reads the weights, and gets no faster."""
_MIN_ROWS = 2

# The size of a batch for a model whose own calls were not seen.
_DEFAULT_ROWS = 32
_DEFAULT_TOKENS = 1 << 12
_DEFAULT_LOGITS = 1 << 25


@dataclass(frozen=True)
class ProbeBatch:
    call: Call
    """It gives logits."""
    layout: Layout
    unscored: Mask
    """The positions whose next token is of the same document, and which the loss leaves out, as it does a prompt."""

    def template(self, source: LanguageSource) -> BatchTemplate:
        return BatchTemplate.of(source, self.call, self.layout, self.unscored)


@dataclass(frozen=True)
class ChosenBatch(ProbeBatch):
    whole: ProbeBatch
    """The same batch before it was reduced to fewer rows."""


def default_call(replayer: Replayer, source: LanguageSource) -> Call:
    """The first training rows as they are, for a model whose own calls were not seen."""
    if isinstance(source, ChatDocuments):
        raise Refusal(
            "A chat source's tokens depend on the template that training gave them, and no training batch was seen: "
            "watch the training, or check the Trainer."
        )
    tokens = min(_DEFAULT_TOKENS, _DEFAULT_LOGITS // replayer.logits_per_token)
    count = np.clip(tokens // source.seq_len, _MIN_ROWS, _DEFAULT_ROWS)
    names = sorted(source.columns().keys() & {"input_ids", "attention_mask", "position_ids"})
    rows = source.arrays("train", np.arange(count) % source.num_samples, dict.fromkeys(names, "int64"))
    return usual_call(replayer, rows)


def choose_batches(
    replayer: Replayer,
    logits_finder: LogitsFinder,
    source: LanguageSource,
    calls: list[Call],
    layout_of: Callable[[Call], Layout],
    scored_in: Callable[[Call], Mask | None],
) -> tuple[list[ChosenBatch], Comparer]:
    """The batches, with the longest documents first, and a comparer for their logits.

    This also switches `replayer` to float32 if it can, since a subset of rows can be verified only in that precision.
    """
    if isinstance(source, ChatDocuments):  # A row that was cut from a stream may hold no whole prompt.
        calls = [call for call in calls if len(source.conversations(call.ids))] or calls
    chosen = _one_of_each_kind(calls, layout_of)
    scored = [scored_in(call) for call in chosen]
    subsets = [_subset_of(replayer, logits_finder, call, layout_of(call)) for call in chosen]
    rounding = use_best_precision(replayer, [subset.part for subset in subsets])
    comparer = Comparer(replayer, source, rounding)
    batches = []
    for subset, scored_in_whole in zip(subsets, scored, strict=True):
        layout = layout_of(subset.whole)
        whole = ProbeBatch(subset.whole, layout, _unscored(layout, scored_in_whole))
        if subset.part is not subset.whole and _gets_same_logits(comparer, subset):
            batches.append(ChosenBatch(subset.part, layout_of(subset.part), whole.unscored[subset.rows], whole))
        else:
            batches.append(ChosenBatch(whole.call, whole.layout, whole.unscored, whole))
    return batches, comparer


def _unscored(layout: Layout, scored: Mask | None) -> Mask:
    unscored = np.zeros(layout.ids.shape, np.bool_)
    if scored is not None:
        shared = np.s_[:, : min(scored.shape[1], layout.ids.shape[1])]  # Either may lack the last column.
        unscored[shared] = holds_ahead(layout.continues, 1)[shared] & ~scored[shared]
    return unscored


@dataclass(frozen=True)
class _Subset:
    whole: Call
    rows: Ids
    part: Call
    """Those rows of `whole`."""


def _one_of_each_kind(calls: list[Call], layout_of: Callable[[Call], Layout]) -> list[Call]:
    """Padded or not, packed or not. Of each kind, the call with the longest document."""
    layouts = {call: layout_of(call) for call in calls}
    kinds: dict[tuple[bool, bool], Call] = {}
    for call in sorted(calls, key=lambda call: -(layouts[call].places * layouts[call].real).max()):
        kinds.setdefault((layouts[call].is_padded, layouts[call].is_packed), call)
    return list(kinds.values())


def _subset_of(replayer: Replayer, logits_finder: LogitsFinder, call: Call, layout: Layout) -> _Subset:
    rows = _affordable_rows(replayer, layout)
    if len(rows) < len(call.ids):
        with suppress(ValueError):  # The model may take only one batch size.
            part = logits_finder.giving_logits(call.with_only_rows(rows))
            return _Subset(logits_finder.giving_logits(call), rows, part)
    whole = logits_finder.giving_logits(call)
    return _Subset(whole, np.arange(len(whole.ids)), whole)


def _affordable_rows(replayer: Replayer, layout: Layout) -> Ids:
    """Rows that range from the shortest to the longest, and from the fewest documents to the most."""
    rows, width = layout.ids.shape
    token_cost = replayer.weight_count + _LOGIT_COST * replayer.logits_per_token
    tokens = max(_MIN_PASS_TOKENS, _PASS_COST / token_cost)
    count = min(rows, max(_MIN_ROWS, math.ceil(tokens / width)))
    order = np.lexsort((layout.real.sum(axis=1), layout.starts.sum(axis=1)))
    return np.sort(order[np.linspace(0, rows - 1, count).round().astype(int)])


def _gets_same_logits(comparer: Comparer, subset: _Subset) -> bool:
    """A few rows stand for their batch only if the rest makes no difference to them, in either mode."""
    try:
        for training in (False, True):
            in_batch = comparer.logits(subset.whole, training=training)[subset.rows]
            alone = comparer.logits(subset.part, training=training)
            if change(in_batch, alone).max() > comparer.other_shape_tolerance:
                return False
    except (Skip, *MODEL_ERRORS):
        return False
    return True
