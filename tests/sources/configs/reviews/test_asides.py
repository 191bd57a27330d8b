import hashlib
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import P_FLOOR, fits, independence

import synthetic_zipf as sz
from synthetic_zipf.sources.configs.reviews.asides import sentences

TEA = {"tea": {"nouns": ["aroma", "St. Kitts blend"], "pos_adj": ["lovely", "rich"], "neg_adj": ["stale", "dull"]}}


def parts(source, split="train", count=50):
    """Each row's asides before and after the text that it has without any."""
    plain, padded = (s.rows(split, range(count))["text"] for s in (source.replace(asides=0), source))
    return [
        [re.findall(r"\S[^.]*\.", side) for side in text.split(verdict)]
        for verdict, text in zip(plain, padded, strict=True)
    ]


@given(st.integers(1, 100), st.integers(0, 2**64 - 1), st.sampled_from(["train", "test"]), st.sampled_from([None, TEA]))
def test_asides_only_surround_the_verdict_and_do_not_repeat(most, seed, split, domains):
    source = sz.DomainText(asides=most, seed=seed, domains=domains, label_noise=0.1)
    for before, after in parts(source, split):
        assert len(before + after) == len({*before, *after} & {*sentences()}) <= most
    plain, padded = (s.rows(split, range(50)) for s in (source.replace(asides=0), source))
    assert all(np.array_equal(plain[name], padded[name]) for name in ("label", "domain"))


def test_their_number_and_place_are_uniform_and_say_nothing_of_the_label():
    source = sz.DomainText(asides=3)
    found = parts(source, count=8000)
    shapes = Counter((len(before), len(after)) for before, after in found)
    assert len(shapes) == 10
    assert fits(list(shapes.values()), [2000 / (1 + sum(shape)) for shape in shapes]) > P_FLOOR
    firsts = [[*before, *after, ""][0] for before, after in found]
    assert independence(firsts, source.rows("train", range(8000))["label"]) > P_FLOOR


def test_the_sentences_are_plain_distinct_and_prime_in_number():
    count = len(set(sentences()))
    assert count == len(sentences())
    assert all(count % divisor for divisor in range(2, count))
    adjectives = {word for lists in sz.DEFAULT_DOMAINS.values() for word in lists["pos_adj"] + lists["neg_adj"]}
    for sentence in sentences():
        assert re.fullmatch(r"[A-Z][A-Za-z ]+\.", sentence)
        assert not {*sentence[:-1].lower().split()} & {*adjectives, "not", "no", "never", "but"}


@pytest.mark.parametrize("most", [0, 10, 1000])
def test_row_tokens_is_near_the_mean_length(most):
    source = sz.DomainText(asides=most)
    lengths = [text.count(" ") + 1 for text in source.rows("train", range(500))["text"]]
    assert 0.8 < np.mean(lengths) / source.row_tokens < 1.05


def test_rows_are_pinned():
    texts = sz.DomainText(asides=5).rows("train", range(1000))["text"]
    assert hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16] == "8856eb79fb3b3f67"
    assert sz.DomainText(asides=0).fingerprint() == "825b19dd47d8d982"
