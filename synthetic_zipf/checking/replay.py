"""Makes a model's calls again, under control: in either mode, without dropout, from the same random state."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from synthetic_zipf.checking.calls import (
    LABEL_NAMES,
    Call,
    by_position,
    head_beside,
    logit_names,
    parameters_of,
    positional_names,
    tensors_in,
    unwrapped,
)
from synthetic_zipf.checking.gradients import Reading, fit, floats, on_gradient, read_logits
from synthetic_zipf.checking.isolation import device_of, restored, seed, untouched
from synthetic_zipf.checking.record import Batch
from synthetic_zipf.foundations.refusals import brief
from synthetic_zipf.sources.language import LanguageSource

MODEL_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, ValueError)
"""What a model raises when it does not take a call."""

_MAX_WIDENED = 1 << 28


class _Overseer(TorchFunctionMode):
    """Takes the noise out of a pass, wherever the model turns it on, and notes what goes into its last steps.

    Dropout inside an expert draws as many numbers as it has tokens, so a seed alone would not repeat it.
    """

    def __init__(self, device: str, *, dropout: bool, autocast: bool) -> None:
        self._device, self._dropout, self._autocast = device, dropout, autocast
        self.scores: Tensor | None = None
        self.states: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._autocast:
            torch.set_autocast_enabled(self._device, False)
        if func is F.cross_entropy and args:
            self.scores = args[0]
        if func in (F.linear, torch.matmul, Tensor.matmul, Tensor.__matmul__) and args:
            self.states = args[0]
        return args[0] if func is F.dropout and not self._dropout else func(*args, **(kwargs or {}))


class Output(NamedTuple):
    returned: Any
    logits: Tensor | None


class Replayer:
    """Use it in a `with` block, at whose end the model and the random state are as they were."""

    def __init__(self, model: Any, source: LanguageSource) -> None:
        self.model = causal_model(model, source)
        self.device = device_of(self.model)
        self.vocab_size = int(source.vocabulary.ids[-1]) + 1
        self._modules = dict(self.model.named_modules())
        self._needs_autocast = True
        self.weights = sum(tensor.numel() for tensor in self.model.parameters())
        embeddings = [module.num_embeddings for module in self._modules.values() if isinstance(module, nn.Embedding)]
        self.logits_a_token = max([self.vocab_size, *embeddings])

    def __enter__(self) -> "Replayer":
        self._scope = ExitStack()
        self._scope.enter_context(untouched(self.model, self.device))
        if "torch._dynamo" in sys.modules:  # Nothing is compiled otherwise, and importing it takes seconds.
            self._scope.enter_context(torch.compiler.set_stance("force_eager"))
        return self

    def __exit__(self, *exception: object) -> None:
        self._scope.close()

    def use_float32(self, calls: list[Call]) -> None:
        """From now on, if the model can and is small enough: a faint leak is lost in half precision."""
        with ExitStack() as undo:
            for tensor in [*self.model.parameters(), *self.model.buffers()] if self.weights <= _MAX_WIDENED else ():
                if type(tensor) in (nn.Parameter, Tensor) and tensor.dtype in (torch.bfloat16, torch.float16):
                    undo.callback(setattr, tensor, "data", tensor.data)
                    tensor.data = tensor.data.float()
            self._needs_autocast = False
            undo.callback(setattr, self, "_needs_autocast", True)
            with suppress(*MODEL_ERRORS):
                for call in calls:
                    self.logits(call)
                self._scope.push(undo.pop_all())

    def module(self, call: Call) -> nn.Module:
        return unwrapped(self._modules[call.module])

    @contextmanager
    def mode(self, call: Call, *, training: bool = False, number: int = 0, grad: bool = False) -> Iterator[None]:
        """A pass that starts from random state `number`, and after which the model has forgotten it."""
        autocast = torch.autocast(self.device.type, call.autocast, enabled=call.autocast is not None)
        with restored(self._modules.values(), containers=False), torch.set_grad_enabled(grad), autocast:
            self.model.train(training)
            seed(self.device, number)
            yield

    def output(self, call: Call, *, dropout: bool = False) -> Output:
        """Calls the model, inside `mode`."""
        call = call.map(lambda _, tensor: tensor.clone())
        with _Overseer(self.device.type, dropout=dropout, autocast=self._needs_autocast) as overseer:
            output = self.module(call)(*call.positional.values(), **call.keywords)
        results = {"logits": overseer.scores} if call.hides_logits else tensors_in(output)
        return Output(output, self._logits_among({n: t for n, t in results.items() if t is not None}, call, overseer))

    def _logits_among(self, results: dict[str, Tensor], call: Call, overseer: _Overseer) -> Tensor | None:
        """As the model returned them. What went into the last product is a hidden state, however wide."""
        if call.is_vocabulary_first:
            results = {name: x.transpose(1, 2).contiguous() for name, x in results.items() if x.ndim == 3}
        names = logit_names(results, call.ids.shape, self.vocab_size)
        return min((results[name] for name in names), key=lambda x: x is overseer.states, default=None)

    def logits(self, call: Call, **mode: Any) -> Tensor:
        """Of shape (rows, positions, vocabulary)."""
        with self.mode(call, **mode):
            return self.logits_of(self.output(call), call)

    def logits_of(self, output: Output, call: Call) -> Tensor:
        if output.logits is not None and (logits := by_position(output.logits, call.ids.shape)) is not None:
            return logits
        name = type(self.module(call)).__name__
        results = tensors_in(output.returned)
        sizes = [x.shape[-1] for key, x in results.items() if x.shape[:-1] == call.ids.shape and "hidden" not in key]
        raise ValueError(
            f"{name} has {max(sizes):,} ids, but the source draws ids up to {self.vocab_size - 1:,}: match them."
            if sizes and max(sizes) < self.vocab_size
            else f"{name} gave no logits of shape (rows, positions, vocabulary): pass the module that maps ids to them."
        )

    def plain_call(self, batch: Mapping[str, Any]) -> Call:
        """The usual way to give a batch to this model."""
        parameters = parameters_of(self.model)
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        keywords = {
            name: torch.as_tensor(value).to(self.device) if isinstance(value, Tensor | np.ndarray) else value
            for name, value in batch.items()
            if name == "input_ids" or (name not in LABEL_NAMES and (takes_any or name in parameters))
        }
        if any(hasattr(getattr(module, "config", None), "use_cache") for module in self._modules.values()):
            keywords["use_cache"] = False  # With a cache, transformers attends across packed documents.
        args = () if "input_ids" in parameters else (keywords.pop("input_ids"),)
        return Call.of("", positional_names(self.model), args, keywords)

    def giving_logits(self, call: Call) -> Call:
        """The call, or the nearest to it that returns logits in both modes: a fused loss makes none."""
        errors = []
        for attempt in self._attempts(call):
            try:
                attempt = replace(attempt, is_vocabulary_first=self._puts_positions_last(attempt))
                self.logits(attempt)
                self.logits(attempt, training=True)
            except MODEL_ERRORS as error:
                errors.append(error)
            else:
                return attempt
        if isinstance(errors[0], ValueError):
            raise errors[0]
        raise ValueError(
            f"{type(self.model).__name__} failed on ids of shape {call.ids.shape} up to {call.ids.max()} "
            f"({errors[0]}): see that it maps ids to logits, and fits the source's vocab_size and seq_len."
        ) from errors[0]

    def _puts_positions_last(self, call: Call) -> bool:
        """Whether a result's last axis follows the length of the rows, which shapes alone may not tell."""
        rows, width = call.ids.shape

        def ends_in(size: int, call: Call) -> bool:
            with self.mode(call):
                first = [x for x in tensors_in(self.output(call).returned).values() if x.ndim == 3][:1]
            return any(len(x) == rows and x.shape[2] == size and x.is_contiguous() for x in first)

        shorter = call.map(lambda _, x: x[:, :-1] if x.shape[1:] == (width,) else x)
        with suppress(*MODEL_ERRORS):
            return ends_in(width, call) and ends_in(width - 1, shorter)
        return False

    def _attempts(self, call: Call) -> list[Call]:
        bare = call.map(lambda name, tensor: None if name in (*call.labels, *LABEL_NAMES) else tensor)
        keywords = {k: v for k, v in bare.keywords.items() if v is not None and (k == "use_cache" or v is not True)}
        bare = replace(bare, keywords={k: v for k, v in keywords.items() if k != "logits_to_keep"})
        # Some models fail without labels, or give only the last logits.
        labels = {name: call.tensors[str(call.ids_name)] for name in LABEL_NAMES if name in parameters_of(self.model)}
        whole = [replace(bare, module=""), replace(call, module="", keywords=call.keywords | labels)]
        is_body = head_beside(self.model, call.module, self.vocab_size) is not None
        others = [
            replace(call, hides_logits=True),
            *(replace(call, is_cut=True, hides_logits=x) for x in (False, True)),
        ]
        return [*whole, call] if is_body else [call, bare, *whole, *others]

    @contextmanager
    def tapping(self, tap: Callable[[str, nn.Module, tuple[Any, ...], Any], Any]) -> Iterator[None]:
        """Calls `tap` with the name, module, arguments and result of every module that runs."""
        with ExitStack() as hooks:
            for name, module in self._modules.items():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_hook(partial(tap, name)))
            yield

    def rounding(self, call: Call) -> float:
        """The epsilon of the coarsest arithmetic in a call."""
        dtypes = {torch.float32}
        with self.tapping(lambda _, __, ___, output: dtypes.update(t.dtype for t in tensors_in(output).values())):
            self.logits(call)
        if self.device.type == "cuda" and not _multiplies_exactly(self.device):
            dtypes.add(torch.float16)  # TF32 has as many digits.
        return max(torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point)

    def read(self, batch: Batch, *, training: bool = True) -> Reading | None:
        """Reads a loss that the model computed out of sight, by sending the recorded gradients back through it."""
        call, shape = batch.call, batch.call.ids.shape
        found: list[Reading] = []
        with self.mode(call, training=training, grad=True), self._last_states(shape) as states:
            output = self.output(call)
            results = tensors_in(output.returned)
            pairs = [(results[name], gradient.to(results[name])) for name, gradient in batch.gradients.items()]
            loss = torch.stack([(result * gradient).sum() for result, gradient in pairs]).sum()
            if (logits := output.logits) is not None and logits.requires_grad:
                on_gradient(logits, lambda gradient: found.append(read_logits(logits, gradient, shape)))
            # The last state that the loss depends on: a model's own result may come after the loss.
            tensors = list(states.items())[-4:]
            gradients = torch.autograd.grad(loss, [state for _, state in tensors], allow_unused=True)
        if found:
            return found[0]
        reached = [(name, g) for (name, _), g in zip(tensors, gradients, strict=True) if g is not None]
        return self._read_below(call, *reached[-1], training) if reached else None

    def _read_below(self, call: Call, name: str, gradient: Tensor, training: bool) -> Reading | None:
        """From the gradient at the module `name`, beside those that each likely target would have caused there."""
        shape, showing = call.ids.shape, self.giving_logits(call)
        with self.mode(call, training=training, grad=True), self._last_states(shape) as states:
            logits = self.logits_of(self.output(showing), showing)
            if name not in states:
                return None

            def passed_back(at_logits: Tensor) -> Any:
                below = torch.autograd.grad(logits, states[name], at_logits.to(logits), retain_graph=True)[0]
                return floats(by_position(below, shape))  # type: ignore[arg-type]

            def one_hot(ids: Any) -> Tensor:
                index = torch.as_tensor(ids, device=logits.device).clamp(0, logits.shape[-1] - 1)
                return torch.zeros_like(logits).scatter(-1, index[..., None], 1)

            candidates = [(ids, passed_back(one_hot(ids))) for ids in call.likely_targets()]
            softmax = passed_back(logits.detach().float().softmax(-1))
            uniform = passed_back(torch.full_like(logits, 1 / logits.shape[-1]))
        seen = floats(by_position(gradient, shape))  # type: ignore[arg-type]
        is_whole = seen.size == gradient.numel()
        return fit(abs(seen).max(axis=-1) != 0, seen, softmax, uniform, candidates, self.rounding(showing), is_whole)

    @contextmanager
    def _last_states(self, shape: tuple[int, ...]) -> Iterator[dict[str, Tensor]]:
        """The differentiable results of the innermost modules, one vector a position, in the order of their making."""
        states: dict[str, Tensor] = {}

        def tap(name: str, module: nn.Module, args: Any, output: Any) -> None:
            is_state = isinstance(output, Tensor) and output.requires_grad and by_position(output, shape) is not None
            if is_state and not any(output is state for state in states.values()):
                states.pop(name, None)
                states[name] = output

        with self.tapping(tap):
            yield states


def causal_model(model: Any, source: LanguageSource) -> nn.Module:
    """The model inside torch's wrappers, if its job is to predict the next token of this source."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"{brief(model)} is no model: pass a Trainer or a torch module.")
    for module in model.modules():
        if not hasattr(config := vars(module).get("config"), "model_type"):
            continue
        name = type(module).__name__
        if getattr(config, "is_encoder_decoder", False) or name.endswith(("ForMaskedLM", "ForPreTraining")):
            raise not_causal(name)
        # Now, since a missing embedding would fail without saying why.
        if isinstance(size := getattr(config, "vocab_size", None), int) and size <= source.vocabulary.ids[-1]:
            raise ValueError(
                f"The model has {size:,} ids, but the source has vocab_size={source.vocab_size}: match them."
            )
        break
    return unwrapped(model)


def not_causal(name: str) -> ValueError:
    return ValueError(
        f"{name} is a masked or sequence-to-sequence model, and only the loss on the next token has a known floor: "
        "pass a causal language model."
    )


def _multiplies_exactly(device: torch.device) -> bool:
    nearly_one = torch.eye(64, device=device) * (1 + 2**-20)
    return bool((nearly_one @ nearly_one)[0, 0] > 1)
