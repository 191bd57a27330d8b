"""Joins the records of a distributed run, so that every process reaches the same verdict by the same calls."""

from dataclasses import replace

import torch
import torch.distributed as dist

from synthetic_zipf.checking.recording.record import MicroBatch, Record


def shared_record(record: Record, device: torch.device) -> Record:
    """Every process must call this, if there are several."""
    if not (dist.is_available() and dist.is_initialized()):
        return record
    records = [record] * dist.get_world_size()
    dist.all_gather_object(records, _on_device(record, torch.device("cpu")))
    steps = [step for one in records for step in one.steps]
    joined = replace(
        records[0],
        steps=tuple(sorted(steps, key=lambda step: step.number)),
        held_tensors=frozenset(name for one in records for name in one.held_tensors),
        changed_tensors=frozenset(name for one in records for name in one.changed_tensors),
        seen_rows=tuple(rows for one in records for rows in one.seen_rows),
        error=next((one.error for one in records if one.error), ""),
    )
    return _on_device(joined, device)


def _on_device(record: Record, device: torch.device) -> Record:
    def moved(batch: MicroBatch) -> MicroBatch:
        return replace(batch, call=batch.call.map(lambda _, tensor: tensor.to(device)))

    steps = []
    for step in record.steps:
        passes = [replace(backward, batches=tuple(map(moved, backward.batches))) for backward in step.passes]
        steps.append(replace(step, passes=tuple(passes)))
    return replace(record, steps=tuple(steps))
