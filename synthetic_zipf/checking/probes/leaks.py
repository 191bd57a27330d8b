"""A token's logits must be those that it gets in its document alone."""

from collections.abc import Iterator

import numpy as np

from synthetic_zipf.checking.calls import Call, ahead
from synthetic_zipf.checking.case import Case, Skip
from synthetic_zipf.checking.influence import change, find_leak, other_tokens, tolerance, watched
from synthetic_zipf.checking.layout import Layout
from synthetic_zipf.checking.probes.probe import Outcome, probe
from synthetic_zipf.checking.report import Finding
from synthetic_zipf.sources.documents.boundaries import Mask

_BOUND_NATS = 25
_MAX_PASSES, _MULTIPLICATIONS = 128, 1e10


@probe(
    "sees-future",
    fault="A position's logits depend on later tokens.",
    cure="Make attention causal. A padding mask or custom mask must be combined with the causal one, not replace it. "
    "No norm, pooling or convolution may reach ahead.",
)
def sees_future(case: Case) -> Outcome:
    """The tokens after a cut are changed, in both modes, with and without padding. Every position gets a cut, or an
    even sample of them in a large model. Also, a causal model beats the true distribution by 25 nats in total with
    probability under exp(-25)."""
    for kind, call, layout in _calls_of_each_kind(case):
        if leak := find_leak(case, call, layout, _cuts(case, layout)):
            return f"In {kind} rows, changing later tokens {leak}."
    if (lead := (case.score.true - case.score.model) * case.score.tokens) > _BOUND_NATS:
        return (
            f"The model beats the true distribution by {lead:,.0f} nats on {case.score.tokens:,} tokens it has never "
            f"seen. A causal model does that with probability below exp(-{_BOUND_NATS})."
        )
    return None


