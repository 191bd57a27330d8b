"""Everything that the checker knows of torch beyond its public API.

Any release of torch may rename these things. So each function here either has a safe answer for that case, or says
that it raises. The recorder calls those that raise only behind its guard, so that none can stop a user's run.
"""

import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

_hidden_hook_ids: set[int] = set()


def compiled_original(module: nn.Module) -> nn.Module | None:
    """The module that `torch.compile` wrapped to make this one, or None."""
    return dict(module.named_children()).get("_orig_mod")


def without_compilation() -> AbstractContextManager[Any]:
    """Runs compiled code eagerly, so that calls of other shapes are not compiled anew."""
    # If the compiler was never imported, nothing is compiled, and importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def forbids_graph_breaks() -> bool:
    """While `torch.compile` traces: whether it was given fullgraph=True. If that cannot be told, we assume so."""
    try:
        return bool(torch._dynamo.symbolic_convert.tls.current_tx.one_graph)
    except AttributeError:
        return True


def buffer_table(module: nn.Module) -> dict[str, Tensor | None]:
    """The dict in which a module keeps its own buffers, or an empty one."""
    table = vars(module).get("_buffers")
    return table if isinstance(table, dict) else {}


def parameter_table(module: nn.Module) -> dict[str, Tensor | None]:
    """The dict in which a module keeps its own parameters, or an empty one."""
    table = vars(module).get("_parameters")
    return table if isinstance(table, dict) else {}


@contextmanager
def hidden_from_copies(handle: RemovableHandle) -> Iterator[None]:
    """Keeps a module's hook out of pickles and deep copies of that module, where torch shows the hook's tables."""
    references = [getattr(handle, "hooks_dict_ref", None), *getattr(handle, "extra_dict_ref", ())]
    tables = [reference() for reference in references if callable(reference)]
    tables = [table for table in tables if type(table) is OrderedDict]
    _hidden_hook_ids.add(handle.id)
    for table in tables:
        # The table itself must stay, since the handles of the user's own hooks point to it.
        vars(table)["__reduce_ex__"] = partial(_reduce_without_hidden_hooks, table)
    try:
        yield
    finally:
        _hidden_hook_ids.discard(handle.id)
        for table in tables:
            if _hidden_hook_ids.isdisjoint(table):
                vars(table).pop("__reduce_ex__", None)


def _reduce_without_hidden_hooks(table: dict[int, Any], protocol: int) -> Any:
    visible = OrderedDict((key, hook) for key, hook in table.items() if key not in _hidden_hook_ids)
    return visible.__reduce_ex__(protocol)


def in_place_edits(tensor: Tensor) -> int:
    """How often a tensor has been changed in place. Raises if torch no longer counts that."""
    return tensor._version


def after_this_backward_pass(callback: Callable[[], None]) -> None:
    """Calls `callback` when the running backward pass has ended. Raises if torch no longer offers that."""
    queue = torch.autograd.Variable._execution_engine.queue_callback
    # DDP and FSDP finish the gradients in callbacks of their own. One that is queued by a callback runs after those.
    queue(lambda: queue(callback))


def is_in_backward_pass() -> bool:
    """Whether this thread is running a backward pass. If that cannot be told, we assume so."""
    try:
        return bool(torch._C._current_graph_task_id() != -1)
    except AttributeError:
        return True


def is_inside_torch_func() -> bool:
    """Whether a transform such as `torch.func.grad` is running. If that cannot be told, we assume not."""
    try:
        return bool(torch._C._are_functorch_transforms_active())
    except AttributeError:
        return False


def keeping_edit_count(tensor: Tensor) -> AbstractContextManager[Any]:
    """Afterwards autograd takes the tensor as unchanged, if torch allows that. Its values must be put back too."""
    keep = getattr(torch.autograd, "_unsafe_preserve_version_counter", None)
    return nullcontext() if keep is None or tensor.is_inference() else keep(tensor)


def hook_tables(tensor: Tensor) -> list[dict[int, Any]]:
    """The dicts that hold a tensor's gradient hooks. A table exists only once it has had a hook."""
    tables = (getattr(tensor, name, None) for name in ("_backward_hooks", "_post_accumulate_grad_hooks"))
    return [table for table in tables if isinstance(table, dict)]


def reshaped_original(tensor: Tensor) -> Tensor:
    """The result of which a tensor is only a reshaped view, or else the tensor itself."""
    base = getattr(tensor, "_base", None)
    if base is None or base.grad_fn is None or base.numel() != tensor.numel():
        return tensor
    return base if base.is_contiguous() and tensor.is_contiguous() else tensor


def scale_updates(scaler: torch.GradScaler) -> int:
    """A number that rises with each `update()` of a gradient scaler. If torch no longer shows that, it stays 0."""
    return getattr(getattr(scaler, "_scale", None), "_version", 0)


def is_cast(node: Any) -> bool:
    """Whether a node of the autograd graph only changes a tensor's type or device."""
    return bool(node.name() == "ToCopyBackward0")


def leaf_of(node: Any) -> Tensor | None:
    """The tensor into whose `.grad` a node of the autograd graph adds, or None."""
    return getattr(node, "variable", None)


def gradient_types(node: Any) -> set[torch.dtype]:
    """The types of the tensors that a node of the autograd graph made. It is empty if torch no longer tells."""
    return {getattr(given, "dtype", torch.float32) for given in getattr(node, "_input_metadata", ())}


def flattened(tensors: Sequence[Tensor]) -> Tensor:
    """A copy of the numbers of dense tensors, as one vector. Torch's own function for that is three times as fast."""
    flatten = getattr(torch._utils, "_flatten_dense_tensors", None)
    if flatten is None or len(tensors) == 1:  # Of one tensor, it gives a view.
        return torch.cat([tensor.ravel() for tensor in tensors])
    vector: Tensor = flatten(tensors)
    return vector


def default_store() -> Any:
    """The key-value store through which the processes found each other. Raises if torch no longer gives it."""
    return torch.distributed.distributed_c10d._get_default_store()


def pending_loss_scale(optimizer: torch.optim.Optimizer) -> float:
    """What the gradients are still multiplied by. A `GradScaler` leaves it to a fused optimizer to unscale them."""
    scale = getattr(optimizer, "grad_scale", None)
    return float(scale) if isinstance(scale, Tensor) else 1.0


def running_loss_scale() -> float:
    """The scale of the `GradScaler` whose `step` is on the call stack, or 1.

    The gradients cannot show it, since unscaling them looks just like clipping them.
    """
    frame = inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "step" else None
        if isinstance(caller, torch.GradScaler):
            return caller.get_scale()
        frame = frame.f_back
    return 1.0
