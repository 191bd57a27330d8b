"""The ways in which a loss might take its targets from a batch, right and wrong."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthetic_zipf.checking.predictor import LABEL_NAMES, Batch
from synthetic_zipf.checking.scoring import layout
from synthetic_zipf.checking.training_rows import Row
from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX, integer_array
from synthetic_zipf.sources.language import LanguageSource

_SHIFTS = (1, 0, 2, -1)


@dataclass(frozen=True, eq=False)
class Targets:
    """What each position is scored on (-100 for nothing), and what is wrong with that."""

    ids: NDArray[np.int64]
    lookahead: int
    padded_positions: int
    document_starts: int
    from_labels: bool

    @property
    def are_right(self) -> bool:
        return self.lookahead == 1 and not self.padded_positions and not self.document_starts


def possible_targets(batch: Batch, rows: list[Row], source: LanguageSource) -> dict[tuple[str, int, int], Targets]:
    """By tensor, shift and way of masking. The first that looks one token ahead is what the batch asks for."""
    ids, mask, positions = layout(batch)
    pad = source.pad_token_id if source.vocabulary.ranks_of(np.array(source.pad_token_id)) < 0 else IGNORE_INDEX
    padding = mask == 0
    padding[:, 1:] |= (ids[:, 1:] == pad) & (ids[:, :-1] == pad)  # A single pad id may be an end-of-text token.
    if len(rows) == len(ids) and all(len(row.get("position_ids", [])) == ids.shape[1] for row in rows):
        positions = np.array([np.asarray(row["position_ids"]) for row in rows])
    later_starts = (positions == 0) & ~padding
    later_starts[:, 0] = False

    names = [name for name in (*LABEL_NAMES, "input_ids") if getattr(batch.get(name), "shape", None) == ids.shape]
    found = {}
    for name, shift in product(names, _SHIFTS):
        targets = _shifted(integer_array(batch[name], name), shift)
        lookahead = next((d for d in (*_SHIFTS, 3) if _stand_ahead(targets, ids, d)), None)
        if lookahead is None:
            continue
        is_padding, is_start = (_shifted(places, lookahead) == 1 for places in (padding, later_starts))
        is_pad_id = is_padding | (targets == pad)
        masks = [np.zeros_like(padding), is_padding, is_pad_id, is_pad_id | is_start, padding]
        for number, skipped in enumerate(masks if name != "input_ids" else masks[3:] + masks[:3]):
            if (scored := (targets >= 0) & ~skipped).any():
                counts = int((scored & is_padding).sum()), int((scored & is_start).sum()) * (lookahead == 1)
                ignoring = np.where(scored, targets, IGNORE_INDEX)
                found[name, shift, number] = Targets(ignoring, lookahead, *counts, from_labels=name != "input_ids")
    return found


def _shifted(values: NDArray[Any], distance: int) -> NDArray[np.int64]:
    """At each position, the value `distance` places ahead."""
    padded = np.pad(values.astype(np.int64), ((0, 0), (3, 3)), constant_values=IGNORE_INDEX)
    return padded[:, 3 + distance :][:, : values.shape[1]]


def _stand_ahead(targets: NDArray[np.int64], ids: NDArray[Any], distance: int) -> bool:
    ahead = _shifted(ids, distance)
    comparable = (targets >= 0) & (ahead >= 0)
    return bool(comparable.any() and (targets == ahead)[comparable].all())
