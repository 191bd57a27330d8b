"""Gets the gradient of a tensor during a backward pass. The hooks go on the autograd graph, so no tensor holds one."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from synthetic_zipf.checking.torch_internals import is_cast, reshaped_original


def on_gradient(tensor: Tensor, note: Callable[[Tensor], None], *, before_casts: bool = False) -> None:
    """Calls `note` with the gradient of `tensor`; with `before_casts`, with that of the tensor it was cast from.

    Under mixed precision, accelerate returns a float32 copy of the logits, which the model's own loss never used.
    """
    node: Any
    shape = tensor.shape
    # Writing to a view takes its own node out of the graph. A linear layer with a bias returns such a view.
    node, index = get_gradient_edge(reshaped_original(tensor))[:2]
    while before_casts and is_cast(node) and node.next_functions[0][0] is not None:
        node, index = node.next_functions[0]

    def hook(gradients: tuple[Tensor | None, ...]) -> None:
        if (gradient := gradients[index]) is not None:
            note(gradient.reshape(shape) if gradient.shape != shape else gradient)

    node.register_prehook(hook)
