"""The tiny tokenizer, `text=True` without a tokenizer, and `num_words`."""

import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from support import python, records

import synthetic_zipf as sz
from synthetic_zipf.sources.text.tiny import tiny_spelling

TOKENIZER = sz.tiny_tokenizer()


@given(st.text())
def test_any_text_comes_back(text):
    assert TOKENIZER.decode(TOKENIZER(text)["input_ids"], clean_up_tokenization_spaces=False) == text


def test_it_is_small_and_its_words_are_pinned():
    special = {TOKENIZER.pad_token_id, TOKENIZER.bos_token_id, TOKENIZER.eos_token_id}
    assert (len(TOKENIZER), TOKENIZER.is_fast, len(special - {None})) == (512, True, 3)
    assert tiny_spelling().digest == "16f91b372a4ce5dd"  # A change needs a new data version.


def test_the_template_marks_the_reply_and_its_end():
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    encoded = TOKENIZER.apply_chat_template(turns, return_dict=True, return_assistant_tokens_mask=True)
    marked = [i for i, is_marked in zip(encoded["input_ids"], encoded["assistant_masks"], strict=True) if is_marked]
    assert TOKENIZER.decode(marked) == "assistant" + TOKENIZER.eos_token
    prompt = TOKENIZER.apply_chat_template(turns[:2], add_generation_prompt=True, return_dict=True)["input_ids"]
    assert prompt + marked == encoded["input_ids"]


@pytest.mark.parametrize("config", [sz.Zipf, sz.Recall.tiny, sz.Classification])
def test_it_is_the_default_also_when_saved_and_loaded(config, tmp_path):
    TOKENIZER.save_pretrained(tmp_path)
    loaded = tf.AutoTokenizer.from_pretrained(tmp_path)
    source = config(text=True, num_samples=20)
    for tokenizer in (TOKENIZER, loaded, tmp_path):
        assert config(text=True, num_samples=20, tokenizer=tokenizer) == source
        assert sz.Chat(tokenizer=tokenizer) == sz.Chat()
    assert all(loaded(row["text"])["input_ids"] == row["input_ids"] for row in records(source))


def test_a_change_to_one_tokenizer_does_not_reach_the_next():
    sz.tiny_tokenizer().add_tokens(["new"])
    assert len(sz.tiny_tokenizer()) == 512


@pytest.mark.slow
def test_its_words_need_neither_library():
    script = """
import sys
sys.modules.update(tokenizers=None, transformers=None)
import synthetic_zipf as sz
for source in sz.Chat(num_samples=9), sz.Markov(text=True, num_samples=9):
    print(sz.source_of(sz.load_dataset(source, split="train")) == source)
"""
    assert python("-c", script).split() == ["True", "True"]


@pytest.mark.parametrize("config", [sz.Zipf, sz.Markov, sz.Recall, sz.Classification])
def test_num_words_is_the_same_as_a_smaller_vocabulary(config):
    shared = {"num_samples": 50, "excluded_token_ids": [3]}
    few, small = config(num_words=20, **shared), config(vocab_size=22, **shared)
    assert (records(few), few.metrics()) == (records(small), small.metrics())
    assert few.fingerprint() != config(**shared).fingerprint()


def test_an_id_beyond_num_words_cannot_be_drawn():
    assert sz.Zipf(num_words=2, zipf_param=0).log_prob([2, 3]).tolist() == [pytest.approx(-0.693147), float("-inf")]


@pytest.mark.parametrize("changes", [{"text": True}, {"tokenizer": TOKENIZER}, {"text": True, "eos_token_id": 2}])
def test_the_tiny_preset_stays_tiny(changes):
    assert len(sz.Recall.tiny(**changes).vocabulary) == 31


@pytest.mark.downloads
def test_the_tiny_preset_stays_tiny_under_a_real_tokenizer():
    source = sz.Recall.tiny(tokenizer="openai-community/gpt2", text=True)
    assert (len(source.vocabulary), source.metrics()) == (31, sz.Recall.tiny().metrics())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sz.Zipf(text=True, num_words=248), "more than the 247 usable ids.*larger tokenizer"),
        (lambda: sz.Zipf(vocab_size=10, num_words=10), "more than the 9 usable ids"),
        (lambda: sz.Zipf(num_words=1), "num_words=1 is not allowed"),
        (lambda: sz.Zipf(text=True, vocab_size=100), "tiny tokenizer, which sets vocab_size"),
        (lambda: sz.Zipf(vocab_size=50_257).replace(text=True), "tokenizer= in the same call"),
        (lambda: sz.Classification(num_words=14), "num_words=15 or more"),
        (lambda: sz.Classification(text=True, num_classes=100), "a larger tokenizer"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
