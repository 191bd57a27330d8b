import io
import json
import re
import shutil
import sys

import pytest
from support import ROOT, python, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports import export
from synthetic_zipf.loading import tables
from synthetic_zipf.sources import SOURCES

RELEASED = str(ROOT / "tests/released/format-1")
FAR_FLAGS = ("--batch-size", "--num-workers", "--num-rows", "--output", "--size", "--text-column", "--verbose")


def run(capsys, *arguments):
    try:
        code = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


@pytest.mark.parametrize("config", SOURCES)
def test_show(config, capsys):
    source = SOURCES[config](num_samples=2)
    code, out, _ = run(capsys, "show", config, "--num-samples", 2)
    assert code == 0
    assert all(name in out for name in (*source.params(), *source.metrics(), "train[1]"))
    assert json.loads(run(capsys, "show", config, "--json")[1])["metrics"] == source.metrics()


def test_show_prints_the_rows_asked_for(capsys):
    out = run(capsys, "show", "zipf", "--seq_len", 4, "--rows", 5, "--split", "test")[1]
    expected = [str(row["input_ids"]) for row in records(sz.Zipf(seq_len=4), "test", range(5))]
    assert re.findall(r"test\[\d\]\n +input_ids +(.*)", out) == expected


def test_show_gives_whole_rows_as_json(capsys, monkeypatch):
    monkeypatch.setattr(tables, "_TABLE_ROWS", 2)
    out = run(capsys, "show", "zipf", "--rows", 5, "--json")[1]
    assert json.loads(out)["rows"] == records(sz.Zipf(), "train", range(5))


def test_show_lists_a_folder(capsys, tmp_path):
    source = sz.Markov(num_samples=7, num_eval_samples=0, coupling=0.9)
    sz.export(source, tmp_path, name="strong")
    heading, *lines = run(capsys, "show", tmp_path)[1].splitlines()
    assert heading.startswith("strong: 7 rows (train 7)")
    assert dict(map(str.split, lines)) == {"config": "markov", **{k: str(v) for k, v in source.changed().items()}}
    assert json.loads(run(capsys, "show", tmp_path, "--json")[1])["configs"]["strong"]["params"] == source.params()


def test_version_and_help(capsys):
    assert run(capsys, "--version") == (0, f"synthetic-zipf {sz.__version__}\n", "")
    assert run(capsys) == run(capsys, "--help")
    for command in re.findall(r"^    (\S+)", run(capsys)[1], re.MULTILINE):
        assert run(capsys, command, "--help")[1].startswith(f"usage: synthetic-zipf {command}")


@pytest.mark.parametrize(
    "line",
    [
        "all data --domains tech books --excluded-token-ids 5 7",
        "all --domains tech books --excluded_token_ids 5 7 data",
        "all --domains tech books data --excluded-token-ids=5,7",
        "--excluded-token-ids 5 7 --domains tech books all data",
        "--excluded-token-ids 5 7 all --domains tech books data",
        "--domains tech --domains books all --excluded-token-ids 5 7 -- data",
    ],
)
def test_lists_leave_the_operands(line, monkeypatch, capsys):
    exported = {}
    monkeypatch.setattr(export, "export", lambda source, folder, **_: exported.update({source: folder}))
    assert run(capsys, "export", *line.split())[0] == 0
    assert exported[sz.Zipf(excluded_token_ids=[5, 7])] == exported[sz.DomainText(domains=["tech", "books"])] == "data"


def test_flags_of_every_kind(capsys, tmp_path):
    flags = "--num-samples 1e6 --zipf-offset -0.5 --min-seq-len 4 --packed --excluded-token-ids 5,7 9-11"
    flags += f" --seed {2**64 - 1}"
    expected = sz.Zipf(
        num_samples=10**6,
        zipf_offset=-0.5,
        min_seq_len=4,
        packed=True,
        excluded_token_ids=[5, 7, 9, 10, 11],
        seed=2**64 - 1,
    )
    assert json.loads(run(capsys, "show", "zipf", "--json", *flags.split())[1])["params"] == expected.params()
    own = {"cars": {"nouns": ["a", "b"], "pos_adj": ["c", "d"], "neg_adj": ["e", "f"]}}
    (tmp_path / "my, words.json").write_text(json.dumps(own))
    out = run(capsys, "show", "domain-text", "--json", "--domains", "Tech,books", tmp_path / "my, words.json")[1]
    assert json.loads(out)["params"]["domains"] == ["tech", "books", own]


