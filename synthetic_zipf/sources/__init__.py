"""The registry of configs. To add one, write its class under `configs` and list it in `_CLASSES`."""

from pkgutil import resolve_name
from typing import Any

from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.sources.base import Source

_CLASSES = (
    "zipf:Zipf",
    "markov:Markov",
    "recall:Recall",
    "classification:Classification",
    "reviews.domain_text:DomainText",
    "chat:Chat",
)

SOURCES: dict[str, type[Source]] = {
    source.config_name: source for source in (resolve_name(f"{__name__}.configs.{path}") for path in _CLASSES)
}
"""Every config by name. The first is the default."""


def source_class(name: str) -> type[Source]:
    if not isinstance(name, str) or name not in SOURCES:
        raise unknown("config", name, SOURCES)
    return SOURCES[name]


def as_source(name_or_source: str | Source, /, **params: Any) -> Source:
    """Builds a source from a config's name and parameters. A source object is returned unchanged."""
    if not isinstance(name_or_source, Source):
        return source_class(name_or_source)(**params)
    if params:
        name = next(iter(params))
        raise ValueError(f"{name} cannot be combined with a source object: pass source.replace({name}=...) instead.")
    return name_or_source
