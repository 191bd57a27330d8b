"""The shell command that reproduces an export."""

import re
import shlex

from synthetic_zipf.sources.base import Source

_MAX_WORD_BYTES = 100_000  # Linux takes no argument above 128 KiB.


def export_command(source: Source, folder: str, name: str | None = None) -> str:
    """The shell command that exports `source`, with a flag for each parameter that is not at its default."""
    named = [] if name in (None, source.config_name) else ["--name", str(name)]
    return shlex.join(["synthetic-zipf", "export", source.config_name, folder, *named, *_flags(source)])


def fits_a_shell(source: Source) -> bool:
    return all(len(word.encode()) <= _MAX_WORD_BYTES for word in _flags(source))


def _flags(source: Source) -> list[str]:
    words, changed = [], source.changed()
    for parameter in source.parameters():
        if parameter.name in changed:
            words += [parameter.flag, *parameter.to_flag(changed[parameter.name])]
    # A list of ids may be given as any number of words.
    return [part for w in words for part in (re.findall(r"(.{1,1000})(?:,|$)", w) if _is_id_list(w) else [w])]


def _is_id_list(word: str) -> bool:
    return re.fullmatch(r"[\d,-]+", word) is not None
