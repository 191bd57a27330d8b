import json

import numpy as np
import pytest
from oracles import zipf_law
from support import P_FLOOR, fits

import synthetic_zipf as sz

KNEE = [(1, 1.0), (4, 0.5), (16, 0.5), (32, 0.0625)]


def test_a_straight_curve_is_a_power_law_also_beyond_its_ends():
    source = sz.Zipf(vocab_size=100, curve=[(4, 1 / 16), (8, 1 / 64)])
    assert np.exp(source.log_prob(np.arange(1, 100))) == pytest.approx(zipf_law(99, 2))


@pytest.mark.parametrize("config", [sz.Zipf, sz.Markov, sz.Recall])
def test_tokens_follow_the_curve(config):
    ranks = np.arange(1, 41)
    weights = np.select([ranks <= 4, ranks <= 16], [ranks**-0.5, 0.5], 0.5 * (ranks / 16) ** -3.0)
    ids = config(vocab_size=41, curve=KNEE, seq_len=12, num_samples=50_000).rows("train", range(50_000))["input_ids"]
    counts = np.bincount(ids[:, -1])[1:]
    assert fits(counts, 50_000 * weights / weights.sum()) > P_FLOOR > fits(counts, 50_000 * zipf_law(40, 0.5))


@pytest.mark.parametrize("config", [sz.Recall, sz.Classification])
def test_a_source_with_a_curve_is_rebuilt_from_its_params(config):
    source = config(curve=np.array(KNEE))
    assert config(**json.loads(json.dumps(source.params()))) == source == config(curve=KNEE)
    assert source.fingerprint() != config().fingerprint()


@pytest.mark.parametrize(
    "curve",
    [
        [(1, 1)],
        [(1, 1), (1, 0.5)],
        [(1, 1), (2, 2)],
        [(0.5, 1), (2, 1)],
        [(1, 1), (2, 0)],
        [(1, 1), (2, float("nan"))],
        [(1, 1, 1), (2, 1, 1)],
        [(rank, 1) for rank in range(1, 34)],
        [(1, 1), (2, 1e-30)],
        "1:1,2:1",
        3,
    ],
)
def test_what_is_no_curve_is_refused(curve):
    with pytest.raises(ValueError, match=r"^curve"):
        sz.Zipf(curve=curve)


@pytest.mark.parametrize("beside", [{"zipf_param": 1.15}, {"zipf_offset": 2}])
def test_a_curve_is_refused_beside_the_power_law(beside):
    with pytest.raises(ValueError, match=f"curve replaces {next(iter(beside))}"):
        sz.Zipf(curve=KNEE, **beside)
