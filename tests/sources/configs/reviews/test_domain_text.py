import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import synthetic_zipf as sz
from synthetic_zipf.sources.configs.reviews import writer
from synthetic_zipf.sources.configs.reviews.frames import frame_groups
from synthetic_zipf.sources.configs.reviews.word_checks import _LIST_MARK

domains = pytest.mark.parametrize("domain", sz.DEFAULT_DOMAINS)


def reviews(count, split="train", **params):
    return sz.DomainText(num_samples=count, num_eval_samples=count, **params).rows(split, range(count))


@pytest.mark.slow
@domains
def test_rows_are_distinct(domain):
    assert len(set(reviews(100_000, domains=domain)["text"])) >= 99_000


@pytest.mark.slow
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


WORD = st.text("cbé2 .{}'\"", min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool)
WORD = WORD.filter(lambda word: not _LIST_MARK.search(word))


@given(st.lists(WORD, min_size=7, max_size=7, unique=True), st.sampled_from(["train", "validation", "test"]))
def test_the_split_is_a_function_of_the_text_alone(words, split):
    own = {"own": {"nouns": words[:2], "plural_nouns": words[2:3], "pos_adj": words[3:5], "neg_adj": words[5:]}}
    own["own"]["neg_adj"].append(f"{words[3]}, {words[5]}")
    checksums = {writer._checksum(text) for text in reviews(100, split, domains=own)["text"]}
    assert checksums <= set(writer._SPLIT_CHECKSUMS[split])


@given(st.lists(WORD, min_size=7, max_size=7, unique=True), st.integers(0, 3))
def test_a_text_is_classified_as_it_was_written(words, asides):
    own = {"own": {"nouns": words[:2], "plural_nouns": words[2:3], "pos_adj": words[3:5], "neg_adj": words[5:]}}
    own["own"]["neg_adj"].append(f"{words[3]}, {words[5]}")
    source = sz.DomainText(domains=[own, "tech"], asides=asides)
    rows = source.rows("train", range(24))
    assert np.array_equal(source.classify(rows), rows["label"])


def test_other_texts_have_no_class():
    texts = {
        "The soup was tasty and the steak was superb.": 1,
        "The soup was not tasty, and the steak was bland.": 0,
        "The soup was tasty and the steak was bland.": -1,
        "The soup was tasty and the keyboard was superb.": -1,
        "The soup was tasty and the steak was superb. Really.": -1,
        "": -1,
        None: -1,
    }
    assert sz.DomainText().classify({"text": list(texts)}).tolist() == list(texts.values())
    assert sz.DomainText().classify({"text": next(iter(texts))}).tolist() == 1


def test_the_schema_names_the_default_domains():
    assert sz.DomainText.model_json_schema()["properties"]["domains"]["default"] == list(sz.DEFAULT_DOMAINS)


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


@pytest.mark.slow
@domains
@pytest.mark.parametrize(
    ("params", "longest", "low", "high"),
    [
        ({"difficulty": 0}, 1, 0.97, 1),
        ({"difficulty": 0.5}, 1, 0.7, 0.8),
        ({"difficulty": 1}, 1, 0.4, 0.6),
        ({"difficulty": 1, "asides": 4}, 1, 0.4, 0.6),
        ({"difficulty": 1}, 2, 0.98, 1),
    ],
)
def test_single_words_give_away_only_the_plain_rows_and_pairs_nearly_all(domain, params, longest, low, high):
    train, test = (reviews(4000, split, domains=domain, **params) for split in ("train", "test"))
    classifier = make_pipeline(CountVectorizer(ngram_range=(1, longest)), LogisticRegression(max_iter=500))
    assert low <= classifier.fit(train["text"], train["label"]).score(test["text"], test["label"]) <= high


def test_blocks_hold_each_domain_and_label_once_and_noise_changes_only_labels():
    clean, noisy = reviews(8000), reviews(8000, label_noise=0.2)
    pairs = list(zip(clean["domain"], clean["label"], strict=True))
    assert all(len(set(pairs[start : start + 8])) == 8 for start in range(0, 8000, 8))
    assert np.array_equal(clean["text"], noisy["text"])
    best = sz.DomainText(label_noise=0.2).metrics()["best_accuracy"]
    assert (clean["label"] == noisy["label"]).mean() == pytest.approx(best, abs=0.02)
