"""Finds the experts of a mixture. An expert may rightly get no tokens, and so no gradient."""

import re
from typing import Any

from torch import Tensor, nn

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.model.replayer import Replayer

_UP_TO_EXPERTS = re.compile(r".*experts?\w*?\.", re.IGNORECASE)


def expert_prefixes(replayer: Replayer, call: Call) -> set[str]:
    """The name of each list of experts, with a dot at its end.

    A list of modules counts if "expert" is in its name, or if a member gets a flat list of tokens, as a router gives.
    """
    names = (name for name, _ in replayer.model.named_parameters())
    prefixes = {match[0] for name in names if (match := _UP_TO_EXPERTS.match(name))}

    def note_routed_input(name: str, module: nn.Module, args: Any, result: Any) -> None:
        parent = name.rpartition(".")[0]
        is_in_list = name and isinstance(replayer.model.get_submodule(parent), nn.ModuleList | nn.ModuleDict)
        states = args[0] if args else None
        if is_in_list and isinstance(states, Tensor) and states.is_floating_point() and states.ndim == 2:
            prefixes.add(f"{parent}.")

    with replayer.tapping(note_routed_input):
        replayer.logits(call, training=True)
    return prefixes
