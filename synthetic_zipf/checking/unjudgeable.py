"""Refuses a run that cannot be judged: after its first step where that shows it, and otherwise in place of a report."""

import warnings
from dataclasses import replace

import torch.distributed as dist
from torch import nn

from synthetic_zipf.checking.calls.tensors import ahead
from synthetic_zipf.checking.model.refusals import no_conversations
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.model.weights import has_unmarked_shards, sharded_modules
from synthetic_zipf.checking.recording.record import MicroBatch, Record
from synthetic_zipf.checking.rows.origin import has_other_ids, may_have_other_ids
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.checking.views.build import build_views
from synthetic_zipf.checking.views.loss_reader import ReadBatch, live_reading
from synthetic_zipf.checking.views.other_tasks import refuse_other_tasks
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.language import LanguageSource

_REMEDY = (
    "Pass the source that they came from. A script that numbers its own vocabulary must keep the source's ids, and "
    "one that tokenises text must use the source's tokenizer=."
)
_OTHER_IDS = (
    "The batches are not this source's rows, and do not have its frequencies, so its floor does not hold for them. "
    f"{_REMEDY}"
)
_FIRST_ROWS_NOT_FOUND = (
    "The first step's batches are not this source's rows. If the run goes on like that, it cannot be judged in full. "
    f"{_REMEDY}"
)


def refuse_record(model: nn.Module, source: LanguageSource, record: Record) -> None:
    refuse_failed_record(record)
    _refuse_other_tokenizer(source, record)
    if record.batches and has_other_ids(source, [batch.call.ids for batch in record.batches]):
        raise Refusal(_OTHER_IDS)
    if sharded_modules(model) and not dist.is_initialized():
        raise Refusal("A sharded model needs its process group: call report() before destroy_process_group().")


def refuse_failed_record(record: Record) -> None:
    if record.error:
        raise RuntimeError(f"The run could not be recorded, so there is no verdict.\n{record.error}")
    if record.has_unseen_gradients and not record.steps:
        raise Refusal(
            "The model was trained, but no call of it on token ids was seen. Call model(ids), without .forward or "
            "inputs_embeds. After torch.compile, watch the module that it returns. "
            "model.compile(fullgraph=True) hides every call."
        )


def refuse_first_step(model: nn.Module, source: LanguageSource, record: Record) -> None:
    """Raises a `Refusal`, or warns, if the first step shows that there can be no report. `record` holds only that."""
    refuse_failed_record(record)
    if not record.batches:
        return
    refuse_other_tasks(type(model).__name__, record.batches)
    _refuse_other_tokenizer(source, record)
    if may_have_other_ids(source, [batch.call.ids for batch in record.batches]):
        # Only a warning, since some loops warm up on made-up tokens.
        warnings.warn(_FIRST_ROWS_NOT_FOUND, stacklevel=1)
    # Other refusals take replays, which an ordinary run is spared. A sharded model cannot be replayed mid-run.
    if _looks_like_next_token_training(record.batches[0]) or sharded_modules(model) or has_unmarked_shards(model):
        return
    step = record.steps[0]
    one_batch = replace(step, passes=(replace(step.passes[0], batches=step.passes[0].batches[:1]),))
    try:
        with Replayer(model, source) as replayer:
            build_views(replayer, source, replace(record, steps=(one_batch,)), trained=None)
    except Refusal:
        raise
    except Exception:  # The loop may be in a state that allows no replay. The report will try again.
        return


def _refuse_other_tokenizer(source: LanguageSource, record: Record) -> None:
    if not isinstance(source, ChatDocuments) or not record.batches:
        return
    if not any(len(source.conversations(batch.call.ids)) for batch in record.batches):
        raise no_conversations()


def _looks_like_next_token_training(batch: MicroBatch) -> bool:
    if reading := live_reading(batch):
        ids = ReadBatch.of(batch.call, reading).call.ids
        on_own, on_next = ((reading.targets == ahead(ids, distance))[reading.scored].sum() for distance in (0, 1))
        return bool(on_own <= on_next)
    rows, width = batch.call.ids.shape
    returned_logits = bool(batch.readings)
    returned_loss = any(gradient.ndim == 0 for gradient in batch.result_gradients.values())
    returned_token_losses = any(gradient.numel() >= rows * (width - 1) for gradient in batch.result_gradients.values())
    return returned_logits or returned_loss or returned_token_losses
