"""A token's logits must depend only on the tokens before it in its own document.

Each probe changes some of the tokens that the source drew (`layout.drawn`), and looks for a change where none may be.
"""

import math
from collections.abc import Iterator

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import ahead, holds_ahead
from synthetic_zipf.checking.model.batches import ProbeBatch
from synthetic_zipf.checking.model.comparer import change
from synthetic_zipf.checking.model.influence import Trial, find_leak
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.losses import LossView
from synthetic_zipf.checking.views.model import ModelView

# The passes that cut one batch in one mode: as many as these multiplications allow, within these bounds.
_CUT_MULTIPLICATIONS = 1e10
_MIN_CUT_PASSES, _MAX_CUT_PASSES = 2, 128

SEES_FUTURE = Fault(
    "sees-future",
    summary="A position's logits depend on later tokens.",
    cure="Make attention causal. A padding mask or custom mask must be combined with the causal one, not replace it. "
    "No norm, pooling or convolution may reach ahead.",
    not_reported="A prefix that sees itself, as long as the loss leaves it out.",
    lies_in="model",
)


@SEES_FUTURE.probe(ModelView)
def later_tokens_matter(model: ModelView) -> Evidence | None:
    """Each row is cut, and the tokens after the cut are changed, in both modes, with and without padding. Every
    position gets a cut, or an even sample of them in a large model. Positions that the loss leaves out may
    change. A model that clearly beats the true distribution on held-out rows is also named, since no causal model
    can."""
    for kind, batch in _batches_by_kind(model).items():
        trials = _cut_trials(batch, _affordable_passes(model, batch))
        if leak := find_leak(model.comparer, batch.call, batch.layout, trials):
            return Evidence(f"In {kind} rows, changing later tokens {leak}.")
    score = model.score
    lead_nats = (score.true - score.model) * score.tokens
    if lead_nats > tolerances.MAX_LEAD_NATS:
        return Evidence(
            f"The model beats the true distribution by {lead_nats:,.0f} nats on {score.tokens:,} tokens it has never "
            f"seen. A causal model does that with probability below exp(-{tolerances.MAX_LEAD_NATS})."
        )
    return None


