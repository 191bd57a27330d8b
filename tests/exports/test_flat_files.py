import hashlib
import itertools
import json
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import contents, records

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports.flat import export_bin, index
from synthetic_zipf.loading import tables

SMALL = sz.Markov(num_samples=30, num_eval_samples=3, seq_len=8)


def read_documents(prefix):
    """Follows the `.idx` as Megatron's reader does."""
    content, tokens = prefix.with_suffix(".idx").read_bytes(), prefix.with_suffix(".bin").read_bytes()
    magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", content)
    assert (magic, version, len(content)) == (b"MMIDIDX\0\0", 1, 34 + 12 * count + 8 * bounds)
    lengths, offsets = np.frombuffer(content, "<i4", count, 34), np.frombuffer(content, "<i8", count, 34 + 4 * count)
    assert np.frombuffer(content, "<i8", bounds, 34 + 12 * count).tolist() == list(range(count + 1))
    dtype = {8: "<u2", 4: "<i4"}[code]
    documents = [np.frombuffer(tokens, dtype, *place).tolist() for place in zip(lengths, offsets, strict=True)]
    assert np.frombuffer(tokens, dtype).tolist() == [token for document in documents for token in document]
    return documents


def documents_of(source, split):
    documents = []
    for row in records(source, split):
        length = sum(row.get("attention_mask", [source.seq_len]))
        for token, place in zip(row["input_ids"], row.get("position_ids", range(length)), strict=False):
            documents += [[]] * (place == 0)
            documents[-1].append(token)
    return documents


