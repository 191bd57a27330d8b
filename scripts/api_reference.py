"""docs/api.md, from the signatures and docstrings of the public names."""

import inspect
from collections.abc import Iterator
from typing import Any

import synthetic_zipf as sz
from synthetic_zipf.fitting.result import Fit
from synthetic_zipf.sources.language import LanguageSource

_HEAD = """# API reference

<!-- Written by scripts/refresh_docs.py from the docstrings. -->

`sz` is `synthetic_zipf`. A source's parameters are under [Configs](configs.md), and the function-style API has
[a page of its own](functions.md). `help()` on any name gives the details, and an example.
"""

# Sources have further members for the package's own use.
_SOURCE_MEMBERS = {
    sz.Source: ["rows", "metrics", "replace", "params", "fingerprint", "split_sizes"],
    LanguageSource: ["log_prob", "unigram_log_prob", "held_out"],
    sz.Recall: ["tiny", "copy_lags"],
    sz.Classification: ["classify", "marker_ids"],
    sz.DomainText: ["classify"],
}


def page() -> str:
    public = {name: getattr(sz, name) for name in sz.__all__}
    ours = {name: item for name, item in public.items() if callable(item) and ".dropin." not in item.__module__}
    sources = [sz.Source, LanguageSource, *sz.sources.SOURCES.values()]
    training = [getattr(sz.training, name) for name in sz.training.__all__]
    sections = {
        "Sources": sources,
        "Data": [*(item for item in ours.values() if item not in sources), Fit],
        "`sz.training`": sorted(training, key=inspect.isclass),
    }
    parts = [_HEAD]
    for title, items in sections.items():
        parts += [f"## {title}\n", *(part for item in items for part in _entry(item))]
    return "\n".join(parts)


def _entry(item: Any) -> Iterator[str]:
    yield f"### {item.__name__}\n"
    if inspect.isfunction(item) or item in (sz.SyntheticZipf, sz.training.TorchDataset):
        yield f"`{_call(item.__name__, item)}`\n"
    yield _prose(item)
    for name in _members(item):
        member = getattr(item, name)
        yield f"**`.{_call(name, member) if callable(member) else name}`** {_prose(member)}"


def _members(item: Any) -> list[str]:
    if not inspect.isclass(item):
        return []
    if issubclass(item, sz.Source):
        return _SOURCE_MEMBERS.get(item, [])
    own = {name: member for name, member in vars(item).items() if not name.startswith("_")}
    return [name for name, m in own.items() if (inspect.isfunction(m) or isinstance(m, property)) and m.__doc__]


def _call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _prose(item: Any) -> str:
    """The docstring's first paragraph."""
    return (inspect.getdoc(item) or "").partition("\n\n")[0] + "\n"
