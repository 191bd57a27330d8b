"""`synthetic-zipf rows`."""

import json
import subprocess
import sys

import datasets
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import lines
from synthetic_zipf.exports.command import export_command
from synthetic_zipf.loading import tables


def printed(capsysbinary, *arguments):
    assert main(["rows", *map(str, arguments)]) == 0
    *found, last = capsysbinary.readouterr().out.decode().split("\n")
    assert last == ""
    return found


def test_the_lines_are_the_unpadded_rows(source, capsysbinary, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_ROWS", 8)
    flags = export_command(source, "folder").split()[4:]
    found = printed(capsysbinary, source.config_name, "--split", "test", *flags)
    assert list(map(json.loads, found)) == list(sz.load_dataset(source, split="test", padded=False))


def test_columns_come_in_the_order_asked_for(capsysbinary):
    flags = "--seq-len", 1, "--num-samples", 1, "--entropy-column"
    expected = ['{"entropy":0.0,"input_ids":[386]}']
    assert printed(capsysbinary, "--columns", "entropy", "input_ids", "zipf", *flags) == expected
    assert printed(capsysbinary, "zipf", "--columns", "entropy,input_ids", *flags) == expected


@given(st.lists(st.text(), min_size=1))
def test_any_text_is_escaped(texts):
    assert lines._json(pa.array(texts)).to_pylist() == [json.dumps(text, ensure_ascii=False) for text in texts]


def test_plain_lines_are_prompts_of_an_exact_length(capsysbinary):
    found = printed(capsysbinary, "zipf", "--plain", "--seq-len", 77, "--num-samples", 20, "--zipf-param", 0)
    assert list(map(len, sz.tiny_tokenizer()(found)["input_ids"])) == [77] * 20


def test_datasets_reads_the_chat_rows_back(capsysbinary, tmp_path):
    (tmp_path / "chat.jsonl").write_text("\n".join(printed(capsysbinary, "chat", "--num-samples", 5)))
    loaded = datasets.Dataset.from_json(str(tmp_path / "chat.jsonl"))
    assert list(loaded) == list(sz.load_dataset("chat", split="train", num_samples=5))


@pytest.mark.slow
def test_an_endless_split_ends_quietly_when_the_pipe_closes():
    command = [sys.executable, "-m", "synthetic_zipf", "rows", "zipf", "--num-samples", "1e10"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["input_ids"][0] == 386
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


def test_a_folder_with_the_name_of_a_file_can_still_be_exported_into(tmp_path):
    (tmp_path / "old.jsonl").mkdir()
    sz.export(sz.Zipf(num_samples=2), tmp_path / "old.jsonl")
    assert list(sz.verify(tmp_path / "old.jsonl").configs) == ["zipf"]
