"""Reads what the autograd graph of one call shows."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from synthetic_zipf.checking.torch_internals import gradient_types, leaf_of


class Graph:
    """The nodes that a backward pass from `results` would visit."""

    def __init__(self, results: Iterable[Tensor]) -> None:
        self._nodes: list[Any] = [tensor.grad_fn for tensor in results]
        seen = set(self._nodes)
        for node in self._nodes:  # The list grows as we go.
            for earlier, _ in node.next_functions:
                if earlier is not None and earlier not in seen:
                    seen.add(earlier)
                    self._nodes.append(earlier)

    def leaves(self) -> list[Tensor]:
        """The tensors that it would give a gradient."""
        return [leaf for leaf in map(leaf_of, self._nodes) if leaf is not None]

    def dtypes(self) -> set[torch.dtype]:
        """The types of its tensors. They show an autocast that the model turns on itself."""
        return {dtype for node in self._nodes for dtype in gradient_types(node)}