def _calls_of_each_kind(case: Case) -> Iterator[tuple[str, Call, Layout]]:
    """Padded and unpadded batches take different paths through most models."""
    mould = case.mould
    ids = other_tokens(case, np.zeros((mould.rows, mould.width), np.int64))
    lengths = np.linspace(mould.width // 2 + 1, mould.width, mould.rows)[:, None]
    made = [mould.pour(ids)[0], mould.pour(ids, np.arange(mould.width) < lengths)[0]]
    seen = set()
    for call, layout in [*case.calls, *((call, Layout.of_call(case.source, call)) for call in made)]:
        kind = "packed" if layout.is_packed else "padded" if layout.padding.any() else "unpadded"
        if kind not in seen:
            seen.add(kind)
            yield kind, call, layout


def _cuts(case: Case, layout: Layout) -> Iterator[tuple[Mask, Mask]]:
    """Each pass cuts each row once. A cut goes to a row that has a token there."""
    passes = int(np.clip(_MULTIPLICATIONS / (case.replayer.weights * layout.ids.size + 1), 2, _MAX_PASSES))
    rows, width = layout.ids.shape
    columns = np.arange(width)
    cuts: list[list[int]] = [[] for _ in range(rows)]
    for cut in np.unique(np.linspace(1, width - 1, min(width, passes * rows)).astype(int))[::-1]:
        if len(able := np.flatnonzero(layout.drawn[:, cut] & layout.real[:, cut - 1])):
            cuts[min(able, key=lambda row: len(cuts[row]))].append(cut)
    for turn in range(min(passes, max(map(len, cuts)))):
        later = columns >= np.array([row[turn % len(row)] if row else width // 2 for row in cuts])[:, None]
        yield later & layout.drawn, ~later


@probe(
    "rows-leak",
    fault="Logits depend on other rows of the batch.",
    cure="Let nothing mix along the batch axis: look for a view in place of a transpose, batch_first=False, batch "
    "normalisation, positions that count along the batch, or a limit on each expert's tokens. The model "
    "must take ids as (rows, positions).",
    honest="Rounding in a mixture of experts.",
    unless=("eval-not-repeatable",),
)
def rows_leak(case: Case) -> Outcome:
    """Half of the rows are changed, and the others watched, in both modes. Then the rows change places."""
    call, layout = max(case.calls, key=lambda pair: len(pair[0].ids))
    if len(call.ids) == 1:
        raise Skip("each batch has one row")
    rows = np.arange(len(call.ids))[:, None]
    halves = [rows % 2 == 0, rows % 2 == 1, rows < len(rows) // 2, rows >= len(rows) // 2]
    if leak := find_leak(case, call, layout, [(half & layout.drawn, ~half) for half in halves], within_row=False):
        return f"Changing other rows of the batch {leak}."
    if call.riders is not None and (moved := _in_other_places(case, call, layout)) > tolerance(case, reshaped=True):
        return f"In another place in the batch, a row gets logits that differ by {moved:.2g} of their spread."
    return None


def _in_other_places(case: Case, call: Call, layout: Layout) -> float:
    shift = len(call.ids) // 2
    rolled = call.map(lambda _, tensor: tensor.roll(shift, 0) if tensor.ndim else tensor)
    before, after = (watched(case, case.replayer.logits(one)) for one in (call, rolled))
    return float(np.quantile(change(before, np.roll(after, -shift, 0))[layout.real], 0.75))


@probe(
    "padding-leaks",
    fault="Padding changes the logits of real tokens, as when left padding shifts their positions.",
    cure="Pad on the right. To pad on the left, pass attention_mask, and position_ids that count from each row's "
    "first real token.",
    unless=("sees-future", "rows-leak"),
)
def padding_leaks(case: Case) -> Outcome:
    """The ids under the mask are changed. Then each document is moved to the start of a row that has no padding."""
    padded = [(call, layout) for call, layout in case.calls if layout.padding.any()]
    if not padded:
        raise Skip("no batch has padding")
    for call, layout in padded:
        if call.masks and (leak := find_leak(case, call, layout, [(layout.padding, layout.real)])):
            return f"Changing the ids of the padding {leak}."
        if call.riders is None and layout.padding[:, 0].any():
            raise Skip("the call has arguments that cannot be moved along with the tokens")
        if call.riders is not None and not layout.is_packed and (moved := _without_padding(case, call, layout)):
            return f"Without their padding, documents get logits that differ by {moved:.2g} of their spread."
    return None


def _without_padding(case: Case, call: Call, layout: Layout) -> float:
    """How far the logits typically move in the row where they move most, if that is more than rounding."""
    order = np.argsort(layout.padding, axis=1, kind="stable")
    ids = np.take_along_axis(call.ids, order, axis=1)
    real, padding = (np.take_along_axis(mask, order, axis=1) for mask in (layout.real, layout.padding))
    alone = call.with_rows(other_tokens(case, ids, padding), np.ones_like(real))
    alone = alone.with_arrays({name: np.take_along_axis(call.per_token[name], order, 1) for name in call.riders or ()})
    before = np.take_along_axis(watched(case, case.replayer.logits(call)), order[..., None], axis=1)
    moved = change(before, watched(case, case.replayer.logits(alone)))
    typical = float(np.median(moved[real & padding.any(axis=1, keepdims=True)]))
    return typical if typical > tolerance(case, reshaped=True) else 0


@probe(
    "documents-leak",
    fault="The documents of a packed row see each other, or one is predicted from the one before.",
    cure="Give the model position_ids that restart, no attention_mask and use_cache=False, and set the label of each "
    "document's first token to -100. With a Trainer, pass data_collator=default_data_collator, and under "
    "transformers 4 set model.config.use_cache = False.",
    honest="A stream of documents joined by EOS alone, in which every token is scored, is not judged.",
)
def documents_leak(case: Case) -> Outcome:
    """Each row's first document is changed, and the later ones watched. The gradient shows whether starts are
    scored."""
    packed = [(call, layout) for call, layout in case.calls if layout.is_packed]
    if not packed:
        raise Skip("no batch marks several documents in a row")
    for call, layout in packed:
        number = np.cumsum(layout.starts, axis=1)
        most = int(number.max())
        trials = [((number <= n) & layout.drawn, number > n) for n in {1, most // 2, most - 1}]
        if leak := find_leak(case, call, layout, trials):
            return f"Changing a row's earlier documents {leak}, in a later one.{_culprit(case, call, layout)}"
    if starts := _scored_starts(case):
        cure = "Set the label of each document's first token to -100, as a packed source's own labels do."
        return Finding("documents-leak", f"The loss predicts {starts} documents from the ones before.", cure=cure)
    return None


def _culprit(case: Case, call: Call, layout: Layout) -> str:
    if (Layout.of_call(case.source, call).starts < layout.starts).any():
        cause = "no position_ids that restart with each document"
    elif "attention_mask" in call.per_token:
        cause = "an attention_mask, which overrides the position_ids"
    elif call.keywords.get("use_cache", getattr(getattr(case.replayer.model, "config", None), "use_cache", False)):
        cause = "no use_cache=False"
    else:
        return ""
    return f" The model gets {cause}{case.record.collator and f' (the collator is {case.record.collator})'}."


def _scored_starts(case: Case) -> int:
    count = 0
    for loss in case.cross_entropies:
        before_start = (ahead(loss.layout.starts, 1) == 1) & loss.layout.real & loss.reading.scored
        is_next = loss.reading.targets == ahead(loss.layout.ids, 1)
        count += int(before_start.sum()) if before_start.any() and is_next[before_start].mean() > 0.9 else 0
    return count
