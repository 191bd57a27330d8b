"""Parameters as command-line flags, in both directions."""

import argparse
from collections.abc import Iterable
from typing import Any

from synthetic_zipf.parameters.declared import Parameter
from synthetic_zipf.sources.base import Source

_FLAG_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {"action": argparse.BooleanOptionalAction},
    "one": {"metavar": "N"},
    "many": {"metavar": "ITEM", "nargs": "+", "action": "extend"},
}


def add_flags(parser: argparse.ArgumentParser, configs: Iterable[type[Source]]) -> None:
    """Adds one flag for each parameter that any of `configs` declares."""
    declared: dict[str, dict[str, Parameter]] = {}
    for config in configs:
        for parameter in config.parameters():
            declared.setdefault(parameter.name, {})[config.config_name] = parameter

    group = parser.add_argument_group("parameters")
    for by_config in declared.values():
        defaults: dict[str, list[str]] = {}
        for config_name, parameter in by_config.items():
            defaults.setdefault(default_text(parameter), []).append(config_name)
        note = "; ".join(f"{', '.join(names)}: {default}" for default, names in defaults.items())
        options = _FLAG_OPTIONS[parameter.flag_words]
        help_text = f"{parameter.description} ({note})".replace("`", "")
        group.add_argument(parameter.flag, default=argparse.SUPPRESS, help=help_text, **options)


def read_flags(arguments: argparse.Namespace, config: type[Source]) -> dict[str, Any]:
    """The parameters of `config` that the command line gave."""
    given = vars(arguments)
    return {p.name: p.from_flag(given[p.name]) for p in config.parameters() if p.name in given}


def default_text(parameter: Parameter) -> str:
    if parameter.default is None or parameter.default == ():
        return "none"
    return " ".join(parameter.to_flag(parameter.default)) or str(parameter.default)
