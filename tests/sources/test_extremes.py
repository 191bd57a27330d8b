"""Any accepted parameters, and any ids. tests/sampling/test_compiled.py runs these with every index checked."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import synthetic_zipf as sz


@st.composite
def token_params(draw, least_ids=2, shortest=2):
    seq_len = shortest + draw(st.sampled_from([0, 1, 5, 253, 1022, 1023, 3000]))
    curve = st.sampled_from([[(1, 1), (2, 1)], [(1, 1), (3, 1e-9), (4, 1e-9)], [(5, 1), (10**9, 1e-30)]])
    power_law = {"zipf_param": st.floats(0, 10), "zipf_offset": st.sampled_from([-0.9, 0, 1e6])}
    return draw(st.fixed_dictionaries({"curve": curve}) | st.fixed_dictionaries(power_law)) | {
        "seed": draw(st.integers(0, 2**64 - 1)),
        "num_samples": 10**9,
        "vocab_size": 2 + least_ids + draw(st.sampled_from([0, 1, 2, 5, 254, 70_000])),
        "seq_len": seq_len,
        "min_seq_len": draw(st.none() | st.integers(shortest - 1, seq_len)),
        "entropy_column": draw(st.booleans()),
    }


@st.composite
def language_sources(draw):
    config, params = draw(st.sampled_from([sz.Recall, sz.Markov, sz.Zipf])), draw(token_params())
    params |= {
        "packed": bool(params["min_seq_len"]) and draw(st.booleans()),
        "eos_token_id": draw(st.sampled_from([None, 0, 2])),
    }
    if config is not sz.Zipf:
        params |= {"coupling": draw(st.floats(0, 0.99)), "transition_temp": draw(st.floats(1e-300, 1e300))}
    if config is sz.Recall:
        low, high = sorted(draw(st.sampled_from([1, 2, 5, 1024, 65_536])) for _ in "ab")
        params |= {"min_lag": low, "max_lag": high, "lag_exponent": draw(st.floats(0, 4))}
        params |= {"repeat": draw(st.floats(0, 0.95)), "copy_len": draw(st.sampled_from([1, 1.01, 4, 1024]))}
    return config(**params)


row_numbers = st.lists(st.integers(0, 10**9 - 1), max_size=5)


@settings(max_examples=150)
@given(language_sources(), row_numbers)
def test_what_is_drawn_is_possible(source, indices):
    rows = source.rows("train", indices)
    scores = source.log_prob(rows)
    assert ((-math.inf < scores) & (scores < 1e-9)).all()
    assert ((rows["input_ids"] >= 0) & (rows["input_ids"] < source.vocab_size)).all()


@settings(max_examples=100)
@given(
    language_sources(),
    st.sampled_from(["int8", "uint8", "int32", "int64", "uint64"]),
    st.integers(1, 80),
    st.integers(0, 99),
)
def test_any_ids_get_a_score(source, dtype, length, seed):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    odd = np.array([limits.min, limits.max], dtype), np.array([-100, -1, source.vocab_size, 2**32 + 1]).astype(dtype)
    ids, positions = rng.choice(np.concatenate([*odd, np.arange(4, dtype=dtype).repeat(6)]), (2, 3, length))
    scores = source.log_prob(ids, (rng.integers(2, size=ids.shape) | seed % 2) & (ids != -100), positions)
    assert (scores < 1e-9).all()


@given(st.sampled_from([2, 3, 700]), st.sampled_from([0, 1, 4]), st.data(), row_numbers)
def test_every_row_has_its_class(classes, decoys, data, indices):
    params = data.draw(token_params(5 * classes + 5, decoys + 4))
    source = sz.Classification(num_classes=classes, decoys=decoys, **params)
    rows = source.rows("train", indices)
    assert np.array_equal(source.classify(rows), rows["labels"])
