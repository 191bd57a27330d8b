"""Training must not see a row twice in one epoch, and should see the next epoch in another order."""

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.probes.fault import Evidence, Fault
from synthetic_zipf.checking.rows.repeats import Repeats
from synthetic_zipf.checking.skip import Skip
from synthetic_zipf.checking.views.accumulation import batches_added_again
from synthetic_zipf.checking.views.loss_reader import live_reading
from synthetic_zipf.checking.views.rows import RowsView
from synthetic_zipf.checking.views.steps import StepsView

DATA_REPEATED = Fault(
    "data-repeated",
    summary="Rows come again before an epoch could have ended: in the same process, in another, or after a resume.",
    cure="Give each process and each loader worker its own rows, seed the sampler once, and on a resume skip the "
    "rows already trained on.",
    not_reported="One batch or a subset, over and over, is a note. Later epochs. Sampling with replacement. "
    "Short rows that agree by chance. Steps that a resume undid.",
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
    if rows.follows_unseen_steps:
        raise Skip(
            "no row came too soon here, but training began before the watch, so compare this run with an unbroken one"
        )
    return None


def _explain(rows: RowsView, repeats: Repeats) -> Evidence:
    """Says where the repeats began. It is a note if training on one batch or a subset would explain them."""
    step = repeats.first_step
    text = (
        f"Of {repeats.documents:,} documents, {repeats.count:,} had come before, though an epoch has "
        f"{rows.epoch_rows:,} rows. The first came again at step {step}"
    )
    if step > 0 and any(start.step == step for start in rows.optimizer_starts):
        return Evidence(f"{text}, where training resumed.")

    if _is_one_batch(repeats):
        cure = "Make the loader's iterator once, outside the loop, and take its next batch at each step."
        return Evidence(f"Every step trains on the same {repeats.distinct:,} documents.", cure=cure, is_note=True)

    if not rows.is_epoch_known and (repeats.look_like_epochs() or repeats.look_like_replacement()):
        advice = f"if you train on only about {repeats.distinct:,} rows, give the source that num_samples"
        follows_end_of_epoch = step in rows.by_process[0].steps_after_short_batch
        if repeats.look_like_one_replay() and not follows_end_of_epoch:
            return Evidence(f"{text}, and the rest in their old order; {advice}.", is_proof=False)
        cure = "See that the loader reads the whole split, and that an exhausted stream does not start again."
        return Evidence(f"{text}, as from a subset; {advice}.", cure=cure, is_note=True)

    if len(rows.by_process) > 1 and not rows.repeats(first_process_only=True).count:
        return Evidence(f"{text}, in another process.")
    return Evidence(f"{text}.")


@DATA_REPEATED.extra_probe(StepsView)
def micro_batches_are_one_batch(steps: StepsView) -> Evidence | None:
    """A step that adds the gradient of one batch several times is named too. Unless the losses are the same, that
    is a note, since adversarial training does it."""
    later = [batches_added_again(step) for step in steps.detailed if step.number > 0]
    if not later or not all(later):
        return None
    group = later[0][0]
    losses = {None if reading is None else reading.loss_nats for reading in map(live_reading, group)}
    is_same_loss = len(losses) == 1 and None not in losses
    return Evidence(
        f"Each step adds the gradient of the same batch {len(group)} times.",
        cure="Take a new batch for each micro-batch.",
        is_note=not is_same_loss,
    )


def _is_one_batch(repeats: Repeats) -> bool:
    """Whether the run went on for several steps, and no document was new after the first."""
    return bool(repeats.steps[-1] > repeats.steps[0] and not repeats.new_after(int(repeats.steps[0])))


EPOCHS_ALIKE = Fault(
    "epochs-alike",
    summary="A note: each epoch has the same order.",
    cure="Shuffle anew for each epoch. A DistributedSampler or a stream needs set_epoch() for that.",
    lies_in="loop",
)


@EPOCHS_ALIKE.probe(RowsView)
def rows_come_again_in_order(rows: RowsView) -> Evidence | None:
    """In the same order, nearly every document that comes again does so after the same number of others."""
    repeats = rows.repeats()
    if not repeats.documents or repeats.count < repeats.step_size or _is_one_batch(repeats):
        raise Skip("no second epoch was seen")
    if not repeats.keep_their_order():
        return None
    return Evidence(f"From step {repeats.first_step} on, the rows come again in their old order.", is_note=True)
