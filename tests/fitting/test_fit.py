import itertools
import json
import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.fitting import recall_search, sample
from synthetic_zipf.fitting.curve import CurveEstimate
from synthetic_zipf.fitting.twin import curve_distance, draw_twin, rank_curve, row_length

BENT = [(1, 1), (10, 0.5), (100, 0.01), (1000, 0.0005), (1500, 0.00001)]
RECALL = sz.Recall(vocab_size=2000, curve=BENT, coupling=0.5, repeat=0.3, copy_len=6, min_lag=1, seq_len=1024, seed=9)
MARKOV = sz.Markov(vocab_size=2000, zipf_param=1.3, zipf_offset=4, coupling=0.55, seq_len=500, seed=9)


def ids_of(source, rows):
    return source.rows("train", range(rows))["input_ids"]


def as_text(path, ids):
    path.write_text("\n".join(" ".join(f"w{i}" for i in row) for row in ids))
    return path


@pytest.fixture
def hasty(monkeypatch):
    """For tests that do not judge how close the fit comes."""
    monkeypatch.setattr(recall_search, "_GAINS", [1])


@pytest.mark.slow
def test_a_known_recall_is_recovered():
    result = sz.fit(ids := ids_of(RECALL, 200))
    source = result.source
    assert (type(source), source.seq_len, result.misses, result.real) == (sz.Recall, 1024, {}, sz.measure(ids))
    assert source.repeat == pytest.approx(0.3, abs=0.05)
    assert source.copy_len == pytest.approx(6, rel=0.3)
    assert source.metrics()["loss_floor_nats"] == pytest.approx(RECALL.metrics()["loss_floor_nats"], abs=0.2)

    fresh = ids_of(source.replace(seed=77), 200)
    measured = sz.measure(fresh)
    assert measured["repeated_share"] == pytest.approx(result.real["repeated_share"], abs=0.03)
    for name in ("unigram_entropy_bits", "bigram_entropy_bits"):
        assert measured[name] == pytest.approx(result.real[name], abs=0.1)
    real, drawn = (np.sort(np.bincount(rows.ravel(), minlength=2000)) / rows.size for rows in (ids, fresh))
    assert abs(real - drawn).sum() / 2 < 0.03
    assert re.search(r"Taylor exponent +0\.\d+ +0\.\d+  not fitted", str(result))
    assert "estimated" in str(result)


@pytest.mark.slow
def test_a_known_markov_is_recovered_from_text(backend, tmp_path):
    result = sz.fit([as_text(tmp_path / "a.txt", ids_of(MARKOV, 400))], backend, config="markov")
    source = result.source
    assert result.real["tokens"] == result.synthetic["tokens"] == 200_000
    assert (type(source), source.curve, source.min_token_id, result.misses) == (sz.Markov, None, 1, {})
    assert source.zipf_param == pytest.approx(1.3, abs=0.04)
    assert source.zipf_offset == pytest.approx(4, abs=1)
    assert source.coupling == pytest.approx(0.55, abs=0.02)
    assert result.distance < 0.03
    assert backend.truncation is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [
        RECALL.replace(seq_len=60, min_seq_len=2).rows("train", range(600)),
        RECALL.replace(seq_len=3).rows("train", range(5000)),
        np.random.default_rng(0).integers(0, 2, 12_000),
        np.random.default_rng(0).integers(30_000, 30_050, 12_000),
    ],
    ids=["padded", "too short for 4-grams", "coin", "few of many ids"],
)
def test_odd_corpora_are_reached(rows):
    result = sz.fit(rows)
    assert result.misses == {}
    assert result.synthetic["tokens"] == result.real["tokens"]


