"""Which documents a run trained on, and when, in a fixed amount of memory."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from synthetic_zipf.checking.calls import POSITION_NAMES, Call, counts, real_value
from synthetic_zipf.checking.layout import Layout
from synthetic_zipf.checking.recognition import OPENING, Openings, hashes, surprise_nats
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.language import LanguageSource

MAX_DOCUMENTS = 1 << 18
ENTRY = np.dtype([("key", np.uint64), ("step", np.int32)])

_WAITING_TOKENS = 1 << 15
_MAX_NOTES = 1 << 10


@dataclass(frozen=True)
class Sightings:
    """What a ledger holds at the end."""

    entries: NDArray[np.void]
    """The first documents in order, without those so likely that two might agree by chance."""
    documents: int
    """How many documents the entries were chosen from."""
    tokens: int
    resumes: tuple[int, ...]
    """The steps at which an optimizer was new or had just been loaded."""
    after_short: tuple[int, ...]
    """The steps that follow a smaller batch, such as an epoch's last."""
    evaluation_rows: dict[tuple[str, int], float]
    """By split and number, with how unlikely each row's opening is, in nats."""
    known_nats: Floats
    """The same figure for every evaluation row that was looked for."""


class Ledger:
    """Takes batches as they come, and reads them in bulk, so that a device is seldom waited for."""

    def __init__(self, source: LanguageSource) -> None:
        self._source = source
        self._waiting: list[tuple[Tensor, int]] = []
        self._entries = np.empty(MAX_DOCUMENTS, ENTRY)
        self._size = self._documents = self._tokens = self._waiting_tokens = 0
        self._evaluation_rows: dict[tuple[str, int], float] = {}
        self._resumes: list[int] = []
        self._after_short: deque[int] = deque(maxlen=_MAX_NOTES)
        self._last_rows = math.inf

    @property
    def is_full(self) -> bool:
        return self._size == MAX_DOCUMENTS

    @staticmethod
    def copy_of(call: Call) -> Tensor:
        """A call's ids, mask and position ids. A mask of -1 stands for none."""
        ids = call.tensors[str(call.ids_name)]
        given = {name: tensor for name, tensor in call.tensors.items() if tensor.shape == ids.shape}
        positions = next((given[name] for name in POSITION_NAMES if name in given), None)
        parts = ids, given.get("attention_mask"), positions
        return torch.stack([torch.full_like(ids, -1) if part is None else part.to(ids) for part in parts])

    def add(self, batch: Tensor, step: int) -> None:
        if batch.shape[1] > self._last_rows:
            self._after_short.append(step)
        self._last_rows = batch.shape[1]
        self._waiting.append((batch, step))
        self._waiting_tokens += batch[0].numel()
        if self._waiting_tokens >= _WAITING_TOKENS:
            self._read_waiting()

    def resume(self, step: int, back_to: int) -> None:
        """Notes a resume. The steps from `back_to` until `step` were undone, and their rows may come again."""
        self._read_waiting()
        entries = self._entries[: self._size]
        kept = entries[(entries["step"] < back_to) | (entries["step"] >= step)]
        self._documents = self._documents * len(kept) // max(self._size, 1)
        self._size = len(kept)
        self._entries[: self._size] = kept
        if len(self._resumes) < _MAX_NOTES:
            self._resumes.append(step)

    def sightings(self) -> Sightings:
        self._read_waiting()
        entries = self._entries[: self._size].copy()
        known = np.concatenate([[], *(openings.nats for openings in self._evaluation.values())])
        steps = tuple(self._resumes), tuple(self._after_short)
        return Sightings(entries, self._documents, self._tokens, *steps, dict(self._evaluation_rows), known)

    @cached_property
    def _evaluation(self) -> dict[str, Openings]:
        return {split: Openings(self._source, split) for split in self._source.split_sizes if split != "train"}

    def _read_waiting(self) -> None:
        waiting, self._waiting, self._waiting_tokens = self._waiting, [], 0
        for _, group in groupby(waiting, lambda item: (item[0].shape[2], item[0].device)):
            batches, steps = zip(*group, strict=True)
            ids, mask, positions = torch.cat(batches, dim=1).cpu().long().numpy()
            self._tokens += ids.size
            for split, openings in self._evaluation.items():
                self._evaluation_rows |= {(split, number): openings.nats[number] for _, number in openings.find(ids)}
            if not self.is_full:
                real = None if mask.min() < 0 else (mask != 0) == (real_value(ids, mask) != 0)
                layout = Layout.of(self._source, ids, real, positions if counts(positions) else None)
                self._enter(layout, np.repeat(steps, [batch.shape[1] for batch in batches]))

    def _enter(self, layout: Layout, row_steps: NDArray[np.int64]) -> None:
        width = min(OPENING, self._source.seq_len, layout.ids.shape[1])
        ids, drawn = layout.unpacked(layout.ids, width=width), layout.unpacked(layout.drawn, width=width)
        entries = np.empty(len(ids), ENTRY)
        entries["key"], entries["step"] = hashes(ids, drawn), row_steps[np.nonzero(layout.starts)[0]]
        nats = surprise_nats(self._source, {"input_ids": ids, "attention_mask": drawn}).sum(axis=1)
        entries = entries[nats > math.log(self._source.num_samples) + 6][: MAX_DOCUMENTS - self._size]
        self._entries[self._size : self._size + len(entries)] = entries
        self._size += len(entries)
        self._documents += len(ids)
