import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.sources import SOURCES, as_source

NAN = float("nan")


@pytest.mark.parametrize(
    ("config", "params", "message"),
    [
        ("zipf", {"zipf_param": NAN}, "zipf_param=nan is not allowed: use a number from 0 to 10"),
        ("zipf", {"zipf_param": -1}, "zipf_param=-1"),
        ("zipf", {"zipf_param": 10.1}, "zipf_param=10.1"),
        ("zipf", {"zipf_offset": -0.91}, "zipf_offset=-0.91"),
        ("zipf", {"zipf_offset": 10**6 + 1}, "zipf_offset"),
        ("zipf", {"num_samples": 2.5}, "num_samples=2.5 is not allowed: use a whole number"),
        ("zipf", {"num_samples": 0}, "num_samples=0"),
        ("zipf", {"num_samples": True}, "num_samples=True"),
        ("zipf", {"num_samples": "5"}, "num_samples='5'"),
        ("zipf", {"num_samples": None}, "num_samples=None"),
        ("zipf", {"num_samples": 10**12}, "at most 78,125,000,000 rows"),
        ("zipf", {"num_eval_samples": 10**12}, "num_eval_samples=1000000000000"),
        ("zipf", {"seed": -1}, r"seed=-1 .* 2\^64 - 1"),
        ("zipf", {"seed": 2**64}, "seed="),
        ("zipf", {"seq_len": 2**24 + 1}, "seq_len=16777217"),
        ("zipf", {"vocab_size": 2**22 + 1}, "vocab_size=4194305"),
        ("zipf", {"vocab_size": 2}, "fewer than two usable ids"),
        ("zipf", {"vocab_size": 4, "excluded_token_ids": [1, 2]}, "fewer than two usable ids"),
        ("zipf", {"pad_token_id": 32000}, "pad_token_id has id 32000"),
        ("zipf", {"min_token_id": 32000}, "min_token_id has id 32000"),
        ("zipf", {"excluded_token_ids": [5, 40000]}, "excluded_token_ids has id 40000"),
        ("zipf", {"excluded_token_ids": [5, -1]}, r"excluded_token_ids\[1\]=-1"),
        ("zipf", {"excluded_token_ids": "12"}, "a list of token ids"),
        ("zipf", {"min_seq_len": 129}, "above seq_len=128"),
        ("zipf", {"packed": True}, "set min_seq_len"),
        ("zipf", {"entropy_column": "no"}, "True or False"),
        ("zipf", {"seq_length": None}, "did you mean 'seq_len'"),
        ("zipf", {"coupling": 0.5}, "Unknown zipf parameter 'coupling'"),
        ("markov", {"coupling": 1}, "coupling=1"),
        ("markov", {"transition_temp": 0}, "above 0"),
        ("markov", {"transition_temp": float("inf")}, "transition_temp=inf"),
        ("markof", {}, "did you mean 'markov'"),
        ("classification", {"vocab_size": 12}, "use vocab_size=16 or more"),
        ("classification", {"num_classes": 199}, "use vocab_size=1001 or more"),
        ("classification", {"seq_len": 2}, "seq_len=2"),
        ("classification", {"label_noise": 0.5}, "less than 0.5"),
        ("domain-text", {"domains": "movie"}, "did you mean 'movies'"),
        ("domain-text", {"domains": []}, "0 domains"),
        ("domain-text", {"difficulty": 1.5}, "difficulty=1.5"),
        ("domain-text", {"label_noise": 0.6}, "less than 0.5"),
    ],
)
def test_refusals_are_one_line_and_come_before_any_work(config, params, message, tmp_path):
    with pytest.raises(ValueError, match=message) as caught:
        sz.load_dataset(config, cache_dir=tmp_path, **params)
    assert "\n" not in str(caught.value)
    assert not any(tmp_path.iterdir())


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 300) | st.floats() | st.text(max_size=5) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize("config", SOURCES)
@given(value=ANYTHING)
def test_any_value_gives_a_source_or_one_line(config, value):
    for name in SOURCES[config].model_fields:
        if name == "tokenizer" and isinstance(value, str):  # That would be a name to look up on the Hub.
            continue
        try:
            outcome = as_source(config, **{name: value}).params()
        except ValueError as error:
            outcome = str(error)
        assert isinstance(outcome, dict) or "\n" not in outcome


def test_numpy_numbers_and_whole_floats_are_ordinary():
    plain = sz.Markov(num_samples=1000, seed=2**63 + 1, coupling=0.3, zipf_param=2, excluded_token_ids=[3, 9])
    assert (
        plain.fingerprint()
        == sz.Markov(
            num_samples=1e3,
            seed=np.uint64(2**63 + 1),
            coupling=np.float32(0.3),
            zipf_param=np.int8(2),
            zipf_offset=-0.0,
            packed=np.False_,
            excluded_token_ids=np.array([9, 3, 3]),
        ).fingerprint()
    )


def test_copies_are_checked_and_sources_are_frozen():
    for copy in (lambda: sz.Zipf().replace(seq_len=0), lambda: sz.Zipf().model_copy(update={"seq_len": 0})):
        with pytest.raises(ValueError, match="seq_len=0"):
            copy()
    with pytest.raises(ValueError, match="frozen"):
        sz.Zipf().seq_len = 3


@given(
    config=st.sampled_from(["zipf", "markov", "classification"]),
    size=st.integers(40, 90),
    lowest=st.integers(0, 9),
    excluded=st.sets(st.integers(0, 39), max_size=12),
    exponent=st.floats(0, 10),
)
def test_no_id_leaves_the_usable_set(config, size, lowest, excluded, exponent):
    extra = {"coupling": 0.99} if config == "markov" else {}
    source = as_source(
        config, vocab_size=size, min_token_id=lowest, excluded_token_ids=excluded, zipf_param=exponent, **extra
    )
    assert set(np.unique(source.rows("train", range(100))["input_ids"])) <= set(range(lowest, size)) - excluded
