import json

import datasets
import pytest

import synthetic_zipf as sz
from synthetic_zipf.sources import base


def test_the_description_leads_back_to_the_source(source, tmp_path, monkeypatch):
    loaded = sz.load_dataset(source)
    expected = {"config": source.config_name, "params": source.params(), "data_version": 1, "metrics": source.metrics()}
    assert json.loads(loaded["test"].info.description) == expected
    loaded["train"].select(range(5)).map(lambda row: row).save_to_disk(tmp_path)
    for dataset in (loaded, datasets.load_from_disk(tmp_path), sz.load_dataset(source, streaming=True)):
        assert sz.source_of(dataset) == source
    monkeypatch.setattr(base.Source, "data_version", 2)
    with pytest.raises(ValueError, match="data version 1"):
        sz.source_of(loaded)


def test_a_strangers_dataset_has_no_source():
    with pytest.raises(ValueError, match="does not come from"):
        sz.source_of(datasets.Dataset.from_dict({"a": [1]}))
