"""Reads the start of a Trainer's first epoch. Three steps hold too few rows, and rows need no model to be read."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.rows.ledger import Ledger, SeenRows, copy_of_rows
from synthetic_zipf.sources.language import LanguageSource

_MAX_BATCHES = 1 << 11
_MAX_TOKENS = 1 << 19


class FirstEpoch(NamedTuple):
    first_batch: Any
    seen_rows: SeenRows | None
    """None if the batches are not dicts that hold token ids."""
    draws_each_index_once: bool


def read_first_epoch(loader: Any, source: LanguageSource, batches_per_step: int) -> FirstEpoch:
    ledger = Ledger(source)
    first_batch = None
    batches = tokens = 0
    for batch in islice(loader, _MAX_BATCHES):
        if first_batch is None:
            first_batch = batch
        if not isinstance(batch, Mapping) or (call := Call.of_batch(batch)).ids_name is None:
            break
        ledger.add(copy_of_rows(call), step=batches // batches_per_step)
        batches += 1
        tokens += call.ids_tensor.numel()
        if tokens >= _MAX_TOKENS:
            break
    if not batches:
        return FirstEpoch(first_batch, None, False)
    return FirstEpoch(first_batch, ledger.seen_rows(), _draws_each_index_once(loader, batches))


def _draws_each_index_once(loader: Any, batches: int) -> bool:
    """Whether the loader's sampler gives no index twice in that many batches. A stream has no indices."""
    sampler = getattr(loader, "batch_sampler", None)
    if sampler is None:
        return False
    indices = [index for batch in islice(sampler, batches) for index in batch]
    are_numbers = all(isinstance(index, int) for index in indices)
    return are_numbers and 0 < len(indices) == len(set(indices))