@given(
    config=st.sampled_from([sz.Zipf, sz.Markov, sz.Recall]),
    eos=st.sampled_from([None, 0, 49]),
    vocabulary=st.sampled_from([(50, "uint16"), (65_499, "uint16"), (65_500, "int32"), (128_256, "int32")]),
    layout=st.sampled_from([{}, {"min_seq_len": 1}, {"min_seq_len": 1, "packed": True}]),
    seq_len=st.integers(2, 40),
    rows=st.integers(1, 30),
)
@settings(max_examples=25)
def test_the_files_hold_the_sources_documents(config, eos, vocabulary, layout, seq_len, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_TOKENS", 32)
    monkeypatch.setattr(export_bin, "thread_count", lambda: 2)
    monkeypatch.setattr(index, "_BLOCK", 7)
    monkeypatch.setattr(sz.Recall, "metrics", lambda self: {"slow": 1.0})
    (size, dtype), layout = vocabulary, layout | {"eos_token_id": eos}
    source = config(vocab_size=size, zipf_param=0.3, seq_len=seq_len, num_samples=rows, num_eval_samples=2, **layout)
    sz.export_bin(source, tmp_path)
    described = json.loads((tmp_path / "synthetic-zipf.flat.json").read_text())
    assert (described["params"], described["metrics"], described["dtype"]) == (source.params(), source.metrics(), dtype)
    for split, stem in {"train": "train", "validation": "val", "test": "test"}.items():
        documents = documents_of(source, split)
        assert read_documents(tmp_path / stem) == documents
        unsigned = np.fromfile(tmp_path / f"{stem}.bin", described["unsigned_dtype"])
        assert (unsigned.dtype.kind, unsigned.tolist()) == ("u", [token for ids in documents for token in ids])
        assert described["splits"][split] == {"documents": len(documents), "tokens": sum(map(len, documents))}
    for file, checksum in described["files"].items():
        assert hashlib.sha256((tmp_path / file).read_bytes()).hexdigest() == checksum["sha256"]


@pytest.mark.parametrize("eos", [None, 0])
@pytest.mark.parametrize("layout", [{}, {"min_seq_len": 16}, {"min_seq_len": 16, "packed": True}])
@pytest.mark.parametrize("seq_len", [32, 1024])
def test_a_model_of_the_flat_stream_pays_no_more_at_boundaries_than_the_docs_say(seq_len, layout, eos, tmp_path):
    source = sz.Markov(vocab_size=64, coupling=0.9, seq_len=seq_len, eos_token_id=eos, **layout)
    described = sz.export_bin(source.replace(num_samples=2**21 // seq_len, num_eval_samples=0), tmp_path)
    stream, counts = np.fromfile(tmp_path / "train.bin", described.dtype), described.splits["train"]
    floor, unigram = described.metrics["loss_floor_nats"], described.metrics["unigram_entropy_bits"] * np.log(2)
    excess, length = sz.measure(stream)["bigram_entropy_bits"] * np.log(2) - floor, counts.tokens / counts.documents
    most = (np.log(length) + 1 + unigram - floor) / length
    assert -0.005 < excess < most + 0.005
    assert most < 0.05 if seq_len == 1024 else excess > 0.02


def test_a_reexport_drops_the_splits_that_are_gone_and_leaves_other_files(tmp_path):
    (tmp_path / "input.txt").write_text("mine")
    sz.export_bin(SMALL, tmp_path)
    sz.export_bin(SMALL.replace(num_eval_samples=0), tmp_path)
    assert list(contents(tmp_path)) == ["input.txt", "meta.pkl", "synthetic-zipf.flat.json", "train.bin", "train.idx"]
    (tmp_path / "val.bin").write_bytes(b"of other data")
    with pytest.raises(ValueError, match=r"stray: val\.bin"):
        sz.verify(tmp_path)


@pytest.mark.parametrize("file", ["train.bin", "val.idx", "synthetic-zipf.flat.json"])
@pytest.mark.parametrize("after_ours", [False, True])
def test_a_file_that_we_did_not_write_is_never_replaced(file, after_ours, tmp_path):
    if after_ours:
        sz.export_bin(SMALL, tmp_path)
    (tmp_path / file).write_bytes(contents(tmp_path).get(file, b"theirs")[::-1])
    before = sorted(tmp_path.iterdir()), contents(tmp_path)
    with pytest.raises(ValueError, match=f"{file} .*not written by (export_bin|synthetic-zipf)"):
        sz.export_bin(SMALL.replace(num_eval_samples=0), tmp_path)
    assert (sorted(tmp_path.iterdir()), contents(tmp_path)) == before


def test_nanogpt_gets_the_size_of_the_vocabulary_for_as_long_as_it_can_read_the_tokens(tmp_path):
    for vocab_size in (32, 1000):
        sz.export_bin(SMALL.replace(vocab_size=vocab_size), tmp_path)
        assert pickle.loads((tmp_path / "meta.pkl").read_bytes()) == {"vocab_size": vocab_size}
    sz.export_bin(SMALL.replace(vocab_size=70_000), tmp_path)
    assert not (tmp_path / "meta.pkl").exists()


@pytest.mark.parametrize("after_ours", [False, True])
def test_a_meta_file_of_the_users_own_stays(after_ours, tmp_path):
    if after_ours:
        sz.export_bin(SMALL, tmp_path)
    (tmp_path / "meta.pkl").write_bytes(b"theirs")
    if after_ours:
        with pytest.raises(ValueError, match=r"altered: meta\.pkl"):
            sz.verify(tmp_path)
    assert "meta.pkl" not in sz.export_bin(SMALL, tmp_path).files
    sz.verify(tmp_path)
    assert (tmp_path / "meta.pkl").read_bytes() == b"theirs"


def test_flat_files_do_not_hide_somebodys_tables(tmp_path):
    (tmp_path / "reviews.csv").write_text("a\n1\n")
    with pytest.raises(ValueError, match="holds another dataset"):
        sz.export_bin(SMALL, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["reviews.csv"]

    for first in (sz.export, sz.export_bin):  # In a folder of ours, they change nothing.
        first(SMALL, folder := tmp_path / first.__name__)
        (folder / "results.csv").write_text("a\n1\n")
        sz.export_bin(SMALL, folder)
        sz.verify(folder)


def test_what_cannot_be_written_is_refused_at_the_start(tmp_path):
    with pytest.raises(ValueError, match="classification has labels"):
        sz.export_bin("classification", tmp_path / "data")
    with pytest.raises(OSError, match="Not enough disk space"):
        sz.export_bin(sz.Zipf(num_samples=7 * 10**10), tmp_path / "data")
    assert not any(tmp_path.iterdir())


def test_the_command_writes_lists_and_verifies_them(tmp_path, capsys, hub):
    folder = str(tmp_path)
    assert (
        main(["export-bin", "markov", folder, "--num-samples", "30", "--num-eval-samples", "3", "--seq-len", "8"]) == 0
    )
    assert main(["show", folder]) == main(["verify", folder]) == 0
    output = capsys.readouterr()
    assert output.out.count("288 tokens (train 240, validation 24, test 24) as uint16") == 3
    assert "Exporting markov" in output.err
    assert read_documents(tmp_path / "train") == documents_of(SMALL, "train")

    with pytest.raises(ValueError, match="only flat files"):
        sz.publish(folder, "user/repo")
    (tmp_path / "val.bin").unlink()
    with pytest.raises(ValueError, match=r"missing: val\.bin"):
        sz.verify(folder)


def read_llmc(path):
    header = np.fromfile(path, "<i4", 256)
    tokens = np.fromfile(path, "<u2", offset=1024)
    assert header.tolist() == [20240520, 1, len(tokens), *[0] * 253]
    return tokens


@pytest.mark.parametrize("layout", [{}, {"min_seq_len": 2}, {"min_seq_len": 2, "packed": True, "eos_token_id": 0}])
@pytest.mark.parametrize(
    ("format", "suffix", "read", "size", "dtype"),
    [
        ("npy", "npy", np.load, 65_536, "uint16"),
        ("npy", "npy", np.load, 65_537, "int32"),
        ("llmc", "bin", read_llmc, 65_536, "uint16"),
    ],
)
def test_other_formats_hold_the_same_tokens(format, suffix, read, size, dtype, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_TOKENS", 32)
    source = sz.Zipf(**{**SMALL.changed(), **layout}, vocab_size=size, min_token_id=size - 9)
    described = sz.export_bin(source, tmp_path, format=format)
    assert (described.format, described.dtype) == (format, dtype)
    assert set(contents(tmp_path)) == {"synthetic-zipf.flat.json", *(f"{s}.{suffix}" for s in ("train", "val", "test"))}
    for split, stem in {"train": "train", "validation": "val", "test": "test"}.items():
        documents, tokens = documents_of(source, split), read(tmp_path / f"{stem}.{suffix}")
        assert (tokens.dtype, tokens.tolist()) == (dtype, [token for ids in documents for token in ids])
        assert described.splits[split].documents == len(documents)
    sz.verify(tmp_path)
    with (tmp_path / f"val.{suffix}").open("r+b") as file:
        file.write(b"x")
    with pytest.raises(ValueError, match=f"altered: val.{suffix}"):
        sz.verify(tmp_path)


@pytest.mark.parametrize(("first", "second"), itertools.permutations(["megatron", "npy", "llmc"], 2))
def test_another_format_replaces_the_files_unless_one_was_changed(first, second, tmp_path):
    sz.export_bin(SMALL, tmp_path / "fresh", format=second)
    sz.export_bin(SMALL, tmp_path / "reused", format=first)
    sz.export_bin(SMALL, tmp_path / "reused", format=second)
    assert contents(tmp_path / "reused") == contents(tmp_path / "fresh")

    mine = next((tmp_path / "reused").glob("train.[bn]*"))
    mine.write_bytes(b"mine")
    with pytest.raises(ValueError, match="has changed since"):
        sz.export_bin(SMALL, tmp_path / "reused", format=first)
    assert mine.read_bytes() == b"mine"


def test_somebodys_npy_file_is_not_replaced(tmp_path):
    sz.export_bin(SMALL, tmp_path)
    np.save(tmp_path / "val.npy", [1])
    with pytest.raises(ValueError, match=r"val\.npy was not written by export_bin"):
        sz.export_bin(SMALL, tmp_path, format="npy")


def test_more_tokens_than_llmc_can_count_are_refused(tmp_path):
    with pytest.raises(ValueError, match="at most 2,097,151 rows"):
        sz.export_bin(sz.Zipf(seq_len=1024, num_samples=2**21), tmp_path, format="llmc")
