"""Loading with `tokenizer=` and `text=True`."""

import pickle

import datasets
import huggingface_hub
import pytest
import tokenizers as tk
from huggingface_hub.errors import EntryNotFoundError
from support import records

import synthetic_zipf as sz
from synthetic_zipf.loading import recognition
from synthetic_zipf.sources.text import word_list_ref

WORDS = [a + b for a in "bcdfghjklm" for b in "aeiouyáéíóú"]
OPTIONS = {"text": True, "seq_len": 24, "num_samples": 200, "num_eval_samples": 5}
CONFIGS = {
    "zipf": {},
    "markov": {"min_seq_len": 2},
    "recall": {"min_seq_len": 1, "eos_token_id": len(WORDS) + 1},
    "classification": {"min_seq_len": 5, "decoys": 1},
}


def word_level(listed=WORDS):
    backend = tk.Tokenizer(tk.models.WordLevel({t: i for i, t in enumerate(["?", *listed])}, unk_token="?"))
    backend.pre_tokenizer = tk.pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(["</s>"])
    return backend


@pytest.fixture
def forget(monkeypatch):
    """Makes this process one that has read no tokenizer."""
    return lambda: monkeypatch.setattr(word_list_ref, "_SPELLINGS", {})


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("config", CONFIGS)
def test_loaded_text_tokenises_back(config, streaming):
    backend = word_level()
    loaded = sz.load_dataset(
        config, split="train", streaming=streaming, tokenizer=backend, **OPTIONS, **CONFIGS[config]
    )
    assert list(loaded) == records(sz.source_of(loaded))
    for row in loaded:
        assert backend.encode(row["text"]).ids == row["input_ids"][: sum(row["attention_mask"])]


def test_the_cache_is_keyed_on_the_words_and_holds_no_path(tmp_path):
    texts = []
    for listed in (WORDS, WORDS[::-1]):
        word_level(listed).save(str(tmp_path / "private-name.json"))
        loaded = sz.load_dataset("zipf", split="test", tokenizer=tmp_path / "private-name.json", **OPTIONS)
        texts.append(loaded[0]["text"])
        assert "private-name" not in loaded.info.description
    assert texts[0] != texts[1]


def test_a_pickled_stream_brings_its_words(forget):
    stream = sz.load_dataset("zipf", split="test", streaming=True, tokenizer=word_level(), **OPTIONS)
    rows, pickled = list(stream), pickle.dumps(stream)
    forget()
    assert list(pickle.loads(pickled)) == rows


def test_the_token_reaches_every_download_and_no_file(tmp_path, monkeypatch, forget):
    word_level().save(str(tmp_path / "tokenizer.json"))

    def download(name, file, token):
        assert (name, token) == ("owner/private", "hf_secret")
        if not (tmp_path / file).exists():
            raise EntryNotFoundError(file)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    options = {"cache_dir": tmp_path / "cache", "token": "hf_secret"}
    for load in (sz.SyntheticZipf, sz.load_dataset_builder, sz.load_dataset):
        assert sz.source_of(load("zipf", tokenizer="owner/private", **OPTIONS, **options)).text
    source = sz.load_dataset_builder("zipf", tokenizer="owner/private", **OPTIONS, **options).source
    rows = records(source)
    forget()
    stream = sz.load_dataset(source, split="train", streaming=True, **options)
    assert list(stream) == rows
    assert b"hf_secret" not in pickle.dumps(stream)
    assert not any(b"hf_secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_source_of_needs_the_tokenizer_that_made_the_rows(forget):
    loaded = sz.load_dataset("markov", tokenizer=word_level(), **OPTIONS)
    source = sz.source_of(loaded)
    forget()
    with pytest.raises(ValueError, match=r"source_of\(dataset, tokenizer="):
        sz.source_of(loaded)
    with pytest.raises(ValueError, match="another tokenizer"):
        sz.source_of(loaded, tokenizer=word_level(WORDS[::-1]))
    assert sz.source_of(loaded, tokenizer=word_level()) == source


@pytest.mark.parametrize("searched", [0, 1000])
@pytest.mark.parametrize("config", CONFIGS)
def test_source_of_tests_the_text_with_or_without_the_ids(config, searched, monkeypatch):
    monkeypatch.setattr(recognition, "_SEARCH_ROWS", searched)
    builder = sz.load_dataset_builder(config, tokenizer=word_level(), **OPTIONS, **CONFIGS[config])
    rows = builder.source.rows("train", range(199, -1, -1))

    def dataset(**columns):
        return datasets.Dataset.from_dict(columns, info=datasets.DatasetInfo(builder.info.description))

    assert sz.source_of(dataset(text=rows["text"])) == sz.source_of(dataset(**rows)) == builder.source
    for rewrite in (str.upper, "{} ".format, "{0}{0}".format, lambda text: "", lambda text: None):
        texts = [rewrite(text) for text in rows["text"]]
        for changed in (dataset(text=texts), dataset(**rows | {"text": texts})):
            with pytest.raises(ValueError, match="not that source's"):
                sz.source_of(changed)