def _batches_by_kind(model: ModelView) -> dict[str, ProbeBatch]:
    """Padded and unpadded batches take different paths through most models. A kind that the run lacks is made up."""
    template = model.template
    lengths = np.linspace(template.width // 2 + 1, template.width, template.rows)
    calls = model.documents_call, template.fill(model.documents, np.arange(template.width) < lengths[:, None])
    unscored = template.spread(template.unscored, template.has_room, np.zeros_like(template.call.ids, np.bool_))
    made_up = [ProbeBatch(call, Layout.of_call(model.source, call), unscored) for call in calls]
    by_kind: dict[str, ProbeBatch] = {}
    for batch in [*model.batches, *made_up]:
        kind = "packed" if batch.layout.is_packed else "padded" if batch.layout.is_padded else "unpadded"
        by_kind.setdefault(kind, batch)
    return by_kind


def _affordable_passes(model: ModelView, batch: ProbeBatch) -> int:
    """At least enough to make one cut for each row that the run's batch had."""
    affordable = int(_CUT_MULTIPLICATIONS / (model.weight_count * batch.layout.ids.size + 1))
    for_each_row = math.ceil(len(model.batches[0].whole.call.ids) / len(batch.layout.ids))
    return min(max(affordable, for_each_row, _MIN_CUT_PASSES), _MAX_CUT_PASSES)


def _cut_trials(batch: ProbeBatch, passes: int) -> Iterator[Trial]:
    """Each trial cuts each row once. The cuts are shared out among the rows that have a token there."""
    layout = batch.layout
    rows, width = layout.ids.shape
    cuts = np.unique(np.linspace(1, width - 1, min(width, passes * rows)).astype(int))
    cuts_of_row: list[list[int]] = [[] for _ in range(rows)]
    for cut in cuts[::-1]:  # Late cuts first, since only long rows can take them.
        able_rows = np.flatnonzero(layout.drawn[:, cut] & layout.real[:, cut - 1])
        if len(able_rows):
            least_busy = min(able_rows, key=lambda row: len(cuts_of_row[row]))
            cuts_of_row[least_busy].append(cut)
    for turn in range(min(passes, max(map(len, cuts_of_row)))):
        this_turn = [own[turn % len(own)] if own else width // 2 for own in cuts_of_row]
        is_later = np.arange(width) >= np.array(this_turn)[:, None]
        yield Trial(changed=is_later & layout.drawn, protected=~is_later & ~batch.unscored)


ROWS_LEAK = Fault(
    "rows-leak",
    summary="Logits depend on other rows of the batch.",
    cure="Let nothing mix along the batch axis: look for a view in place of a transpose, batch_first=False, batch "
    "normalisation, positions that count along the batch, or a limit on each expert's tokens. The model "
    "must take ids as (rows, positions).",
    not_reported="Rounding in a mixture of experts.",
    lies_in="model",
)


@ROWS_LEAK.probe(ModelView)
def other_rows_matter(model: ModelView) -> Evidence | None:
    """Half of the rows are changed, in both modes, and the others must not notice. Then the rows change places."""
    batch = max(model.batches, key=lambda batch: len(batch.call.ids))
    numbers = np.arange(len(batch.call.ids))[:, None]
    if len(numbers) == 1:
        raise Skip("each batch has one row")
    is_odd, is_late = numbers % 2 == 1, numbers >= len(numbers) // 2
    halves = np.unique([is_odd, ~is_odd, is_late, ~is_late], axis=0)
    trials = [Trial(changed=half & batch.layout.drawn, protected=~half) for half in halves]
    if leak := find_leak(model.comparer, batch.call, batch.layout, trials, across_rows=True):
        return Evidence(f"Changing other rows of the batch {leak}.")
    if not batch.call.can_move_tokens:
        return None
    moved = _change_in_other_places(model, batch)
    if moved > model.comparer.other_shape_tolerance:
        return Evidence(f"In another place in the batch, a row gets logits that differ by {moved:.2g} of their spread.")
    return None


def _change_in_other_places(model: ModelView, batch: ProbeBatch) -> float:
    count = len(batch.call.ids)
    order = np.roll(np.arange(count), count // 2)
    before = model.comparer.logits(batch.call)[order]
    after = model.comparer.logits(batch.call.with_only_rows(order))
    return float(np.quantile(change(before, after)[batch.layout.real[order]], tolerances.TYPICAL_QUANTILE))


PADDING_LEAKS = Fault(
    "padding-leaks",
    summary="Padding changes the logits of real tokens, as when left padding shifts their positions.",
    cure="Pad on the right. To pad on the left, pass attention_mask, and position_ids that count from each row's "
    "first real token.",
)


@PADDING_LEAKS.probe(ModelView)
def padding_matters(model: ModelView) -> Evidence | None:
    """The ids under the mask are changed. Then each document is moved to the start of a row that has no padding."""
    batches = [batch for batch in model.batches if batch.layout.is_padded]
    if not batches:
        raise Skip("no batch has padding")
    for batch in batches:
        call, layout = batch.call, batch.layout
        trial = Trial(changed=layout.padding, protected=layout.real)
        if call.masks and (leak := find_leak(model.comparer, call, layout, [trial])):
            return Evidence(f"Changing the ids of the padding {leak}.")
        if not call.can_move_tokens and layout.padding[:, 0].any():
            raise Skip("the call has arguments that cannot be moved along with the tokens")
        if call.can_move_tokens and not layout.is_packed:
            moved = _change_without_padding(model, batch)
            if moved > model.comparer.other_shape_tolerance:
                return Evidence(
                    f"Without their padding, documents get logits that differ by {moved:.2g} of their spread."
                )
    return None


def _change_without_padding(model: ModelView, batch: ProbeBatch) -> float:
    """How far the logits of padded rows typically move, once ordinary tokens after the document replace the padding."""
    call, layout = batch.call, batch.layout
    rows = np.arange(len(call.ids))[:, None]
    padding_last = rows, np.argsort(layout.padding, axis=1, kind="stable")
    ids = model.comparer.other_tokens(call.ids[padding_last], layout.padding[padding_last])
    extras = {name: call.per_token[name][padding_last] for name in call.unknown_arguments}
    unpadded = call.with_documents(ids, np.ones_like(layout.real)).with_arrays(extras)

    moved = change(model.comparer.logits(call)[padding_last], model.comparer.logits(unpadded))
    row_had_padding = layout.padding.any(axis=1, keepdims=True)
    return float(np.median(moved[layout.real[padding_last] & row_had_padding]))


DOCUMENTS_LEAK = Fault(
    "documents-leak",
    summary="The documents of a packed row see each other, or one is predicted from the one before.",
    cure="Give the model position_ids that restart, no attention_mask and use_cache=False, and set the label of each "
    "document's first token to -100. With a Trainer, pass data_collator=default_data_collator, and under "
    "transformers 4 set model.config.use_cache = False.",
    not_reported="A stream of documents joined by EOS alone, in which every token is scored, is not judged.",
    lies_in="loop",  # A callback that generates samples may leave the cache on.
)


@DOCUMENTS_LEAK.probe(ModelView)
def earlier_documents_matter(model: ModelView) -> Evidence | None:
    """Each row's first documents are changed, and the later ones must not notice."""
    batches = [batch for batch in model.batches if batch.layout.is_packed]
    if not batches:
        raise Skip("no batch marks several documents in a row")
    for batch in batches:
        number_in_row = np.cumsum(batch.layout.starts, axis=1)
        most = int(number_in_row.max())
        trials = [
            Trial(changed=(number_in_row <= count) & batch.layout.drawn, protected=number_in_row > count)
            for count in {1, most // 2, most - 1}
        ]
        if leak := find_leak(model.comparer, batch.call, batch.layout, trials):
            return Evidence(f"Changing a row's earlier documents {leak}, in a later one.{_likely_cause(model, batch)}")
    return None


def _likely_cause(model: ModelView, batch: ProbeBatch) -> str:
    marked_starts = Layout.of_call(model.source, batch.call).starts
    if (batch.layout.starts & ~marked_starts).any():
        cause = "no position_ids that restart with each document"
    elif "attention_mask" in batch.call.per_token:
        cause = "an attention_mask, which overrides the position_ids"
    elif model.uses_cache(batch.call):
        cause = "no use_cache=False"
    else:
        return ""
    collator = f" (the collator is {model.collator})" if model.collator else ""
    return f" The model gets {cause}{collator}."


@DOCUMENTS_LEAK.extra_probe(LossView)
def first_tokens_are_scored(losses: LossView) -> Evidence | None:
    """The gradient shows whether a document's first token is a target."""
    count = 0
    for loss in losses.batches:
        scored_before_start = holds_ahead(loss.layout.starts, 1) & loss.layout.real & loss.reading.scored
        aims_at_start = (loss.reading.targets == ahead(loss.layout.ids, 1))[scored_before_start]
        if aims_at_start.size and aims_at_start.mean() > tolerances.NEARLY_ALL:
            count += aims_at_start.size
    if not count:
        return None
    cure = "Set the label of each document's first token to -100, as a packed source's own labels do."
    return Evidence(f"The loss predicts {count} documents from the ones before.", cure=cure)
