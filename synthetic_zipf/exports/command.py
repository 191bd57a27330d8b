"""The shell command that reproduces an export."""

import re
import shlex

from synthetic_zipf.sources.base import Source

_MAX_WORD_BYTES = 100_000  # Linux limits one argument to 128 KiB.


def export_command(source: Source, folder: str, name: str | None = None) -> str:
    """The shell command that exports `source`, with a flag for each parameter that is not at its default."""
    named = [] if name in (None, source.config_name) else ["--name", str(name)]
    return shlex.join(["synthetic-zipf", "export", source.config_name, folder, *named, *_flags(source)])


def fits_a_shell(source: Source) -> bool:
    """Whether every argument of the export command is short enough to pass to a program."""
    return all(len(word.encode()) <= _MAX_WORD_BYTES for word in _flags(source))


def _flags(source: Source) -> list[str]:
    words, changed = [], source.changed()
    for parameter in source.parameters():
        if parameter.name in changed:
            words += [parameter.flag, *parameter.to_flag(changed[parameter.name])]
    # Split a long list of ids at commas, into arguments of at most 1,000 characters. The flag accepts several.
    return [part for w in words for part in (re.findall(r"(.{1,1000})(?:,|$)", w) if _is_id_list(w) else [w])]


def _is_id_list(word: str) -> bool:
    return re.fullmatch(r"[\d,-]+", word) is not None
