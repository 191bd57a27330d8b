"""Exports of sources with `text=True`."""

import re
import shlex

import numpy as np
import pytest
import tokenizers as tk
from support import contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.sources.text import word_list_ref

WORDS = ["été", "мир", *(a + b for a in "bcdfg" for b in "aeiou")]


@pytest.fixture
def source(tmp_path):
    tokenizer = tk.Tokenizer(tk.models.WordLevel({t: i for i, t in enumerate(["?", *WORDS])}, unk_token="?"))
    tokenizer.pre_tokenizer = tk.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "private.json"))
    return sz.Markov(tokenizer=tmp_path / "private.json", text=True, min_seq_len=2, num_samples=40, num_eval_samples=0)


def test_the_text_tokenises_to_the_ids_in_shards_and_flat_files(source, tmp_path):
    sz.export(source, tmp_path / "data")
    sz.export_bin(source, tmp_path / "data")
    rows, tokenizer = stock(tmp_path / "data"), tk.Tokenizer.from_file(str(tmp_path / "private.json"))
    ids = [tokenizer.encode(row["text"]).ids for row in rows]
    assert rows == records(source)
    assert ids == [row["input_ids"][: sum(row["attention_mask"])] for row in rows]
    assert np.array_equal(np.fromfile(tmp_path / "data/train.bin", np.uint16), np.concatenate(ids))


def test_the_card_names_no_path_and_its_command_takes_one(source, tmp_path, monkeypatch):
    sz.export(source, tmp_path / "first")
    assert not any(b"private" in content for content in contents(tmp_path / "first").values())
    (command,) = re.findall(r"```bash\nsynthetic-zipf (.*)", (tmp_path / "first/README.md").read_text("utf-8"))
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command.replace("TOKENIZER", "private.json"))) == 0
    assert contents(tmp_path / "data") == contents(tmp_path / "first")


def test_the_folder_needs_no_tokenizer(source, tmp_path, monkeypatch, hub):
    sz.export(source, folder := tmp_path / "data")
    monkeypatch.setattr(word_list_ref, "_SPELLINGS", {})
    sz.export(sz.Zipf(num_samples=3), folder)
    for line in ("verify {}", "show {}", "publish {} user/repo", "remove {} markov"):
        assert main([word.format(folder) for word in line.split()]) == 0
