"""The shell command that reproduces an export."""

import shlex

from synthetic_zipf.sources.base import Source


def export_command(source: Source, folder: str, name: str | None = None) -> str:
    """The shell command that exports `source`, with a flag for each parameter that is not at its default."""
    words = ["synthetic-zipf", "export", source.config_name, folder]
    if name not in (None, source.config_name):
        words += ["--name", str(name)]
    for parameter in source.parameters():
        if (value := getattr(source, parameter.name)) != parameter.default:
            words += [parameter.flag, *parameter.to_flag(value)]
    return shlex.join(words)
