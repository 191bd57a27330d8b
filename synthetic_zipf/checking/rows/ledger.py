"""Notes which documents a run trained on, and at which steps, in a fixed amount of memory."""

import math
from collections import Counter, deque
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from synthetic_zipf.checking import tolerances
from synthetic_zipf.checking.calls.call import POSITION_NAMES, Call, count_up, value_of_real_tokens
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.rows.hashing import Hashes, WindowHashes, row_hashes, scrambled
from synthetic_zipf.checking.rows.row_finder import MAX_PREFIX, RowFinder, surprise_nats
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX
from synthetic_zipf.sampling.draws import Floats
from synthetic_zipf.sources.configs.chat_documents import ChatDocuments
from synthetic_zipf.sources.documents.boundaries import Mask
from synthetic_zipf.sources.language import LanguageSource

MAX_DOCUMENTS = 1 << 18
TABULATED_STEPS = 1 << 12
"""The steps for which a run keeps its figures, and a digest of their rows."""

_WAITING_TOKENS, _MAX_WAITING_TOKENS = 1 << 15, 1 << 20
_MAX_SHORT_BATCHES = 1 << 10


@dataclass(frozen=True)
class SeenRows:
    """What the ledger of one process holds."""

    hashes: Hashes
    """Of the first documents, in order. A document is left out if it is so likely that two might agree by chance."""
    steps: Ids
    """The step of each hash."""
    hashed_share: float
    """The share of those first documents that were not left out."""
    tokens: int
    rows_by_step: Ids
    """For each of the first `TABULATED_STEPS`."""
    digests: Hashes
    """For the same steps, the sum of their documents' hashes. So neither order nor padding changes it."""
    steps_after_short_batch: tuple[int, ...]
    """The steps that follow a batch with fewer rows, such as an epoch's last."""
    evaluation_rows: dict[tuple[str, int], float]
    """The rows of the evaluation splits that were seen, by split and number, with their `prefix_nats`."""
    evaluation_prefix_nats: Floats
    """The same figure for every evaluation row that was looked for."""


class BatchRows(NamedTuple):
    """A copy of a call's tokens. It stays on the device."""

    ids: Tensor
    mask: Tensor | None = None
    positions: Tensor | None = None


class _Waiting(NamedTuple):
    batch: BatchRows
    step: int

    @property
    def form(self) -> tuple[object, ...]:
        """Batches of the same form can be joined."""
        ids, mask, positions = self.batch
        return ids.shape[1], ids.device, mask is None, positions is None


class _Documents(NamedTuple):
    """The first tokens of some documents, one in each row."""

    ids: Ids
    drawn: Mask
    steps: Ids


def copy_of_rows(call: Call) -> BatchRows:
    ids = call.ids_tensor
    given = {name: tensor for name, tensor in call.tensors.items() if tensor.shape == ids.shape}
    mask = given.get("attention_mask")
    positions = next((given[name] for name in POSITION_NAMES if name in given), None)
    return BatchRows(ids.clone(), *(None if part is None else part.to(ids, copy=True) for part in (mask, positions)))


def _without_reruns(step: list[_Waiting]) -> list[_Waiting]:
    """R-Drop, SAM and L-BFGS take each batch of a step through the model several times. Then each counts once."""
    if len(step) == 1:
        return step
    keys = [item.batch.ids.cpu().numpy().tobytes() for item in step]
    is_rerun = min(Counter(keys).values()) > 1
    return list(dict(zip(keys, step, strict=True)).values()) if is_rerun else step


def _concatenated(parts: tuple[Any, ...]) -> Ids | None:
    """The same part of several batches, which either all have it or all lack it."""
    return None if parts[0] is None else torch.cat(parts).cpu().long().numpy()


