import json

import huggingface_hub
import numpy as np
import old_trainer
import pytest
import tiny
import tokenizers
import transformers as tf

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.training import check


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "size", "pad"),
    [
        ("openai-community/gpt2", 50_257, 50_256),
        ("google-bert/bert-base-uncased", 30_522, 0),
        ("google-t5/t5-small", 32_100, 0),
    ],
)
def test_real_tokenizers_by_name_object_folder_and_flag(name, size, pad, tmp_path, capsys):
    tokenizer = tf.AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(tmp_path)
    params = sz.tokenizer_params(name)
    for other in (tokenizer, tokenizer.backend_tokenizer, tmp_path, str(tmp_path / "tokenizer.json")):
        assert sz.tokenizer_params(other) == params
    assert (params["vocab_size"], params["pad_token_id"]) == (size, pad)

    source = sz.Markov(**params, zipf_param=0)
    assert sz.Markov(tokenizer=name, zipf_param=0) == source
    ordinary = {i for token, i in tokenizer.get_vocab().items() if "[unused" not in token} - set(
        tokenizer.all_special_ids
    )
    assert set(np.unique(source.rows("train", range(10_000))["input_ids"])) == ordinary
    assert main(["show", "markov", "--json", "--tokenizer", name, "--zipf-param", "0"]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == source.params()


def test_tokenizers_1_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(tokenizers, "__version__", "1.0.1")
    with pytest.raises(ValueError, match='pip install "tokenizers<1"'):
        sz.tokenizer_params("tokenizer.json")


def test_holes_and_special_ids_anywhere():
    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({"a": 1, "<x>": 2, "b": 3, "c": 6, "?": 7}, unk_token="?")
    )
    backend.add_special_tokens(["<x>"])
    expected = {"vocab_size": 8, "min_token_id": 1, "excluded_token_ids": [2, 4, 5, 7], "pad_token_id": 2}
    assert sz.tokenizer_params(backend) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"additional_special_tokens": ["t5", "<new>"]},
        pytest.param(
            {"extra_special_tokens": ["t5", "<new>"]},
            marks=pytest.mark.skipif(old_trainer.IS_VERSION_4, reason="transformers 4 cannot read this form"),
        ),
        {"extra_special_tokens": {"image_token": "t5", "audio_token": "<new>"}},
        {"added_tokens_decoder": {"64": {"content": "<new>", "special": False}, "5": {"content": "t5"}}},
        {"bos_token": {"__type": "AddedToken", "content": "t5"}, "eos_token": "<new>", "add_bos_token": False},
    ],
)
def test_a_path_and_its_object_draw_no_added_token(settings, tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.save_pretrained(tmp_path)
    file = tmp_path / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    expected = {"vocab_size": 65, "min_token_id": 1, "excluded_token_ids": [5, 64], "pad_token_id": 0}
    assert sz.tokenizer_params(tmp_path) == sz.tokenizer_params(tf.AutoTokenizer.from_pretrained(tmp_path)) == expected
    tokenizer.add_tokens(["<think>"])
    assert sz.tokenizer_params(tokenizer)["excluded_token_ids"] == [64]


def test_the_files_of_older_tokenizers_count_too(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "tokenizer_config.json").read_text())
    settings.pop("added_tokens_decoder", None)  # Where it stands, the two older files are not read.
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "added_tokens.json").write_text('{"<new>": 64}')
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": "t9"}')
    expected = {"vocab_size": 65, "min_token_id": 1, "excluded_token_ids": [9, 64], "pad_token_id": 9}
    assert sz.tokenizer_params(tmp_path) == sz.tokenizer_params(tf.AutoTokenizer.from_pretrained(tmp_path)) == expected


def test_a_new_tokenizer_replaces_the_old_vocabulary_and_clashes_with_a_given_one():
    source = sz.Markov(vocab_size=9, excluded_token_ids=[3]).replace(tokenizer=tiny.tokenizer())
    assert source == sz.Markov(vocab_size=64)
    assert sz.Recall.tiny(tokenizer=tiny.tokenizer()) == sz.Recall.tiny(vocab_size=64, num_words=31)
    with pytest.raises(ValueError, match="already sets pad_token_id"):
        sz.Markov(tokenizer=tiny.tokenizer(), pad_token_id=3)


@pytest.mark.slow
def test_pad_equal_to_eos_trains_with_the_stock_collator(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.eos_token = tokenizer.pad_token = "t63"
    source = tiny.SOURCE.replace(**sz.tokenizer_params(tokenizer))
    assert source.pad_token_id == 63
    collator = tf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    check(tiny.trained(tmp_path, tiny.model(), source, data_collator=collator), source).assert_ok()


def test_what_is_no_tokenizer_is_refused(tmp_path, monkeypatch):
    def not_found(*args, **kwargs):
        raise huggingface_hub.errors.LocalEntryNotFoundError("No such repo")

    with pytest.raises(ValueError, match="Unknown tokenizer"):
        sz.tokenizer_params("./no/such/folder")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", not_found)
    for tokenizer, message in [("nobody/nothing", "Unknown tokenizer"), (tmp_path, "no readable"), (7, "tokenizer=7")]:
        with pytest.raises(ValueError, match=message):
            sz.tokenizer_params(tokenizer)
