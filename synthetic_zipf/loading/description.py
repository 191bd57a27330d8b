"""The JSON object in `dataset.info.description`, and the way back from it to the source."""

import json
from collections.abc import Mapping
from typing import Any

from synthetic_zipf.sources import as_source, source_class
from synthetic_zipf.sources.base import Source


def describe(source: Source) -> dict[str, Any]:
    return {
        "config": source.config_name,
        "params": source.params(),
        "data_version": source.data_version,
        "metrics": source.metrics(),
    }


def source_of(dataset: Any) -> Source:
    """The source behind a dataset of ours, however it was loaded. Also takes a `DatasetDict` or a `TorchDataset`."""
    if isinstance(dataset, Mapping):
        sources = {source_of(split) for split in dataset.values()}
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
            "This dataset does not come from one synthetic_zipf source: its info.description names none."
        ) from None
    if version != (drawn := source_class(config).data_version):
        raise ValueError(
            f"This dataset has data version {version}, and this release draws version {drawn}: "
            "install the release that made it, or generate it again."
        )
    return as_source(config, **params)
