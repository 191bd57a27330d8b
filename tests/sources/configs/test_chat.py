import json
import math
import pickle
import shlex

import datasets
import numpy as np
import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from oracles import dense_forward, every_row
from support import records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports.command import export_command
from synthetic_zipf.sources.configs import chat
from synthetic_zipf.sources.text import word_list_ref

STYLES = ["messages", "prompt-completion"]
SMALL = {"num_samples": 60, "num_eval_samples": 0}


def turns(row):
    return [turn["content"] for turn in row["messages"]] if "messages" in row else [row["prompt"], row["completion"]]


def tokenised(tokenizer, row):
    if "messages" in row:
        return tokenizer.apply_chat_template(row["messages"], return_dict=True)["input_ids"]
    return tokenizer(row["prompt"] + row["completion"] + (tokenizer.eos_token or "."))["input_ids"]


@given(prompt_len=st.integers(1, 23), style=st.sampled_from(STYLES), seed=st.integers(0, 99))
def test_a_row_is_a_recall_document_cut_in_two(prompt_len, style, seed):
    documents = records(sz.Recall.tiny(min_lag=3, max_lag=3, min_seq_len=24, text=True, seed=seed, **SMALL))
    rows = records(sz.Chat(prompt_len=prompt_len, style=style, seed=seed, **SMALL))
    for row, document in zip(rows, documents, strict=True):
        words = document["text"].split()
        expected = [["Continue:", *words[:prompt_len]], ["Sure:", *words[prompt_len:]]]
        assert [turn.split() for turn in turns(row)] == expected


def enumerated(source):
    """The floor and the unigram entropy, from the probability of every conversation."""
    law = sz.Recall(**{k: v for k, v in source if k in sz.Recall.model_fields}, vocab_size=source.num_words + 1)
    lengths = range(source.min_seq_len or source.seq_len, source.seq_len + 1)
    nats, counts = 0, np.zeros(source.num_words + 1)
    for length in lengths:
        for ranks in every_row(range(source.num_words), length):
            chances = dense_forward(law, ranks)
            weight = chances.prod() / len(lengths)
            nats -= weight * math.log(chances[source.prompt_len :].prod() / len(lengths))
            counts += weight * np.bincount([*ranks[source.prompt_len :], source.num_words])
    shares = counts / counts.sum()
    return nats / counts.sum(), -shares @ np.log2(shares)


@pytest.mark.parametrize(
    "params",
    [
        {"prompt_len": 2, "min_seq_len": 3, "seq_len": 6},
        {"prompt_len": 4, "min_seq_len": None, "seq_len": 6, "copy_len": 2, "min_lag": 1, "coupling": 0.5},
        {"prompt_len": 1, "min_seq_len": 2, "seq_len": 5, "repeat": 0, "coupling": 0.7},
    ],
)
def test_the_floor_by_enumeration(params):
    source = sz.Chat(num_words=3, **params)
    (floor, unigram_bits), metrics = enumerated(source), source.metrics()
    assert metrics["loss_floor_stderr_nats"] < 0.002
    assert metrics["loss_floor_nats"] == pytest.approx(floor, abs=4 * metrics["loss_floor_stderr_nats"] + 1e-12)
    assert metrics["unigram_entropy_bits"] == pytest.approx(unigram_bits)


def test_the_floor_of_a_short_reply_to_a_long_prompt_has_an_honest_error():
    long, short = (sz.Chat(prompt_len=n, seq_len=n + 100, min_seq_len=None).metrics() for n in (200_000, 8))
    assert 0.005 < long["loss_floor_stderr_nats"] < 0.1
    assert long["loss_floor_nats"] == pytest.approx(short["loss_floor_nats"], abs=4 * long["loss_floor_stderr_nats"])


@pytest.mark.parametrize("style", STYLES)
def test_tokenised_replies_score_the_floor(style):
    source, tokenizer = sz.Chat(style=style, num_samples=3000), sz.tiny_tokenizer()
    ids = np.concatenate([tokenised(tokenizer, row) for row in records(source)])[None]
    scores = source.documents().score_replies(ids, np.ones(ids.shape, bool))
    assert scores.in_reply.sum() == sum(len(turns(row)[1].split()) for row in records(source))
    metrics = source.metrics()
    assert -scores.log_prob[scores.in_reply].mean() == pytest.approx(metrics["loss_floor_nats"], abs=0.03)
    unigram_bits = -scores.unigram_log_prob[scores.in_reply].mean() / math.log(2)
    assert unigram_bits == pytest.approx(metrics["unigram_entropy_bits"], abs=0.03)


@given(width=st.integers(20, 200), system=st.sampled_from(["", "Mind: the stone of the river is in the house"]))
def test_only_whole_prompts_are_found_in_a_stream_that_is_cut_anywhere(width, system):
    source, tokenizer = sz.Chat(prompt_len=8, seq_len=16, min_seq_len=None, **SMALL), sz.tiny_tokenizer()
    rows = [{"messages": [{"role": "system", "content": system}, *row["messages"]]} for row in records(source)]
    stream = np.concatenate([tokenised(tokenizer, row) for row in rows])
    ids = stream[: len(stream) // width * width].reshape(-1, width)
    found, documents = source.documents().conversations(ids), [row["input_ids"] for row in records(source.documents())]
    assert len(found) > 0 or width < 50
    for words, length in zip(found.words_in(ids).tolist(), found.lengths, strict=True):
        assert words[:length] in [document[:length] for document in documents]


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "messages"),
        ("google-t5/t5-small", "prompt-completion"),
    ],
)
def test_a_real_tokenizer_gives_the_words_back_and_no_others(name, style, monkeypatch):
    tokenizer = tf.AutoTokenizer.from_pretrained(name)
    source = sz.Chat(tokenizer=name, style=style, num_words=None, zipf_param=0, **SMALL)
    assert source == source.replace(tokenizer=tokenizer)
    rows = records(source)
    forget_word_lists(monkeypatch)
    documents = sz.Chat(**json.loads(json.dumps(source.params()))).documents()
    for row, document in zip(rows, records(documents), strict=True):
        ids = np.array(tokenised(tokenizer, row))
        words = [i for i in document["labels"] if i >= 0]
        assert ids[documents.vocabulary.ranks_of(ids) >= 0].tolist() == words
        assert documents.conversations(ids[None]).lengths.tolist() == [len(words)]


