import re

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import synthetic_zipf as sz
from synthetic_zipf.sources.reviews import writer
from synthetic_zipf.sources.reviews.frames import frame_groups

domains = pytest.mark.parametrize("domain", sz.DEFAULT_DOMAINS)


def reviews(count, split="train", **params):
    return sz.DomainText(num_samples=count, num_eval_samples=count, **params).rows(split, range(count))


@domains
def test_rows_are_distinct(domain):
    assert len(set(reviews(100_000, domains=domain)["text"])) >= 99_000


@domains
def test_no_text_is_in_two_splits_whatever_the_seed_order_or_name(domain):
    # Cut down so far that every split repeats itself, and any overlap would show.
    words = {key: listed[:3] for key, listed in sz.DEFAULT_DOMAINS[domain].items()}
    reverse = {key: listed[::-1] for key, listed in words.items()}
    train = set(reviews(100_000, domains={domain: words})["text"])
    validation = set(reviews(20_000, "validation", domains={"other": reverse}, seed=1)["text"])
    test = set(reviews(20_000, "test", domains={domain: words}, seed=2, label_noise=0.3)["text"])
    assert train & set(reviews(20_000, domains={"other": reverse}, seed=1)["text"])
    assert len(train | validation | test) == len(train) + len(validation) + len(test)


WORD = st.text("abé2 ,.{}'\"", min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool)


@given(st.lists(WORD, min_size=7, max_size=7, unique=True), st.sampled_from(["train", "validation", "test"]))
def test_the_split_is_a_function_of_the_text_alone(words, split):
    own = {"own": {"nouns": words[:2], "plural_nouns": words[2:3], "pos_adj": words[3:5], "neg_adj": words[5:]}}
    checksums = {writer._checksum(text) for text in reviews(100, split, domains=own)["text"]}
    assert checksums <= set(writer._SPLIT_CHECKSUMS[split])


def test_any_words_leave_every_split_a_choice_of_frames():
    assert min(counts.min() for _, _, counts in writer._frames()._eligible.values()) >= 5


def test_every_frame_is_a_sentence_with_four_slots_and_no_article_before_one():
    for frame in (frame for group in frame_groups() for frame in group):
        assert sorted(frame.slots) == [0, 1, 2, 3]
        text = "_".join(frame.pieces)
        assert re.fullmatch(r"[A-Z][A-Za-z_ ,.']+\.", text)
        assert not re.search(r"\b[Aa]n? _|\. [a-z_]|  |\w_|_\w", text), text


def test_verbs_agree_with_their_nouns():
    own = {
        "own": {
            "nouns": ["ONE1", "ONE2"],
            "plural_nouns": ["MANY1", "MANY2"],
            "pos_adj": ["g", "h"],
            "neg_adj": ["x", "y"],
        }
    }
    singular, plural = r"(was|is|wasn't|isn't)\b", r"(were|are|weren't|aren't)\b"
    for text in reviews(20_000, domains=own)["text"]:
        text = re.sub(r"the \w+ and the \w+ (?=were|are)", "MANY0 ", text, flags=re.IGNORECASE)
        assert not re.search(rf"ONE\d {plural}|MANY\d {singular}|so {plural} the ONE|so {singular} the MANY", text), (
            text
        )
        assert not re.search(r"ONE\d,( and)? they|MANY\d,( and)? it ", text), text


@domains
@pytest.mark.parametrize(("difficulty", "low", "high"), [(0, 0.97, 1), (0.5, 0.7, 0.8), (1, 0.4, 0.6)])
def test_single_words_give_away_only_the_plain_rows(domain, difficulty, low, high):
    train, test = (reviews(4000, split, domains=domain, difficulty=difficulty) for split in ("train", "test"))
    classifier = make_pipeline(CountVectorizer(), LogisticRegression(max_iter=500)).fit(train["text"], train["label"])
    assert low <= classifier.score(test["text"], test["label"]) <= high


@pytest.fixture(scope="module")
def sentiment_model():
    return transformers.pipeline("sentiment-analysis", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")


@domains
def test_a_sentiment_model_agrees_with_the_labels(domain, sentiment_model):
    rows = reviews(200, domains=domain)
    verdicts = [found["label"] == "POSITIVE" for found in sentiment_model(list(rows["text"]), batch_size=25)]
    assert np.mean(verdicts == rows["label"]) >= 0.95


def test_blocks_hold_each_domain_and_label_once_and_noise_changes_only_labels():
    clean, noisy = reviews(8000), reviews(8000, label_noise=0.2)
    pairs = list(zip(clean["domain"], clean["label"], strict=True))
    assert all(len(set(pairs[start : start + 8])) == 8 for start in range(0, 8000, 8))
    assert np.array_equal(clean["text"], noisy["text"])
    best = sz.DomainText(label_noise=0.2).metrics()["best_accuracy"]
    assert (clean["label"] == noisy["label"]).mean() == pytest.approx(best, abs=0.02)
