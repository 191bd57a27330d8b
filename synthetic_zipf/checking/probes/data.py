"""Training must not see a row twice in one epoch, nor any row of an evaluation split."""

import math
from collections import Counter

import numpy as np

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.rows.repeats import Repeats
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.rows import RowsView

DATA_REPEATED = Fault(
    "data-repeated",
    summary="Rows come again before an epoch could have ended: in the same process, in another, or after a resume.",
    cure="Give each process and each loader worker its own rows, seed the sampler once, and on a resume skip the "
    "rows already trained on.",
    not_reported="Later epochs. Sampling with replacement. Short rows that agree by chance. Steps that a resume undid.",
    lies_in="loop",
)


@DATA_REPEATED.probe(RowsView)
def rows_come_again_too_soon(rows: RowsView) -> Evidence | None:
    """Repeats are counted among the first 262,144 documents, against what sampling with replacement would give.
    Where `check(trainer)` sees that the sampler gives no index twice, a twentieth of that is allowed."""
    repeats = rows.repeats()
    if not repeats.documents:
        raise Skip("the documents are so short that they agree by chance")
    # Chance gives fewer repeats from a larger pool. So a larger pool makes the test stricter.
    pool = rows.epoch_rows * rows.hashed_share
    pool *= tolerances.ONE_PASS_POOL_FACTOR if rows.draws_each_index_once else tolerances.POOL_SHARE
    if repeats.exceed_chance(pool):
        return _explain(rows, repeats)
    if rows.unseen_processes:
        raise Skip("only watch sees the rows of other processes")
    return None


def _explain(rows: RowsView, repeats: Repeats) -> Evidence:
    """Says where the repeats began. Raises `Skip` if training on a subset would explain them."""
    step = repeats.first_step
    text = (
        f"Of {repeats.documents:,} documents, {repeats.count:,} had come before, though an epoch has "
        f"{rows.epoch_rows:,} rows. The first came again at step {step}"
    )
    if step > 0 and any(start.step == step for start in rows.optimizer_starts):
        return Evidence(f"{text}, where training resumed.")

    if not rows.is_epoch_known and (repeats.look_like_epochs() or repeats.look_like_replacement()):
        advice = f"if you train on only about {repeats.distinct:,} rows, give the source that num_samples"
        follows_end_of_epoch = step in rows.by_process[0].steps_after_short_batch
        if repeats.look_like_one_replay() and not follows_end_of_epoch:
            return Evidence(f"{text}, and the rest in their old order; {advice}.", is_proof=False)
        raise Skip(f"rows come again as they would from a subset; {advice}")

    if len(rows.by_process) > 1 and not rows.repeats(first_process_only=True).count:
        return Evidence(f"{text}, in another process.")
    return Evidence(f"{text}.")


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
    # The least likely rows count: as many as we can take before a chance match of any of them is possible.
    prefix_nats = np.sort(rows.by_process[0].evaluation_prefix_nats)[::-1]
    tokens = sum(seen.tokens for seen in rows.by_process)
    chance_of_any_match = tokens * np.cumsum(np.exp(-prefix_nats))
    countable_nats = prefix_nats[chance_of_any_match < math.exp(-tolerances.CHANCE_NATS)]
    least_nats = countable_nats.min(initial=np.inf)

    seen_nats = {row: nats for seen in rows.by_process for row, nats in seen.evaluation_rows.items()}
    found = sorted(row for row, nats in seen_nats.items() if nats >= least_nats)
    if found:
        by_split = Counter(split for split, _ in found)
        counts = " and ".join(f"{count:,} of {split}" for split, count in by_split.items())
        split, number = found[0]
        return Evidence(f"The training batches hold evaluation rows: {counts}, such as {split} row {number}.")
    if len(countable_nats) <= tolerances.MIN_COUNTABLE_ROW_SHARE * len(prefix_nats):
        raise Skip("the source has too few evaluation rows that are long enough to recognise")
    return None