@pytest.mark.downloads
def test_an_opener_is_found_right_after_a_bracket():
    tokenizer = tf.AutoTokenizer.from_pretrained("google-t5/t5-small")
    source = sz.Chat(tokenizer=tokenizer, **SMALL)
    ids = tokenizer("[INST]{}[/INST]{}".format(*turns(records(source)[0])), return_tensors="np")["input_ids"]
    assert len(source.documents().conversations(ids)) == 1


def forget_word_lists(monkeypatch):
    monkeypatch.setattr(word_list_ref, "_SPELLINGS", {})
    chat._documents.cache_clear()


def with_template(template):
    tokenizer = sz.tiny_tokenizer()
    tokenizer.chat_template = template
    return tokenizer


WORDY = "Mind the stone, {{ strftime_now('%d') }}.{% for m in messages %}{{ m.content | trim }}.{% endfor %}"


def test_the_words_of_a_template_are_not_drawn(monkeypatch):
    source = sz.Chat(tokenizer=with_template(WORDY), **SMALL)
    rows = records(source)
    drawn = {word for row in rows for turn in turns(row) for word in turn.split()[1:]}
    assert (len(drawn), drawn & {"the", "stone"}) == (31, set())

    pickled = pickle.dumps(source)
    forget_word_lists(monkeypatch)
    stored = sz.Chat(**source.params())
    assert stored.metrics() == sz.Chat().metrics()
    with pytest.raises(ValueError, match="has no Hub name"):
        records(stored)
    assert records(pickle.loads(pickled)) == rows


@pytest.mark.downloads
def test_the_date_in_a_template_changes_no_row():
    tokenizer, found = tf.AutoTokenizer.from_pretrained("openai-community/gpt2"), set()
    for today in ("2 Jan 2027", "Friday 9 May 2031"):
        tokenizer.chat_template = f"Date: {today}"
        found.add(sz.Chat(tokenizer=tokenizer).fingerprint())
    assert len(found) == 1


@pytest.mark.parametrize("style", STYLES)
def test_the_command_in_its_card_gives_the_same_export(style, tmp_path):
    source = sz.Chat(style=style, min_seq_len=None, num_words=None, **SMALL)
    assert main(shlex.split(export_command(source, str(tmp_path)))[1:]) == 0
    assert stock(tmp_path, "chat") == records(source)
    assert sz.source_of(datasets.load_dataset(str(tmp_path), "chat", streaming=True)) == source


def edited(data, edit):
    def change(row):
        prompt, reply = edit(*turns(row))
        if "messages" not in row:
            return {"prompt": prompt, "completion": reply}
        return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]}

    return data.map(change)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "edit",
    [
        lambda prompt, reply: (prompt, reply.rsplit(" ", 1)[0]),
        lambda prompt, reply: (prompt, reply.replace(" the", " of")),
        lambda prompt, reply: (prompt.replace("Continue: ", ""), reply),
        lambda prompt, reply: (prompt.rsplit(" ", 1)[0], reply.replace(":", f": {prompt.split()[-1]}")),
    ],
)
def test_source_of_refuses_rewritten_turns(style, edit):
    data = sz.load_dataset("chat", split="train", style=style, **SMALL)
    with pytest.raises(ValueError, match="not that source's"):
        sz.source_of(edited(data, edit))


def test_source_of_takes_a_system_message_and_a_trainers_own_columns():
    data = sz.load_dataset("chat", split="train", **SMALL)
    system = {"role": "system", "content": "Be brief."}
    data = data.map(lambda row: {"messages": [system, *row["messages"]], "input_ids": [1, 2, 3]})
    assert sz.source_of(data) == sz.Chat(**SMALL)


@pytest.mark.parametrize("style", STYLES)
def test_measure_counts_the_words_of_both_turns(style):
    data = sz.load_dataset("chat", split="train", style=style, **SMALL)
    expected = sz.measure([" ".join(turns(row)) for row in data])
    for form in (data, data.to_iterable_dataset(), list(data), data[:], data.to_pandas()):
        assert sz.measure(form) == expected
    if style != "messages":
        for form in (data.remove_columns("completion"), [{"prompt": "a b"}]):
            with pytest.raises(ValueError, match="no completion column"):
                sz.measure(form)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"prompt_len": 24}, "leaves no reply, since min_seq_len=24"),
        ({"prompt_len": 32, "min_seq_len": None}, "leaves no reply, since seq_len=32"),
        ({"prompt_len": 0}, "prompt_len=0 is not allowed"),
        ({"seq_len": 16}, "min_seq_len=24 is above seq_len=16"),
        ({"min_lag": 4}, "above max_lag=3"),
        ({"repeat": 1}, "repeat=1 is not allowed"),
        ({"num_words": 248}, "more than the 247 usable ids"),
        ({"packed": True}, "Unknown chat parameter 'packed'"),
        ({"tokenizer": 3}, "tokenizer=3 is not allowed"),
        ({"tokenizer": with_template("{{ raise_exception('No tools.') }}")}, "needs a template.*No tools"),
    ],
)
def test_refusals(params, message):
    with pytest.raises(ValueError, match=message):
        sz.Chat(**params)