def test_export_all_gives_each_flag_to_the_configs_that_declare_it(capsys, tmp_path):
    code, out, err = run(capsys, "export", "all", tmp_path, "--num-samples", 7, "--coupling", 0.9, "--seq-len", 5)
    assert (code, len(out.splitlines())) == (0, len(SOURCES))
    assert stock(tmp_path) == records(sz.Zipf(num_samples=7, seq_len=5))
    assert stock(tmp_path, "markov") == records(sz.Markov(num_samples=7, seq_len=5, coupling=0.9))
    assert stock(tmp_path, "recall") == records(sz.Recall(num_samples=7, seq_len=5, coupling=0.9))
    assert stock(tmp_path, "domain-text") == records(sz.DomainText(num_samples=7))
    assert run(capsys, "verify", tmp_path)[1].count("intact") == len(SOURCES)
    assert stock(tmp_path, "chat") == records(sz.Chat(num_samples=7, coupling=0.9))
    assert "chat keeps its own lengths" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export", "CONFIG and FOLDER are required"),
        ("export domain-text --domains tech books", "FOLDER is required"),
        ("export zipf --excluded-token-ids 5 7", "FOLDER is required"),
        ("export domain-text --domains film data", "Unknown domain 'film'"),
        ("export zipf s3://bucket/data", "is a URL"),
        ("export zipf data --block_size 8", "did you mean '--seq-len'"),
        ("export-bin domain-text data", "has labels"),
        ("export-bin chat data", "has turns of text"),
        ("export-bin zipf data --format llm.c", "did you mean 'llmc'"),
        ("export-bin zipf data --format llmc --vocab-size 65537", "too large for the llmc format"),
        ("export zipf p.jsonl", "synthetic-zipf rows"),
        ("export-bin zipf P.TXT.gz", "synthetic-zipf rows"),
        ("export all data --seq-len 16 --prompt-len 4", "For chat, min_seq_len=24"),
        ("export chat data --style alpaca", '"messages" or "prompt-completion"'),
        ("show domain-text --domains ~nobody-here/cars.yaml", "cars.yaml"),
        ("show ~nobody-here", "Unknown config"),
        ("rows chat --plain", "no text column"),
        ("rows zipf --plain --no-text", "no text column"),
        ("rows zipf --plain --columns text", "leave out --columns"),
        ("rows zipf --columns lables", "did you mean 'labels'"),
        ("rows zipf --split test --num-eval-samples 0", "no test split"),
        ("export zipf data --max-seq-len 8", "did you mean '--seq-len'"),
        ("export zipf data --vocab 8", "did you mean '--vocab-size'"),
        ("export zipf data --sead 8", "did you mean '--seed'"),
        *[(f"export zipf data {flag} 8", ": see synthetic-zipf export --help") for flag in FAR_FLAGS],
        ("show markof", "did you mean 'markov'"),
        ("show zipf --split val", "Unknown split"),
        ("show zipf --rows -1", "--rows=-1"),
        ("show . --rows 1", "do not apply"),
        ("show ./data", "holds no export"),
        ("show . --seed 1", "--seed does not apply"),
        ("remove data zipf", "holds no Parquet export"),
        ("export markof data", "did you mean 'markov'"),
        ("export zipf data --seq-lenn 4", "did you mean '--seq-len'"),
        ("export zipf data --coupling 0.5", "not a parameter of zipf"),
        ("export zipf data --num-samples 2.5", "num_samples=2.5"),
        ("export zipf data --num-samples many", "num_samples='many'"),
        ("export zipf data --zipf-param nan", "zipf_param=nan"),
        ("export zipf data --excluded-token-ids 9-x", "excluded_token_ids='9-x'"),
        ("export zipf data --num-proc 0", "num_proc=0"),
        ("export zipf data --scheduler nonsense://x", "tcp://HOST:PORT"),
        ("export zipf data more", "unexpected argument"),
        ("export all data --seq-len 2", "For classification, seq_len=2"),
        ("export zipf data --curve 1:0.1 2:0.5", "curve="),
        ("export all data --name x", "--name"),
        ("export domain-text data --domains film", "Unknown domain"),
        ("export domain-text data --domains {", "not valid JSON"),
        ("verify data", "holds no export"),
        ("publish data user/repo", "holds no export"),
        ("publish data repo", "has no owner"),
        ("fit a.txt --tokenizer x --plot a.gif", "must end in"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, err = run(capsys, *arguments.split())
    assert code in (1, 2)
    assert (out, len(err.splitlines())) == ("", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("encoding", "shown"), [("cp1252", "café \\u8336"), ("ascii", "caf\\xe9 \\u8336")])
def test_what_the_console_cannot_show_is_escaped(encoding, shown, monkeypatch):
    tea = {"tea": {"nouns": ["café 茶", "taste"], "pos_adj": ["good", "rich"], "neg_adj": ["stale", "dull"]}}
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), encoding))
    assert main(["show", "domain-text", "--domains", json.dumps(tea)]) == 0
    assert shown in printed.getvalue().decode(encoding)


