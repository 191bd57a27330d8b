"""Makes a model's calls again, under control: in either mode, without the usual dropout, from the same random state."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.logits import by_position, logit_names, min_logits
from synthetic_zipf.checking.calls.modules import unwrapped
from synthetic_zipf.checking.calls.tensors import tensors_in
from synthetic_zipf.checking.model.isolation import restoring_attributes, restoring_model, seed_everything
from synthetic_zipf.checking.model.refusals import causal_model
from synthetic_zipf.checking.model.weights import device_of
from synthetic_zipf.checking.skip import Refusal
from synthetic_zipf.sources.language import LanguageSource

MODEL_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError)
"""What a model raises when it does not take a call."""

_MATRIX_PRODUCTS = (F.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__)

ModuleTap = Callable[[str, nn.Module, tuple[Any, ...], Any], Any]
"""Gets the name, module, arguments and result of a module that has run. It may return another result."""


class Output(NamedTuple):
    """What one forward pass gave."""

    returned: Any
    loss_input: Tensor | None
    """What went into the last call of `F.cross_entropy`."""
    last_module_result: Tensor | None
    """Of those with three axes. It is looked for only if the call's logits are there."""
    last_product_input: Tensor | None
    """What went into the last matrix product, which is usually the output layer."""


class Replayer:
    """Use it in a `with` block, at whose end the model and the random state are as they were."""

    def __init__(self, model: Any, source: LanguageSource, after_pass: Callable[[], None] = lambda: None) -> None:
        self.model = causal_model(model, source)
        self.device = device_of(self.model)
        self.min_logits = min_logits(source)
        self.weight_count = sum(tensor.numel() for tensor in self.model.parameters())
        self._modules = dict(self.model.named_modules())
        embeddings = [module.num_embeddings for module in self._modules.values() if isinstance(module, nn.Embedding)]
        self.logits_per_token = max([self.min_logits, *embeddings])
        self.allows_autocast = True
        self.at_exit = ExitStack()
        self._after_pass = after_pass

    def __enter__(self) -> "Replayer":
        self.at_exit.enter_context(restoring_model(self.model, self.device))
        return self

    def __exit__(self, *exception: object) -> None:
        self.at_exit.close()

    def logits(self, call: Call, *, training: bool = False) -> Tensor:
        """The logits of one pass, as (rows, positions, vocabulary)."""
        with self.mode(call, training=training):
            return self.logits_in(self.run(call), call)

    @contextmanager
    def mode(self, call: Call, *, training: bool = False, grad: bool = False) -> Iterator[None]:
        """A block that always starts from the same random state, and after which the model has forgotten it."""
        autocast = torch.autocast(self.device.type, call.autocast, enabled=call.autocast is not None)
        with restoring_attributes(self._modules.values()), torch.set_grad_enabled(grad), autocast:
            self.model.train(training)
            seed_everything(self.device, 0)
            yield

    def run(self, call: Call, *, dropout: bool = False) -> Output:
        """Calls the model. Use it inside `mode`."""
        given = call.map(lambda name, tensor: _copy(tensor.T if name in call.transposed else tensor))
        last_result: Tensor | None = None

        def note_result(name: str, module: nn.Module, args: Any, result: Any) -> None:
            nonlocal last_result
            if isinstance(result, Tensor) and result.ndim == 3:
                last_result = result

        with (
            self.tapping(note_result) if call.convention.logits_at == "last module" else nullcontext(),
            _Interceptor(self.device.type, dropout=dropout, autocast=self.allows_autocast) as interceptor,
        ):
            returned = self.module_of(call)(*given.positional.values(), **given.keywords)
        self._after_pass()
        return Output(returned, interceptor.loss_input, last_result, interceptor.last_product_input)

    def module_of(self, call: Call) -> nn.Module:
        return unwrapped(self._modules[call.module])

    def find_logits(self, output: Output, call: Call) -> Tensor | None:
        """The tensor that holds the logits by the call's convention, in the shape that the model gave it."""
        if call.convention.logits_at == "result":
            results = tensors_in(output.returned)
        else:
            caught = output.loss_input if call.convention.logits_at == "loss" else output.last_module_result
            results = {} if caught is None or caught is output.last_product_input else {"logits": caught}
        if call.convention.is_vocabulary_first:
            results = {name: x.transpose(1, 2).contiguous() for name, x in results.items() if x.ndim == 3}
        candidates = [results[name] for name in logit_names(results, call.grid, self.min_logits)]
        # Hidden states can be as wide as a small vocabulary. They go into the last product, and logits come out of it.
        preferred = [tensor for tensor in candidates if tensor is not output.last_product_input]
        return next(iter(preferred or candidates), None)

    def logits_in(self, output: Output, call: Call) -> Tensor:
        """The logits as (rows, positions, vocabulary). Raises a `ValueError` that says why there are none."""
        found = self.find_logits(output, call)
        logits = None if found is None else by_position(found, call.grid)
        if logits is None:
            raise self._no_logits(output, call)
        return logits

    @contextmanager
    def tapping(self, tap: ModuleTap) -> Iterator[None]:
        """Calls `tap` after every module that runs in the block."""
        with ExitStack() as hooks:
            for name, module in self._modules.items():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_hook(partial(tap, name)))
            yield

    def _no_logits(self, output: Output, call: Call) -> Refusal:
        name = type(self.module_of(call)).__name__
        results = tensors_in(output.returned)
        sizes = [x.shape[-1] for key, x in results.items() if x.shape[:-1] == call.ids.shape and "hidden" not in key]
        if sizes and max(sizes) < self.min_logits:
            highest = self.min_logits - 1
            return Refusal(f"{name} has {max(sizes):,} ids, but the source draws ids up to {highest:,}: match them.")
        return Refusal(
            f"{name} gave no logits of shape (rows, positions, vocabulary): pass the module that maps ids to them."
        )


def _copy(argument: Tensor) -> Tensor:
    """A model may write into its arguments."""
    return argument.clone(memory_format=torch.contiguous_format)


class _Interceptor(TorchFunctionMode):
    """Sees each torch function of a pass, and changes three things.

    It can turn autocast off, even where the model turns it on. In a pass without gradients, it skips the loss of
    `F.cross_entropy`. And it can turn off `F.dropout` and the dropout of `F.scaled_dot_product_attention`.

    Other noise repeats through the seed. Dropout would not: in an expert, it draws a number for each token there.
    """

    def __init__(self, device_type: str, *, dropout: bool, autocast: bool) -> None:
        self._device_type, self._allows_dropout, self._allows_autocast = device_type, dropout, autocast
        self.loss_input: Tensor | None = None
        self.last_product_input: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._allows_autocast:
            torch.set_autocast_enabled(self._device_type, False)
        if func is F.dropout and not self._allows_dropout:
            return args[0]
        if func is F.scaled_dot_product_attention and "dropout_p" in kwargs and not self._allows_dropout:
            kwargs = kwargs | {"dropout_p": 0.0}
        if func is F.cross_entropy and args:
            self.loss_input = args[0]
            if not torch.is_grad_enabled() and kwargs.get("reduction") != "none":
                return args[0].new_ones(())  # Only the logits are wanted, and the loss can cost as much as they do.
        if func in _MATRIX_PRODUCTS and args:
            self.last_product_input = args[0]
        return func(*args, **kwargs)
