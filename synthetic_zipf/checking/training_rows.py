"""The start of a training set, and rows of ours put in the same form, whatever its owner's `map` has done to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from synthetic_zipf.checking.predictor import LABEL_NAMES
from synthetic_zipf.checking.scoring import layout
from synthetic_zipf.sources.base import Rows

_SAMPLE_ROWS = 64
_KNOWN_COLUMNS = {"input_ids", "attention_mask", "position_ids", "entropy", *LABEL_NAMES}

Row = Mapping[str, Any]


def first_rows(dataset: Any) -> list[Row]:
    """Empty for a dataset that reading might use up, or whose rows have no `input_ids`."""
    if hasattr(dataset, "take") and hasattr(dataset, "state_dict"):
        rows = list(dataset.take(_SAMPLE_ROWS))
    elif hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset):
        rows = [dataset[i] for i in range(min(len(dataset), _SAMPLE_ROWS))]
    else:
        rows = []
    return rows if rows and isinstance(rows[0], Mapping) and "input_ids" in rows[0] else []


def unknown_columns(examples: list[Row]) -> list[str]:
    """Columns that `shaped_like` can only copy, since it cannot know how they follow from the tokens."""
    return sorted(examples[0].keys() - _KNOWN_COLUMNS)


def shaped_like(examples: list[Row], rows: Rows) -> list[Row]:
    """`rows` with the columns and types of `examples`: without padding if those are ragged, and as short as those."""
    ids, mask, positions = layout(rows)
    width = ids.shape[1]
    widths = {len(example["input_ids"]) for example in examples}
    lengths = mask.sum(axis=1) if len(widths) > 1 else np.full(len(ids), width - (widths == {width - 1}))
    if "position_ids" not in rows or not any(_restarts(example) for example in examples):
        positions = np.broadcast_to(np.arange(width), ids.shape)
    ours = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    ours |= dict.fromkeys(LABEL_NAMES, np.where(rows["labels"] < 0, _ignored_label(examples, ids), ids))

    def column(name: str, value: Any, row: int) -> Any:
        if name in ours and np.ndim(value) == 1:
            return in_format_of(value, ours[name][row, : lengths[row]])
        is_per_token = np.shape(value) == (len(examples[0]["input_ids"]),)
        return in_format_of(value, np.resize(np.asarray(value), lengths[row])) if is_per_token else value

    return [{name: column(name, value, row) for name, value in examples[0].items()} for row in range(len(ids))]


def in_format_of(like: Any, values: NDArray[Any]) -> Any:
    """`values` as a tensor, an array or a list: whichever `like` is."""
    if isinstance(like, torch.Tensor):
        return torch.tensor(values, dtype=like.dtype)
    return values.astype(like.dtype) if isinstance(like, np.ndarray) else values.tolist()


def _restarts(example: Row) -> bool:
    return bool(np.count_nonzero(np.asarray(example.get("position_ids", [])) == 0) > 1)


def _ignored_label(examples: list[Row], ids: NDArray[Any]) -> Any:
    """The negative label that the examples use, or else the ids themselves."""
    lowest = min(np.asarray(e.get(name, 0)).min() for e in examples for name in LABEL_NAMES)
    return lowest if lowest < 0 else ids