@pytest.mark.slow
def test_the_rows_of_a_fit_to_short_documents_repeat_as_those_do():
    result = sz.fit(RECALL.replace(seq_len=150, min_seq_len=10).rows("train", range(600)))
    measured = sz.measure(ids_of(result.source, result.real["tokens"] // result.source.seq_len))
    assert measured["repeated_share"] == pytest.approx(result.real["repeated_share"], abs=0.03)
    assert f"rows have {result.source.seq_len} tokens" in str(result)


@pytest.mark.parametrize(("lengths", "expected"), [([500] * 3, 500), ([1024, 1024, 400], 1024), ([1] * 99 + [2], 2)])
def test_the_length_of_a_fitted_row(lengths, expected):
    assert row_length(np.array(lengths)) == expected


@pytest.mark.parametrize("config", ["recall", "markov"])
def test_a_corpus_out_of_reach_is_said_to_be(config, hasty):
    result = sz.fit(np.arange(10_000) % 500 + 1, config=config)
    assert result.misses["bigram_entropy_bits"] == result.synthetic["bigram_entropy_bits"] > 0.1
    assert ("repeated_share_8" in result.misses) == (config == "recall")
    assert str(result).count("MISS (") == len(result.misses)


def test_the_result_says_what_was_left_out(hasty, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_TOKENS", 20_000)
    records = [{"input_ids": row} for row in ids_of(MARKOV, 100)] + [{}]
    whole, endless = sz.fit(records), sz.fit(itertools.cycle(records))
    assert re.search(r"of 50,000 tokens .* across the whole input.\nSkipped 1 record", str(whole))
    assert "the start of the stream" in str(endless)
    assert (whole.to_dict()["corpus_tokens"], endless.to_dict()["corpus_tokens"]) == (50_000, None)


def test_which_token_is_which_does_not_reach_the_source(hasty):
    ids = ids_of(RECALL, 12)
    ids[0, 0] = 1999
    renamed = np.r_[0, np.random.default_rng(0).permutation(1998) + 1, 1999][ids]
    assert sz.fit(ids).source == sz.fit(renamed).source


@given(st.lists(st.integers(1, 1024), min_size=1, max_size=12))
def test_a_twin_has_documents_of_the_given_lengths(lengths):
    continues = np.concatenate([block.continues for block in draw_twin(MARKOV, np.array(lengths))])
    assert sorted(np.diff(np.flatnonzero(~continues), append=len(continues))) == sorted(lengths)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=60), st.sampled_from([3, 100, 50_000]))
def test_any_counts_give_a_curve_that_a_source_takes(counts, vocab_size):
    real = np.sort(counts)[::-1] / sum(counts)
    estimate = CurveEstimate(real, sum(counts))
    for _ in range(2):
        source = sz.Zipf(vocab_size=vocab_size, curve=estimate.points())
        estimate.correct([drawn := rank_curve(draw_twin(source, np.array([1024])))])
    assert 0 <= curve_distance(real, drawn) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("config", ["recall", "markov"])
def test_the_command_prints_a_working_export_command_and_plots(config, backend, hasty, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    backend.save("tokenizer.json")
    as_text(tmp_path / "corpus", ids_of(MARKOV, 30))
    arguments = ["fit", "corpus", "--format", "text", "--tokenizer", "tokenizer.json", "--config", config]
    assert main([*arguments, "--json"]) == 0
    described = json.loads(capsys.readouterr().out)
    assert main([*arguments, "--plot", "fit.svg"]) == 0
    command = capsys.readouterr().out.splitlines()[-1].strip()
    assert command == described["command"]
    assert main([*shlex.split(command)[1:], "--num-samples", "9"]) == 0
    assert sz.verify("data").configs[config].params == described["params"] | {"num_samples": 9}
    assert f"{described['real']['repeated_share']['2']:.3f}" in (tmp_path / "fit.svg").read_text()


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ([], {}, "Too little text: 0 tokens"),
        ({"text": ["w1 w2", None]}, {}, "Too little text: 2 tokens.* 1 record"),
        ({"text": ["w1", "w2"] * 5000}, {}, "no context"),
        ({"text": ["unknown words"] * 5000}, {}, "Every token is id 0"),
        ({"text": ["w1"]}, {"tokenizer": None}, "needs a fast tokenizer"),
        ({"body": ["w1"]}, {"column": "bdy"}, r"no column 'bdy': pass --column body"),
        (np.arange(10_000), {}, "id 9999, but the tokenizer's ids go from 0 to 1999"),
        (np.arange(10_000) - 1, {"tokenizer": None}, "has id -1"),
        ([], {"config": "zipf"}, "choose from recall, markov"),
    ],
)
def test_refusals(corpus, options, message, backend):
    with pytest.raises(ValueError, match=message):
        sz.fit(corpus, **{"tokenizer": backend} | options)
