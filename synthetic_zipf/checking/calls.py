"""One call of a model, kept so that it can be made again with other tokens."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from synthetic_zipf.foundations.user_arrays import IGNORE_INDEX

LABEL_NAMES = ("labels", "targets", "shift_labels")
POSITION_NAMES = ("position_ids", "positions", "pos_ids", "pos", "input_pos")

Ids = NDArray[np.int64]


@dataclass(frozen=True)
class Call:
    """The arguments given to the submodule `module`. A positional one goes by the name of its parameter."""

    module: str
    positional: dict[str, Any]
    keywords: dict[str, Any]
    autocast: torch.dtype | None = None
    hides_logits: bool = False
    """Whether it returns only a loss, so that the logits have to be caught on their way into that."""
    is_cut: bool = False
    """Whether the model keeps each row's last token for its labels. `ids` and `per_token` then leave it out."""
    is_vocabulary_first: bool = False
    """Whether its logits are laid out as (rows, vocabulary, positions)."""

    @classmethod
    def of(cls, name: str, parameters: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call":
        names = [*parameters, *(f"args.{i}" for i in range(len(args)))]
        return cls(name, dict(zip(names, args, strict=False)), kwargs)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return tensors_in(self.positional | self.keywords)

    @cached_property
    def ids_name(self) -> str | None:
        """The argument that holds the tokens: `input_ids`, or else the first matrix of integers."""
        matrices = [name for name, tensor in self.tensors.items() if tensor.ndim == 2 and is_integer(tensor)]
        if "input_ids" in matrices:
            return "input_ids"
        return next((n for n in matrices if "mask" not in n and n not in LABEL_NAMES + POSITION_NAMES), None)

    @cached_property
    def ids(self) -> Ids:
        return self._array(self.tensors[str(self.ids_name)])

    @cached_property
    def per_token(self) -> dict[str, NDArray[Any]]:
        """The other arguments that have a whole number for each token."""
        shape = self.tensors[str(self.ids_name)].shape
        return {
            name: self._array(tensor.expand(shape))
            for name, tensor in self.tensors.items()
            if name != self.ids_name
            and tensor.shape in (shape, (1, shape[1]))
            and (not tensor.is_floating_point() or ((tensor == 0) | (tensor == 1)).all())
        }

    def _array(self, tensor: Tensor) -> Ids:
        return tensor[:, : -1 if self.is_cut else None].cpu().long().numpy()

    @cached_property
    def labels(self) -> dict[str, int]:
        """The arguments that repeat the tokens, and how many places ahead each of them is."""
        found: dict[str, int] = {}
        for name, values in self.per_token.items():
            for distance in (0, 1, 2, -1):
                comparable = (values >= 0) & (ahead(self.ids, distance) >= 0)
                if "mask" not in name and comparable.any() and (values == ahead(self.ids, distance))[comparable].all():
                    found.setdefault(name, distance)
        return found

    @cached_property
    def masks(self) -> dict[str, int]:
        """The arguments that mark padding, and the value that each gives to a real token."""
        found = {name: real_value(self.ids, values) for name, values in self.per_token.items() if "mask" in name}
        if "attention_mask" in found and found["attention_mask"] is None:
            found["attention_mask"] = 1
        return {name: real for name, real in found.items() if real is not None}

    @property
    def positions(self) -> str | None:
        return next((name for name in POSITION_NAMES if name in self.per_token and counts(self.per_token[name])), None)

    @property
    def is_understood(self) -> bool:
        """Whether we know how every tensor would change if documents had other lengths."""
        return self.riders == []

    @property
    def riders(self) -> list[str] | None:
        """The unknown arguments that go with each token, such as token types; None if some do not."""
        known = {self.ids_name, self.positions, *self.labels, *self.masks}
        others = [name for name, tensor in self.tensors.items() if name not in known and tensor.ndim]
        return others if all(name in self.per_token and "mask" not in name for name in others) else None

    def likely_targets(self) -> list[Ids]:
        """What a loss might score each position on, rightly or not."""
        near = [ahead(self.ids, distance) for distance in (1, 0, 2, -1)]
        return near + [ahead(self.per_token[name], distance) for name in self.labels for distance in (0, 1)]

    def map(self, change: Callable[[str, Tensor], Any]) -> "Call":
        positional, keywords = (_mapped(part, change, "") for part in (self.positional, self.keywords))
        return replace(self, positional=positional, keywords=keywords)

    def with_arrays(self, arrays: Mapping[Any, NDArray[Any]]) -> "Call":
        arrays = {name: np.hstack([x, x[:, -1:]]) if self.is_cut else x for name, x in arrays.items()}
        return self.map(lambda name, old: old.new_tensor(arrays[name]) if name in arrays else old)

    def with_ids(self, ids: Ids) -> "Call":
        """The same layout with other tokens, in the labels too."""
        labels = {
            name: np.where((self.per_token[name] >= 0) & (ahead(ids, d) >= 0), ahead(ids, d), self.per_token[name])
            for name, d in self.labels.items()
        }
        return self.with_arrays({self.ids_name: ids, **labels})

    def with_rows(self, ids: Ids, real: NDArray[np.bool_]) -> "Call":
        """An understood call with one document in each row, padded on the right, in any shape."""
        arrays: dict[Any, Any] = {self.ids_name: ids, **{name: real == value for name, value in self.masks.items()}}
        arrays |= {name: np.maximum(ahead(ids, distance), 0) for name, distance in self.labels.items()}
        if self.positions:
            old = self.per_token[self.positions]
            counting = old[:, :-1][np.diff(old) == 1]  # Leaves out whatever stands on padding.
            arrays[self.positions] = np.broadcast_to(counting.min() + np.arange(ids.shape[1]), ids.shape)
        return self.with_arrays(arrays)


def parameters_of(module: nn.Module) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(unwrapped(module).forward).parameters
    except ValueError:  # TorchScript.
        return {}


def positional_names(module: nn.Module) -> list[str]:
    return [name for name, p in parameters_of(module).items() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside torch's wrappers for compilation and data parallelism."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = dict(module.named_children()).get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def real_value(ids: Ids, mask: NDArray[Any]) -> int | None:
    """The value that a mask gives to real tokens, if all the others have one id."""
    for real in (1, 0):
        others = ids[(mask != 0) != real]
        if (others == others[:1]).all():
            return real
    return None


def counts(positions: NDArray[Any]) -> bool:
    """Whether position ids ever count up. If not they are broken, and mark no documents."""
    return bool((np.diff(positions) == 1).any())


def is_integer(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.dtype != torch.bool


def ahead(values: NDArray[Any], distance: int) -> Ids:
    """At each position, the value `distance` places on; -100 beyond the row's ends."""
    margin = abs(distance)
    padded = np.full((len(values), values.shape[1] + 2 * margin), IGNORE_INDEX)
    padded[:, margin : margin + values.shape[1]] = values
    return padded[:, margin + distance :][:, : values.shape[1]]


def tensors_in(value: Any) -> dict[str, Tensor]:
    """Every tensor in a model's arguments or result, by name."""
    found: dict[str, Tensor] = {}
    is_record = hasattr(value, "__dict__") and not isinstance(value, Tensor | Mapping | tuple)
    _mapped(vars(value) if is_record else value, found.setdefault, "")
    return found


def logit_names(results: dict[str, Tensor], shape: tuple[int, ...], vocab_size: int) -> list[str]:
    """Those of a model's results that might score a vocabulary at every position."""
    names = ["logits"] if "logits" in results else [name for name in results if "hidden" not in name]
    views = {name: by_position(results[name], shape) for name in names if results[name].is_floating_point()}
    return [name for name, scores in views.items() if scores is not None and scores.shape[-1] >= vocab_size]


def head_beside(model: nn.Module, name: str, vocab_size: int) -> nn.Linear | None:
    """The output layer, if the submodule `name` is only the model's body, and gives hidden states for that layer."""
    siblings = model.get_submodule(name.rpartition(".")[0]).children() if name else ()
    heads = [layer for layer in siblings if isinstance(layer, nn.Linear) and layer.out_features >= vocab_size]
    return heads[-1] if heads else None


def by_position(tensor: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """A view as (rows, positions, anything), without the virtual tokens that prompt tuning puts first."""
    rows, width = shape
    if tensor.ndim == 2 and len(tensor) == rows * width:
        return torch.unflatten(tensor, 0, shape)
    if tensor.ndim != 3 or len(tensor) != rows:
        return None
    if tensor.shape[2] == width != tensor.shape[1] and not tensor.is_contiguous():
        return tensor.transpose(1, 2)
    return tensor[:, -width:] if tensor.shape[1] >= width else None


def _mapped(value: Any, change: Callable[[str, Tensor], Any], name: str) -> Any:
    if isinstance(value, Tensor):
        return change(name, value)
    if isinstance(value, Mapping):
        return {key: _mapped(item, change, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", [f"{name}.{i}" for i in range(len(value))])
        items = [_mapped(item, change, item_name) for item_name, item in zip(names, value, strict=True)]
        return getattr(value, "_make", type(value))(items)
    return value
