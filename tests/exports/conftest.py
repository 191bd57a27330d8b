import pytest

from synthetic_zipf.exports import shards


@pytest.fixture
def three_shards(monkeypatch):
    monkeypatch.setattr(shards, "shard_count", lambda tokens: 3)
