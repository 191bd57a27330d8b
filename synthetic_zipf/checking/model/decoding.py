"""Decodes token by token with a model's key-value cache."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.modules import forward_parameters
from synthetic_zipf.checking.calls.tensors import Ids
from synthetic_zipf.checking.model.replayer import Replayer
from synthetic_zipf.checking.skip import Skip

_CACHE_NAMES = ("past_key_values", "cache_params", "cache")
_OFFSET_NAMES = ("start_pos", "input_pos", "offset", "pos", "positions", "past_len", "past_length")
"""A module with one of these expects its caller to count the positions."""


@dataclass(frozen=True)
class Decoder:
    replayer: Replayer
    call: Call
    """A call on all the tokens, without a cache."""
    cache_name: str

    @classmethod
    def of(cls, replayer: Replayer, ids: Ids, like: Call) -> "Decoder":
        """For the outermost module that takes a cache. It may be an inner one, as an adapter hides that argument.

        The autocast and the order of the axes are those of the call `like`.
        """
        for module_name, module in replayer.model.named_modules():
            parameters = forward_parameters(module)
            cache_name = next((name for name in _CACHE_NAMES if name in parameters), None)
            if cache_name is None:
                continue
            if offsets := parameters.keys() & _OFFSET_NAMES:
                raise Skip(f"decoding needs {min(offsets)} from its caller")
            ids_name = "input_ids" if "input_ids" in parameters else next(iter(parameters))
            keywords: dict[str, Any] = {ids_name: torch.from_numpy(ids).to(replayer.device)}
            if "use_cache" in parameters or hasattr(getattr(module, "config", None), "use_cache"):
                keywords["use_cache"] = False
            transposed = frozenset([ids_name] if like.transposed else [])
            return cls(replayer, Call(module_name, {}, keywords, like.autocast, transposed=transposed), cache_name)
        raise Skip(f"only a cache named {', '.join(_CACHE_NAMES[:-1])} or {_CACHE_NAMES[-1]} can be tried")

    def logits_after(self, prompt_length: int) -> Tensor:
        """The logits of the tokens after the prompt. For each one, the model gets only that token and the cache."""
        call = self.call
        cache_arguments: dict[str, Any] = {"use_cache": True} if "use_cache" in call.keywords else {}
        edges = [0, *range(prompt_length, call.ids.shape[1] + 1)]
        logits = []
        with self.replayer.mode(call):
            for start, stop in pairwise(edges):
                part = call.with_arrays({call.ids_name: call.ids[:, start:stop]})
                output = self.replayer.run(replace(part, keywords=part.keywords | cache_arguments))
                logits.append(self.replayer.logits_in(output, part))
                cache_arguments[self.cache_name] = self._cache_in(output.returned)
        return torch.cat(logits[1:], dim=1)

    def _cache_in(self, returned: Any) -> Any:
        if isinstance(returned, Mapping):
            cache = returned.get(self.cache_name)
        else:
            cache = getattr(returned, self.cache_name, None)
        if cache is None and isinstance(returned, tuple):
            cache = next((part for part in returned if not isinstance(part, Tensor | None)), None)
        if cache is None:
            raise Skip("the model returns no cache")
        return cache
