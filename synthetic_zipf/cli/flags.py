"""Parameters as command-line flags."""

import argparse
import sys
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from synthetic_zipf.cli.parser import Subcommand
from synthetic_zipf.parameters.declared import Parameter
from synthetic_zipf.sources import SOURCES, source_class
from synthetic_zipf.sources.base import Source
from synthetic_zipf.sources.configs.chat import Chat

_FLAG_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {"action": argparse.BooleanOptionalAction},
    "one": {"metavar": "N"},
    "many": {"metavar": "ITEM", "nargs": "+", "action": "extend"},
}
_METAVARS = {
    "style": "STYLE",
    "curve": "RANK:WEIGHT",
    "excluded_token_ids": "ID",
    "tokenizer": "NAME_OR_PATH",
    "domains": "NAME_OR_FILE",
}
# chat's defaults for these depend on each other, so a value that suits every other config may not suit it.
_CHAT_SHAPE = {"seq_len", "min_seq_len", "min_lag", "max_lag"}


def add_flags(parser: Subcommand, names: Collection[str] = SOURCES) -> None:
    """Adds one flag for each parameter that any of those configs declares."""
    declared: dict[str, dict[str, Parameter]] = {}
    for config in map(source_class, names):
        for parameter in config.parameters():
            declared.setdefault(parameter.name, {})[config.config_name] = parameter

    group = parser.add_argument_group("parameters")
    group.add_argument("--tiny", action="store_true", help="start from Recall.tiny(), which is learnt in seconds")
    for by_config in declared.values():
        defaults: dict[str, list[str]] = {}
        for config_name, declaration in by_config.items():
            defaults.setdefault(default_text(declaration), []).append(config_name)
        note = "; ".join(
            f"{'default' if len(having) == len(names) else ', '.join(having)}: {default}"
            for default, having in defaults.items()
        )
        parameter = next(iter(by_config.values()))  # The first config's description is the general one.
        options = dict(_FLAG_OPTIONS[parameter.flag_words])
        if parameter.name in _METAVARS:
            options["metavar"] = _METAVARS[parameter.name]
        help_text = f"{parameter.description} ({note})".replace("`", "")
        group.add_argument(parameter.flag, default=argparse.SUPPRESS, help=help_text.replace("%", "%%"), **options)
        if parameter.flag_words == "many":
            parser.list_checks[parameter.flag] = partial(_is_valid_list, parameter)


def read_sources(arguments: argparse.Namespace, names: Sequence[str]) -> list[Source]:
    """Builds every source before any work starts. A flag applies to each config that declares it."""
    configs = [source_class(name) for name in names]
    declared = {name for config in configs for name in config.model_fields}
    if stray := next((p for p in given_parameters(arguments) if p.name not in declared), None):
        raise ValueError(f"{stray.flag} is not a parameter of {names[0]}: see --help for each flag's configs.")
    if arguments.tiny and not any(hasattr(config, "tiny") for config in configs):
        raise ValueError(f"{names[0]} has no tiny preset: use recall, or leave out --tiny.")
    values = {p.name: p.from_flag(getattr(arguments, p.name)) for p in given_parameters(arguments)}
    if len(configs) == 1:
        return [_build(configs[0], values, arguments.tiny)]
    return [_build_one_of_several(config, values, arguments.tiny) for config in configs]


def _build(config: type[Source], values: dict[str, Any], tiny: bool) -> Source:
    build = getattr(config, "tiny", config) if tiny else config
    return build(**{name: value for name, value in values.items() if name in config.model_fields})


def _build_one_of_several(config: type[Source], values: dict[str, Any], tiny: bool) -> Source:
    try:
        return _build(config, values, tiny)
    except ValueError as error:
        # With --prompt-len, the lengths were meant for chat too.
        if config is not Chat or "prompt_len" in values or values.keys().isdisjoint(_CHAT_SHAPE):
            raise ValueError(f"For {config.config_name}, {error}") from None
    source = _build_one_of_several(config, {name: values[name] for name in values.keys() - _CHAT_SHAPE}, tiny)
    print("synthetic-zipf: chat keeps its own lengths and lags, since those given do not fit it.", file=sys.stderr)
    return source


def given_parameters(arguments: argparse.Namespace) -> list[Parameter]:
    found = {p.name: p for config in SOURCES.values() for p in config.parameters() if p.name in arguments}
    return list(found.values())


def default_text(parameter: Parameter) -> str:
    if parameter.default is None or parameter.default == ():
        return "none"
    return " ".join(parameter.to_flag(parameter.default)) or str(parameter.default)


def _is_valid_list(parameter: Parameter, words: list[str]) -> bool:
    try:
        return bool(parameter.compound and parameter.compound.check(parameter.from_flag(words), parameter.name))
    except ValueError:
        return False
