"""One call of a model, kept so that it can be made again with other tokens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from synthetic_zipf.checking.calls.tensors import Ids, ahead, map_tensors, tensors_in
from synthetic_zipf.sources.documents.boundaries import Mask

LABEL_NAMES = ("labels", "targets", "shift_labels")
POSITION_NAMES = ("position_ids", "positions", "pos_ids", "pos", "input_pos")

_LABEL_SHIFTS = (0, 1, 2, -1)
"""How many places ahead of the ids a loop may put its labels, rightly or by mistake."""


class Grid(NamedTuple):
    """The positions of a call that have logits."""

    rows: int
    width: int
    is_time_major: bool = False
    """Whether the model has its positions on the first axis, and its rows on the second."""


@dataclass(frozen=True)
class Convention:
    """How a call gives its logits. By default it returns them as (rows, positions, vocabulary)."""

    logits_at: Literal["result", "loss", "last module"] = "result"
    """If it returns only a loss, the logits are caught as they go into that loss, or as they leave an inner module."""
    drops_last_token: bool = False
    """It keeps each row's last token as a label, and has no logits there."""
    is_vocabulary_first: bool = False
    """Its logits are (rows, vocabulary, positions)."""


@dataclass(frozen=True, eq=False)
class Call:
    """The arguments that the submodule named `module` was given. The model itself has the name ""."""

    module: str
    positional: dict[str, Any]
    """In order, each under the name of its parameter."""
    keywords: dict[str, Any]
    autocast: torch.dtype | None = None
    convention: Convention = Convention()
    transposed: frozenset[str] = frozenset()
    """The arguments that the model takes as (positions, rows). Here they are kept as (rows, positions)."""

    @classmethod
    def of(cls, module: str, parameters: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call":
        spare_names = [f"args.{index}" for index in range(len(args))]  # For a module that takes *args.
        return cls(module, dict(zip([*parameters, *spare_names], args, strict=False)), kwargs)

    @classmethod
    def of_batch(cls, batch: Mapping[str, Any]) -> "Call":
        """The call `model(**batch)`."""
        return cls("", {}, dict(batch))

    # What each argument is for.

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return tensors_in(self.positional | self.keywords)

    @cached_property
    def ids_name(self) -> str | None:
        """The argument that holds the tokens: `input_ids`, or else the first matrix of integers with no other job."""
        matrices = [name for name, tensor in self.tensors.items() if tensor.ndim == 2 and _is_integer(tensor)]
        if "input_ids" in matrices:
            return "input_ids"
        others = [name for name in matrices if "mask" not in name and name not in LABEL_NAMES + POSITION_NAMES]
        return others[0] if others else None

    @property
    def ids_tensor(self) -> Tensor:
        return self.tensors[str(self.ids_name)]

    @cached_property
    def ids(self) -> Ids:
        """The tokens that have logits, as (rows, positions)."""
        return self._as_array(self.ids_tensor)

    @property
    def grid(self) -> Grid:
        rows, width = self.ids_tensor.shape
        return Grid(rows, width - self.convention.drops_last_token, bool(self.transposed))

    @cached_property
    def per_token(self) -> dict[str, Ids]:
        """The other arguments that have a whole number for each token, in the shape of `ids`."""
        shape = self.ids_tensor.shape
        found = {}
        for name, tensor in self.tensors.items():
            has_shape = tensor.shape in (shape, (1, shape[1]))
            if name != self.ids_name and has_shape and _holds_whole_numbers(tensor):
                found[name] = self._as_array(tensor.expand(shape))
        return found

    @cached_property
    def label_shifts(self) -> dict[str, int]:
        """The arguments that repeat the tokens, and how many places ahead of the ids each one is."""
        found = {}
        for name, values in self.per_token.items():
            shifts = [shift for shift in _LABEL_SHIFTS if _agree(values, ahead(self.ids, shift))]
            if shifts and "mask" not in name:
                found[name] = shifts[0]
        return found

    @cached_property
    def masks(self) -> dict[str, int]:
        """The arguments that mark padding, and the value that each one gives to a real token."""
        found = {}
        for name, values in self.per_token.items():
            real = value_of_real_tokens(self.ids, values) if "mask" in name else None
            if real is not None:
                found[name] = real
            elif name == "attention_mask":
                found[name] = 1
        return found

    @property
    def positions_name(self) -> str | None:
        """The argument that holds position ids."""
        given = (name for name in POSITION_NAMES if name in self.per_token)
        return next((name for name in given if count_up(self.per_token[name])), None)

    @property
    def unknown_arguments(self) -> list[str]:
        """The tensors that are not ids, labels, position ids, a padding mask or a single number."""
        known = {self.ids_name, self.positions_name, *self.label_shifts, *self.masks}
        return [name for name, tensor in self.tensors.items() if name not in known and tensor.ndim > 0]

    @property
    def can_move_tokens(self) -> bool:
        """Whether each unknown argument can move along with the tokens. Token types can, and a 4-D mask cannot."""
        return all(name in self.per_token and "mask" not in name for name in self.unknown_arguments)

    @property
    def can_be_reshaped(self) -> bool:
        """Whether we know how every tensor would change if the documents had other lengths."""
        return not self.unknown_arguments

    def likely_targets(self) -> list[Ids]:
        """What a loss might score each position on, rightly or not. The next token comes first."""
        from_ids = [ahead(self.ids, shift) for shift in (1, 0, 2, -1)]
        from_labels = [ahead(self.per_token[name], shift) for name in self.label_shifts for shift in (0, 1)]
        return from_ids + from_labels

    # Changed copies.

    def map(self, change: Callable[[str, Tensor], Any]) -> "Call":
        """With `change(name, tensor)` in place of each tensor."""
        return replace(
            self, positional=map_tensors(self.positional, change), keywords=map_tensors(self.keywords, change)
        )

    def as_time_major(self) -> "Call":
        """The same call, for a model that takes its ids as (positions, rows)."""
        shape = self.ids_tensor.shape
        names = frozenset(name for name, x in self.tensors.items() if x.shape == shape and _is_integer(x))
        return replace(self.map(lambda name, tensor: tensor.T if name in names else tensor), transposed=names)

    def with_arrays(self, arrays: Mapping[Any, NDArray[Any]]) -> "Call":
        """With new values, of any shape, for some arguments. Each keeps its type and device."""
        if self.convention.drops_last_token:  # The model needs one more column, whose values have no effect.
            arrays = {name: np.hstack([values, values[:, -1:]]) for name, values in arrays.items()}
        return self.map(lambda name, old: old.new_tensor(arrays[name]) if name in arrays else old)

    def with_ids(self, ids: Ids) -> "Call":
        """With other tokens in the same places, in the labels too."""
        arrays = {self.ids_name: ids}
        for name, shift in self.label_shifts.items():
            old, new = self.per_token[name], ahead(ids, shift)
            arrays[name] = np.where((old >= 0) & (new >= 0), new, old)
        return self.with_arrays(arrays)

    def with_documents(self, ids: Ids, real: Mask) -> "Call":
        """With one document in each row, padded on the right. The shape may differ if the call `can_be_reshaped`."""
        arrays: dict[Any, NDArray[Any]] = {self.ids_name: ids}
        for name, real_value in self.masks.items():
            arrays[name] = real == real_value
        for name, shift in self.label_shifts.items():
            arrays[name] = np.maximum(ahead(ids, shift), 0)
        if name_of_positions := self.positions_name:
            old = self.per_token[name_of_positions]
            first = old[:, :-1][np.diff(old) == 1].min()  # Some count from 1 or 2. Padding does not count up.
            arrays[name_of_positions] = np.broadcast_to(first + np.arange(ids.shape[1]), ids.shape)
        return self.with_arrays(arrays)

    def with_only_rows(self, rows: Ids) -> "Call":
        """With those rows of every tensor that has one entry for each row."""
        count = len(self.ids)
        return self.map(lambda _, tensor: tensor[rows.tolist()] if tensor.shape[:1] == (count,) else tensor)

    def _as_array(self, tensor: Tensor) -> Ids:
        if self.convention.drops_last_token:
            tensor = tensor[:, :-1]
        return tensor.cpu().long().numpy()


def value_of_real_tokens(ids: Ids, mask: NDArray[Any]) -> int | None:
    """Whether a mask marks real tokens with 1 or with 0. The other positions must all hold one id, the padding's."""
    for real in (1, 0):
        padding = ids[(mask != 0) != real]
        if (padding == padding[:1]).all():
            return real
    return None


def count_up(position_ids: NDArray[Any]) -> bool:
    """Whether position ids ever rise by one. If not, they are broken, and do not show where documents begin."""
    return bool((np.diff(position_ids) == 1).any())


def _is_integer(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.dtype != torch.bool


def _holds_whole_numbers(tensor: Tensor) -> bool:
    """A mask of floats counts too."""
    return not tensor.is_floating_point() or bool(((tensor == 0) | (tensor == 1)).all())


def _agree(labels: Ids, ids: Ids) -> bool:
    """Whether they are equal wherever neither is -100, and there is such a place."""
    comparable = (labels >= 0) & (ids >= 0)
    return bool(comparable.any() and (labels == ids)[comparable].all())
