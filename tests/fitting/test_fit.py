import json
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.fitting import corpus

TRUTH = sz.Markov(vocab_size=2000, zipf_param=1.3, zipf_offset=4, coupling=0.55, seq_len=500, seed=9)


def documents(count):
    return [" ".join(f"w{i}" for i in row) for row in TRUTH.rows("train", range(count))["input_ids"]]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(2000)}, unk_token="w0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.enable_truncation(8)
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    backend.save(str(path))
    return path


def written(path, content):
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_known_parameters_are_recovered(tokenizer, tmp_path):
    result = sz.fit(written(tmp_path / "a.txt", "\n".join(documents(400))), tokenizer)
    assert result.real["tokens"] == result.synthetic["tokens"] == 200_000
    assert result.source.zipf_param == pytest.approx(1.3, abs=0.04)
    assert result.source.zipf_offset == pytest.approx(4, abs=1)
    assert result.source.coupling == pytest.approx(0.55, abs=0.02)
    assert (result.misses, result.source.min_token_id, result.distance < 0.03) == ({}, 1, True)
    assert "biased low" in str(result)


def test_every_format_and_way_of_saving_gives_one_result(tokenizer, tmp_path):
    texts = documents(30)
    lines = [json.dumps({"body": text}) for text in texts]
    empties = ['{"body": null}', '{"body": ""}', '{"body": NaN}', '{"other": 1}', "  "]
    tables = {
        "a.jsonl": "\n".join(lines),
        "b.JSONL": "\ufeff" + "\r\n\r\n".join([empties[3], *lines, *empties]),
        "c.parquet": {"id": range(32), "body": [None, *texts, ""]},
    }
    plain = {"a.txt": "\n".join(texts), "b": "\ufeff" + "\r\n".join(texts), "one line.txt": " ".join(texts)}
    for files in (tables, plain):
        results = [sz.fit([written(tmp_path / n, content)], tokenizer, column="body") for n, content in files.items()]
        assert results[0].real["tokens"] == 15_000
        assert all((r.source, r.real) == (results[0].source, results[0].real) for r in results)


@given(st.text("ab \n", max_size=300), st.integers(1, 40))
def test_cutting_between_words_loses_nothing(text, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "_PIECE_CHARACTERS", size)
        pieces = list(corpus._between_words(text[i : i + size] for i in range(0, len(text), size)))
    assert "".join(pieces) == text


def test_a_large_input_is_sampled_from_end_to_end(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setattr(corpus, "SAMPLE_CHARACTERS", 2_000_000)
    paths = [written(tmp_path / f"{i}.txt", f"w{i + 1} " * 700_000) for i in range(4)]
    sample = corpus.sample_corpus(paths, "text")
    text = "".join(sample.pieces)
    assert sample.corpus_characters == 8_400_000
    assert 1_950_000 < len(text) <= 2_000_000
    assert [text.count(f"w{i + 1}") * 3 / len(text) for i in range(4)] == pytest.approx([0.25] * 4, abs=0.12)
    monkeypatch.setattr(corpus, "SAMPLE_CHARACTERS", 100_000)
    assert "of 8,400,000 characters (1.2%)" in str(sz.fit(paths, tokenizer))


def test_a_corpus_out_of_reach_is_said_to_be(tokenizer, tmp_path):
    result = sz.fit(written(tmp_path / "a.txt", " ".join(f"w{i}" for i in np.arange(20_000) % 50 + 1)), tokenizer)
    assert {"bigram_entropy_bits", "distance"} <= result.misses.keys()
    assert "cannot reach" in str(result)


def test_the_command_prints_a_working_export_command_and_plots(tokenizer, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["fit", str(written(tmp_path / "a.txt", " ".join(documents(30)))), "--tokenizer", str(tokenizer)]
    assert main([*arguments, "--json"]) == 0
    described = json.loads(capsys.readouterr().out)
    assert main([*arguments, "--plot", "curves.png"]) == 0
    assert main(shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    assert sz.verify("data").configs["markov"].params == described["params"]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "another encoding than UTF-8"),
        ("a.txt", "text".encode("utf-16"), "another encoding than UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "UTF-16"),
        ("a.bin", bytes(range(128)), "binary"),
        ("a.txt", "", "Too little text: 0 tokens"),
        ("a.txt", "w1 w2", "Too little text: 2 tokens"),
        ("a.csv", "text\nw1", "Parquet or JSON Lines"),
        ("a.jsonl", '{"body": "w1"}', r"no column 'text'.*\['body'\]"),
        ("a.jsonl", '{"text": "w1"}\n{"text": ', "line 2, is not a JSON object"),
        ("a.jsonl", '{"text": [1]}', "column of text"),
        ("a.parquet", {"body": ["w1"]}, "no column 'text'"),
        ("a.parquet", "not Parquet", "cannot be read"),
        ("a.parquet", {"text": ["w1"] * 20_000}, "no context"),
    ],
)
def test_refusals(name, content, message, tokenizer, tmp_path):
    with pytest.raises(ValueError, match=message):
        sz.fit(written(tmp_path / name, content), tokenizer)


def test_missing_files_and_folders(tokenizer, tmp_path):
    for path, message in [(tmp_path / "none.txt", "does not exist"), (tmp_path, "is a folder")]:
        with pytest.raises(ValueError, match=message):
            sz.fit(path, tokenizer)