class Ledger:
    """Takes batches as they come, and reads many at once, so that the run seldom waits for its device."""

    def __init__(self, source: LanguageSource) -> None:
        self._source = source
        self._latest_rows = math.inf
        self._waiting: list[_Waiting] = []
        self._waiting_tokens = 0
        self._hashes = np.empty(MAX_DOCUMENTS, np.uint64)
        self._steps = np.empty(MAX_DOCUMENTS, np.int64)
        self._rows_by_step = np.zeros(TABULATED_STEPS, np.int64)
        self._digests = np.zeros(TABULATED_STEPS, np.uint64)
        self._hashed = self._documents = self._tokens = 0
        self._steps_after_short_batch: deque[int] = deque(maxlen=_MAX_SHORT_BATCHES)
        self._evaluation_rows: dict[tuple[str, int], float] = {}

    def add(self, batch: BatchRows, step: int) -> None:
        # A step is read as a whole, unless it is huge.
        begins_step = bool(self._waiting) and self._waiting[-1].step != step
        if self._waiting_tokens >= (_WAITING_TOKENS if begins_step else _MAX_WAITING_TOKENS):
            self._read_waiting()
        rows, width = batch.ids.shape
        if self._latest_rows < rows:
            self._steps_after_short_batch.append(step)
        self._latest_rows = rows
        self._waiting.append(_Waiting(batch, step))
        self._waiting_tokens += rows * width

    def seen_rows(self) -> SeenRows:
        self._read_waiting()
        looked_for = [finder.prefix_nats for finder in self._evaluation_finders.values()]
        return SeenRows(
            hashes=self._hashes[: self._hashed].copy(),
            steps=self._steps[: self._hashed].copy(),
            hashed_share=self._hashed / max(self._documents, 1),
            tokens=self._tokens,
            rows_by_step=self._rows_by_step.copy(),
            digests=self._digests.copy(),
            steps_after_short_batch=tuple(self._steps_after_short_batch),
            evaluation_rows=dict(self._evaluation_rows),
            evaluation_prefix_nats=np.concatenate([[], *looked_for]),
        )

    @cached_property
    def _evaluation_finders(self) -> dict[str, RowFinder]:
        return {split: RowFinder(self._source, split) for split in self._source.split_sizes if split != "train"}

    def _read_waiting(self) -> None:
        by_step = groupby(self._waiting, lambda item: item.step)
        waiting = [item for _, items in by_step for item in _without_reruns(list(items))]
        self._waiting, self._waiting_tokens = [], 0
        for _, alike in groupby(waiting, lambda item: item.form):
            batches, steps = zip(*alike, strict=True)
            ids, mask, positions = map(_concatenated, zip(*batches, strict=True))
            assert ids is not None
            self._tokens += ids.size
            step_of_row = np.repeat(steps, [len(batch.ids) for batch in batches])
            np.add.at(self._rows_by_step, step_of_row[step_of_row < TABULATED_STEPS], 1)
            if isinstance(self._source, ChatDocuments):  # Go on with the words alone, a conversation in each row.
                found = self._source.conversations(ids)
                ids, step_of_row = found.words_in(ids), step_of_row[found.rows]
                mask, positions = (ids != IGNORE_INDEX).astype(np.int64), None
            self._find_evaluation_rows(ids)
            if not len(ids) or (self._hashed == MAX_DOCUMENTS and steps[0] >= TABULATED_STEPS):
                continue
            documents = self._documents_in(self._layout(ids, mask, positions), step_of_row)
            self._add_to_digests(documents)
            if self._hashed < MAX_DOCUMENTS:
                self._hash_documents(documents)

    def _layout(self, ids: Ids, mask: Ids | None, positions: Ids | None) -> Layout:
        if mask is not None and value_of_real_tokens(ids, mask) == 0:
            mask = np.where(mask == 0, 1, 0)  # This mask marks the padding.
        if positions is not None and not count_up(positions):
            positions = None
        return Layout.of(self._source, ids, mask, positions)

    def _find_evaluation_rows(self, ids: Ids) -> None:
        windows = WindowHashes(ids.ravel())
        for split, finder in self._evaluation_finders.items():
            for _, number in finder.find(windows):
                self._evaluation_rows[split, number] = finder.prefix_nats[number]

    def _documents_in(self, layout: Layout, step_of_row: Ids) -> _Documents:
        width = min(MAX_PREFIX, self._source.seq_len, layout.ids.shape[1])
        ids = layout.by_document(layout.ids, width=width)
        drawn = layout.by_document(layout.drawn, width=width)
        return _Documents(ids, drawn, step_of_row[np.nonzero(layout.starts)[0]])

    def _add_to_digests(self, documents: _Documents) -> None:
        ids, drawn, steps = documents
        # A loop that shifts its labels itself drops the last token of a batch's longest rows, and only of those.
        # So hash only the tokens that every loop keeps.
        shared = slice(max(1, self._source.shortest_len - 1))
        hashes = scrambled(row_hashes(ids[:, shared], drawn[:, shared]))
        is_tabulated = steps < TABULATED_STEPS
        np.add.at(self._digests, steps[is_tabulated], hashes[is_tabulated])

    def _hash_documents(self, documents: _Documents) -> None:
        ids, drawn, steps = documents
        nats = surprise_nats(self._source, {"input_ids": ids, "attention_mask": drawn}).sum(axis=1)
        is_unlikely = nats > math.log(self._source.num_samples) + tolerances.UNIQUE_DOCUMENT_NATS
        kept = np.flatnonzero(is_unlikely)[: MAX_DOCUMENTS - self._hashed]
        new = slice(self._hashed, self._hashed + len(kept))
        self._hashes[new] = row_hashes(ids[kept], drawn[kept])
        self._steps[new] = steps[kept]
        self._hashed += len(kept)
        self._documents += len(ids)
