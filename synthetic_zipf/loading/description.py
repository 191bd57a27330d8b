"""Writes the JSON object in `dataset.info.description`, and rebuilds the source from it."""

import json
from collections.abc import Mapping
from typing import Any

from synthetic_zipf.loading.recognition import holds_rows_of
from synthetic_zipf.loading.source_tokenizer import register_tokenizer
from synthetic_zipf.sources import source_class
from synthetic_zipf.sources.base import Source


def describe(source: Source) -> dict[str, Any]:
    """What `info.description` holds: enough to rebuild the source, and its figures."""
    return {
        "config": source.config_name,
        "params": source.params(),
        "data_version": source.data_version,
        "metrics": source.metrics(),
    }


def source_of(dataset: Any, tokenizer: Any = None) -> Source:
    """The source that drew a dataset, however it was loaded. Also takes a `DatasetDict` or a `TorchDataset`.

    Tests a sample of the rows, and refuses a dataset in which they were rewritten or mixed with others. Rows made
    with `text=True` need their `tokenizer` for that, unless it is on the Hub or this process has already read it.

    >>> sz.source_of(sz.load_dataset("markov", split="test", coupling=0.9).shuffle()).coupling
    0.9
    """
    if isinstance(dataset, Mapping):
        sources = {source_of(split, tokenizer) for split in dataset.values()}
        if len(sources) != 1:
            raise ValueError("These splits do not come from one source: pass one split.")
        return sources.pop()
    if isinstance(source := getattr(dataset, "source", None), Source):
        return source
    try:
        described = json.loads(dataset.info.description)
        config, params, version = described["config"], described["params"], described["data_version"]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(
            "This dataset does not come from one synthetic_zipf source: its info.description does not name one. "
            "push_to_hub drops that, so use export and publish."
        ) from None
    source = described_source(config, params, version)
    if tokenizer is not None:
        register_tokenizer(tokenizer, source)
    if not holds_rows_of(dataset, source):
        raise ValueError(
            f"This dataset is described as {config}, but some of its rows are not that source's, so the source's "
            "figures do not hold for it: call source_of before rows are rewritten or others are mixed in."
        )
    return source


def described_source(config_name: str, params: dict[str, Any], data_version: int) -> Source:
    """The source with these stored parameters.

    An earlier release may have stored a value that this one would refuse. A parameter's `from_json` accepts it.
    """
    config = source_class(config_name)
    if data_version != config.data_version:
        raise ValueError(
            f"This dataset has data version {data_version}, and this release draws version {config.data_version}: "
            "install the release that made it, or generate it again."
        )
    readers = {p.name: read for p in config.parameters() if (read := getattr(p.compound, "from_json", None))}
    return config(**{name: readers[name](value) if name in readers else value for name, value in params.items()})
