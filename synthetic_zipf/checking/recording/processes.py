"""Joins the records of a distributed run, so that every process reaches the same verdict by the same calls."""

import pickle
import time
from dataclasses import replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from synthetic_zipf.checking.recording.record import MicroBatch, Record
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.checking.torch_internals import default_store

T = TypeVar("T")

_CHUNK_BYTES = 1 << 22
"""A TCP store takes at most 8 MiB in one value."""
_ROLL_CALL_SECONDS, _POLL_SECONDS = 30, 0.01


class Processes:
    """The processes of a run. They talk through torch's store, which outlives `destroy_process_group()`."""

    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        self._store: Any = None

    def find(self) -> None:
        """Call it now and then, since a loop may set up its process group late, and destroy it early."""
        if dist.is_available() and dist.is_initialized():
            self._store = default_store()
            self.rank, self.count = dist.get_rank(), dist.get_world_size()
            self._store.set(f"synthetic_zipf/present/{self.rank}", "")

    def call_roll(self) -> None:
        """Raises a `Refusal` if some process is not watched, since the others would wait for it without end."""
        keys = [f"synthetic_zipf/present/{rank}" for rank in range(self.count)]
        deadline = time.monotonic() + _ROLL_CALL_SECONDS
        while self.count > 1 and not self._store.check(keys):
            if time.monotonic() > deadline:
                raise Refusal(
                    f"Not all of the {self.count} processes are watched. Enter the block in each. For a script that "
                    "starts its own processes, start them with torchrun instead."
                )
            time.sleep(_POLL_SECONDS)

    def gather(self, item: T) -> list[T]:
        """Every process must call this. Each gets the items of all, in the order of their ranks."""
        if self.count == 1:
            return [item]
        self.call_roll()
        store = self._store
        turn = store.add(f"synthetic_zipf/turns/{self.rank}", 1)
        keys = [f"synthetic_zipf/{turn}/{rank}" for rank in range(self.count)]
        self._send(keys[self.rank], pickle.dumps(item))
        items = [pickle.loads(b"".join(map(store.get, self._chunk_keys(key)))) for key in keys]
        store.set(f"{keys[self.rank]}/done", "")
        if self.rank == 0:  # It may hold the store, so it must not end before the others have read.
            store.wait([f"{key}/done" for key in keys])
            for key in keys:
                for used in (*self._chunk_keys(key), key, f"{key}/done"):
                    store.delete_key(used)
        return items

    def _send(self, key: str, content: bytes) -> None:
        starts = range(0, len(content), _CHUNK_BYTES)
        for number, start in enumerate(starts):
            self._store.set(f"{key}/{number}", content[start : start + _CHUNK_BYTES])
        self._store.set(key, str(len(starts)))

    def _chunk_keys(self, key: str) -> list[str]:
        """Waits until the content under `key` has been sent."""
        return [f"{key}/{number}" for number in range(int(self._store.get(key)))]


def shared_record(record: Record, processes: Processes, device: torch.device) -> Record:
    """Every process must call this, if there are several."""
    if processes.count == 1:
        return record
    records = processes.gather(_on_device(record, torch.device("cpu")))
    steps = [step for one in records for step in one.steps]
    joined = replace(
        records[0],
        steps=tuple(sorted(steps, key=lambda step: step.number)),
        held_tensors=frozenset(name for one in records for name in one.held_tensors),
        tensors_with_rate=frozenset(name for one in records for name in one.tensors_with_rate),
        checksums=tuple(sums for one in records for sums in one.checksums),
        steps_in_eval_mode=tuple(sorted({step for one in records for step in one.steps_in_eval_mode})),
        figures=tuple(figures for one in records for figures in one.figures),
        seen_rows=tuple(rows for one in records for rows in one.seen_rows),
        evaluated_rows=tuple(rows for one in records for rows in one.evaluated_rows),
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
