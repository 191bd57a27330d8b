"""`text=True`: rows as text that tokenises back."""

import json
import pickle

import pytest
import tokenizers as tk
import transformers as tf
from support import python, records

import synthetic_zipf as sz
from synthetic_zipf.sources.text import word_list_ref

REAL = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
WORDS = ["one", "two", "three", "été", "мир", *(a + b for a in "bcdfg" for b in "aeiou")]


def word_level(*others):
    backend = tk.Tokenizer(tk.models.WordLevel({t: i for i, t in enumerate(["?", *WORDS, *others])}, unk_token="?"))
    backend.pre_tokenizer = tk.pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(["</s>"])
    return backend


def trained(normalizer=None, pre_tokenizer=None, decoder=None, corpus=WORDS, **options):
    backend = tk.Tokenizer(tk.models.BPE(**options))
    backend.normalizer, backend.pre_tokenizer, backend.decoder = normalizer, pre_tokenizer, decoder
    backend.train_from_iterator(corpus, tk.trainers.BpeTrainer(show_progress=False))
    return backend


def real_tokens(source):
    return [row["input_ids"][: sum(row["attention_mask"])] for row in records(source)]


def encoded(backend, source):
    return [backend.encode(row["text"], add_special_tokens=False).ids for row in records(source)]


@pytest.mark.downloads
@pytest.mark.parametrize("name", REAL)
def test_real_tokenizers_give_every_row_back(name):
    tokenizer = tf.AutoTokenizer.from_pretrained(name)
    eos = tokenizer.sep_token_id if tokenizer.eos_token is None else tokenizer.eos_token_id
    source = sz.Recall(tokenizer=name, text=True, zipf_param=0, min_seq_len=1, eos_token_id=eos, num_samples=1500)
    assert source.replace(tokenizer=tokenizer) == source
    assert source.tokenizer.name == name
    assert source.tokenizer.count > 10_000
    texts = [row["text"] for row in records(source)]
    assert tokenizer(texts, add_special_tokens=False)["input_ids"] == real_tokens(source)


@pytest.mark.parametrize("config", [sz.Zipf, sz.Markov, sz.Recall, sz.Classification])
def test_only_whole_words_are_drawn_and_they_come_back(config):
    backend = word_level("a", "r2d2", "it's")
    source = config(tokenizer=backend, text=True, zipf_param=0, min_seq_len=3, entropy_column=True, num_samples=99)
    assert encoded(backend, source) == real_tokens(source)
    assert {word for row in records(source) for word in row["text"].split()} == set(WORDS)


def test_a_tokenizer_that_adds_its_own_space_or_truncates_and_pads():
    normalizer = tk.normalizers.Sequence([tk.normalizers.Prepend("▁"), tk.normalizers.Replace(" ", "▁")])
    backend = trained(normalizer, decoder=tk.decoders.Metaspace())
    source = sz.Markov(tokenizer=backend, text=True, num_samples=50)
    assert encoded(backend, source) == real_tokens(source)
    backend.enable_truncation(1)
    backend.enable_padding(length=9, pad_token="none")
    assert source.replace(tokenizer=backend) == source
    assert backend.truncation["max_length"] == 1


@pytest.mark.parametrize(
    ("backend", "params", "message"),
    [
        (trained(corpus=["a b c"], pre_tokenizer=tk.pre_tokenizers.Whitespace()), {}, "fewer than two whole words"),
        (trained(corpus=[" of the", " in the", " the"]), {}, "keeps words apart"),
        (trained(pre_tokenizer=tk.pre_tokenizers.Whitespace(), dropout=1e-6), {}, "dropout off"),
        (tf.ByT5Tokenizer(), {}, "needs a fast tokenizer"),
        (word_level(), {"packed": True, "min_seq_len": 2}, "leave out packed=True"),
        (word_level(), {"eos_token_id": 3}, "eos_token_id=3 would not tokenise back"),
        (word_level(), {"vocab_size": 64}, "already sets vocab_size"),
    ],
)
def test_what_cannot_come_back_is_refused(backend, params, message):
    with pytest.raises(ValueError, match=message):
        sz.Markov(tokenizer=backend, text=True, **params)


def test_a_folder_gives_the_words_that_transformers_would(tmp_path):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Paris", *WORDS]
    (tmp_path / "vocab.txt").write_text("\n".join(vocabulary))
    tf.BertTokenizerFast.from_pretrained(tmp_path, do_lower_case=False).save_pretrained(tmp_path)
    settings = tmp_path / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_lower_case": True}))
    source = sz.Zipf(tokenizer=tmp_path, text=True, zipf_param=0, num_samples=20)
    assert encoded(tf.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, source) == real_tokens(source)


def test_a_description_holds_a_digest_and_neither_words_nor_a_path(tmp_path, monkeypatch):
    (tmp_path / "org/model").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    tf.PreTrainedTokenizerFast(tokenizer_object=word_level()).save_pretrained("org/model")
    source = sz.Markov(tokenizer="org/model", text=True, num_samples=9)
    assert source.replace(tokenizer=tf.AutoTokenizer.from_pretrained("org/model")) == source
    described, rows = json.dumps(source.params()), records(source)
    assert not any(word in described for word in ("org", "three"))
    assert source.fingerprint() != source.replace(tokenizer=word_level("four")).fingerprint()
    assert source.fingerprint() != source.replace(text=False).fingerprint()
    with pytest.raises(ValueError, match="already sets min_token_id"):
        source.replace(min_token_id=5)

    pickled = pickle.dumps(source)
    monkeypatch.setattr(word_list_ref, "_SPELLINGS", {})
    stranger = sz.Markov(**json.loads(described))
    assert stranger.metrics() == source.metrics()
    with pytest.raises(ValueError, match="has no Hub name: pass that tokenizer"):
        records(stranger)
    assert records(pickle.loads(pickled)) == rows


@pytest.mark.slow
@pytest.mark.downloads
def test_another_process_finds_the_words_by_their_hub_name():
    source = sz.Zipf(tokenizer="openai-community/gpt2", text=True, seq_len=5)
    program = f"import synthetic_zipf as sz; print(sz.Zipf(**{source.params()}).rows('test', [3])['text'][0])"
    assert python("-c", program) == records(source, "test", [3])[0]["text"] + "\n"