@pytest.mark.slow
def test_importing_and_exporting_need_no_optional_package(tmp_path):
    script = f"""
import contextlib, io, sys
import synthetic_zipf as sz
from synthetic_zipf.cli import main
with contextlib.redirect_stdout(io.StringIO()):
    main([])
    assert not {{"numpy", "pydantic"}} & set(sys.modules)
    assert main(["verify", {RELEASED!r}]) == 0
    assert "numpy" not in sys.modules
    assert main(["show", {RELEASED!r}]) == 0
    with contextlib.suppress(SystemExit):
        main(["export", "--help"])
assert not {{"torch", "datasets", "numba", "pandas"}} & set(sys.modules)
sys.modules.update(dict.fromkeys(["torch", "transformers", "tokenizers", "scipy", "matplotlib", "distributed"]))
from synthetic_zipf import *
sz.export(sz.Zipf(num_samples=3), {str(tmp_path)!r})
for use in (lambda: sz.generate_zipfian_tokens(1, 1), lambda: sz.training, lambda: sz.fit("a", "b")):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    assert [line.split("`")[1] for line in python("-c", script).splitlines()] == [
        f"pip install {package}" for package in ("torch", "torch", "scipy")
    ]


FIFTH = """
import numpy as np
from synthetic_zipf.loading import tables
from synthetic_zipf.sources.base import Column, Source

class Counting(Source):
    config_name, summary, task, row_tokens = "counting", "Counts up.", "other", property(lambda self: 2)
    step: int = Field(default=1, ge=1, le=9, description="How far apart.")

    def columns(self):
        return {"input_ids": Column("int32", "Two numbers.", per_token=True)}

    def metrics(self):
        return {"entropy_rate_bits": 0.0}

    def _sampler(self):
        return lambda streams, rows, out: np.add(rows[:, None], [0, self.step], out=out["input_ids"])
"""


@pytest.mark.slow
def test_a_fifth_config_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "synthetic_zipf", tmp_path / "synthetic_zipf")
    imports = "from pydantic import Field\n"
    (package / "sources/configs/counting.py").write_text(imports + FIFTH)
    registry = package / "sources/__init__.py"
    line = '    "reviews.domain_text:DomainText",\n'
    registry.write_text(registry.read_text().replace(line, line + '    "counting:Counting",\n'))
    python("-m", "synthetic_zipf", "export", "all", "data", "--step", 3, "--num-samples", 2, cwd=tmp_path)
    assert stock(tmp_path / "data", "counting") == [{"input_ids": [0, 3]}, {"input_ids": [1, 4]}]
