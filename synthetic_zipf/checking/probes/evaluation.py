"""Training and evaluation must keep to their own rows."""

import math
from collections import Counter

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.rows.ledger import SeenRows
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.rows import RowsView

EVAL_DATA_TRAINED = Fault(
    "eval-data-trained",
    summary="A `validation` or `test` row got a gradient.",
    cure="Train on the train split alone, and evaluate under torch.no_grad().",
    not_reported="Short rows that agree by chance.",
    lies_in="loop",
)


@EVAL_DATA_TRAINED.probe(RowsView)
def evaluation_rows_are_seen(rows: RowsView) -> Evidence | None:
    """The first tokens of each evaluation row are looked for at every position of every training batch. A row counts
    only if it is too unlikely to turn up by chance, which takes about 30 nats."""
    found = _held_out_rows_in(rows.by_process)
    if not found:
        return None
    by_split = Counter(split for split, _ in found)
    counts = " and ".join(f"{count:,} of {split}" for split, count in by_split.items())
    split, number = found[0]
    return Evidence(f"The training batches hold evaluation rows: {counts}, such as {split} row {number}.")


def _held_out_rows_in(by_process: tuple[SeenRows, ...]) -> list[tuple[str, int]]:
    """The split and number of each. Raises `Skip` if there are none, but too few could have been recognised."""
    # The least likely rows count: as many as we can take before a chance match of any of them is possible.
    prefix_nats = np.sort(by_process[0].evaluation_prefix_nats)[::-1]
    tokens = sum(seen.tokens for seen in by_process)
    chance_of_any_match = tokens * np.cumsum(np.exp(-prefix_nats))
    countable_nats = prefix_nats[chance_of_any_match < math.exp(-tolerances.CHANCE_NATS)]
    least_nats = countable_nats.min(initial=np.inf)

    seen_nats = {row: nats for seen in by_process for row, nats in seen.evaluation_rows.items()}
    found = sorted(row for row, nats in seen_nats.items() if nats >= least_nats)
    if not found and len(countable_nats) <= tolerances.MIN_COUNTABLE_ROW_SHARE * len(prefix_nats):
        raise Skip("the source has too few evaluation rows that are long enough to recognise")
    return found


EVALUATES_ON_TRAIN = Fault(
    "evaluates-on-train",
    summary="A note: evaluation saw training rows, and no held-out ones.",
    cure="Evaluate on the validation split.",
    not_reported="Evaluation on both kinds of row.",
    lies_in="loop",
)


@EVALUATES_ON_TRAIN.probe(RowsView)
def evaluation_sees_only_training_rows(rows: RowsView) -> Evidence | None:
    """Evaluation is any call in evaluation mode without gradients, once training has begun. Its documents are looked
    for among those that got a gradient, and among the `validation` and `test` rows."""
    if not rows.evaluated:
        raise Skip("no evaluation was seen")
    if _held_out_rows_in(rows.evaluated):
        return None
    evaluated = np.unique(np.concatenate([seen.hashes for seen in rows.evaluated]))
    trained = np.count_nonzero(np.isin(evaluated, np.concatenate([seen.hashes for seen in rows.by_process])))
    if trained <= tolerances.MIN_TRAINED_SHARE * len(evaluated):
        raise Skip("evaluation saw neither rows that were trained on, nor those of the validation or test split")
    return Evidence(
        f"Of the {len(evaluated):,} documents in evaluation, {trained:,} were trained on, and none is a validation "
        "or test row.",
        is_note=True,
    )
