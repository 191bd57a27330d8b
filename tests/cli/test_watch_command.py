"""`synthetic-zipf watch` and `compare`, on a script that is not edited."""

import json
import subprocess
import sys

import pytest
from support import ROOT, python
from torchrun_launch import launcher

import synthetic_zipf as sz
from synthetic_zipf.cli import main

SCRIPT = ROOT / "tests/helpers/train_script.py"
SOURCE = sz.Markov(vocab_size=16, coupling=0.9, seq_len=32, num_samples=2000, num_eval_samples=50)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sz.export_bin(SOURCE, "data")
    return tmp_path


def watch(*arguments, launch=()):
    command = [sys.executable, *launch, "-m", "synthetic_zipf", "watch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280)


@pytest.mark.slow
def test_a_sound_script_is_ok_and_saves_what_it_would_without_us(folder):
    python(SCRIPT, "data", "--save", "model.pt")
    unwatched = (folder / "model.pt").read_bytes()
    (folder / "model.pt").unlink()
    done = watch("--save", "one.json", "--plot", "one.svg", "data", SCRIPT, "data", "--save", "model.pt")
    assert (done.returncode, done.stdout[:20]) == (0, "Trained.\nVerdict: ok"), done.stderr
    assert (folder / "model.pt").read_bytes() == unwatched
    assert "Floor" in (folder / "one.svg").read_text()

    done = watch("--save", "two.json", "data", SCRIPT, "data", "--shard", launch=launcher())
    assert (done.returncode, done.stdout.count("Verdict: ok")) == (0, 1), done.stderr
    assert main(["compare", "one.json", "two.json"]) == 0
    assert main(["compare", "one.json", "two.json", "--start", "1"]) == 1


@pytest.mark.slow
def test_a_fault_in_a_module_is_printed_as_json(folder):
    (folder / "mine.py").write_bytes(SCRIPT.read_bytes())
    flags = "--json", "--allow", "rows-leak", "sees-future,non-finite", "--require", "labels-shifted-twice"
    done = watch(*flags, "data", "-m", "mine", "data", "--label_shift", "0")
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], "Trained." in done.stderr) == (1, "broken", True)
    assert [finding["code"] for finding in report["findings"]] == ["labels-not-shifted"]
    assert report["required"] == ["labels-shifted-twice"]


SEVERAL = """
import numpy as np, torch
ids = torch.from_numpy(np.fromfile("data/train.bin", np.uint16).astype(np.int64)).view(-1, 32)
def new_model():
    return torch.nn.Sequential(torch.nn.Embedding(16, 16))
teacher = new_model()
for shift in (1, 0):
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters())
    for batch in ids[:48].split(16):
        teacher(batch)
        torch.nn.functional.cross_entropy(model(batch[:, :30]).mT, batch[:, shift : 30 + shift]).backward()
        optimizer.step(), optimizer.zero_grad()
"""


def watch_here(code, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder / "train.py").write_text(code)
    return main(["watch", "data", "train.py", "--allow", "rows-leak", "sees-future", "--my_flag"])


def test_of_several_models_the_last_that_was_trained_is_judged(folder, capsys, monkeypatch):
    assert watch_here(SEVERAL, folder, monkeypatch) == 1
    printed = capsys.readouterr()
    assert ("labels-not-shifted (proof)" in printed.out, "several models" in printed.err) == (True, True)
    assert sys.argv == ["train.py", "--allow", "rows-leak", "sees-future", "--my_flag"]


UNSEEN = """
import torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(2)).sum().backward()
optimizer.step()
print("The first step is over.")
"""


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("import sys; sys.exit(3)", 3, "ended with status 3"),
        ("raise ValueError('mine')", 1, 'Traceback (most recent call last):\n  File "{}"'),
        ("pass", 1, "No module was called on token ids"),
        (UNSEEN, 1, "An optimizer took a step, but no module"),
    ],
    ids=["exits", "raises", "does nothing", "trains unseen"],
)
def test_a_script_that_trains_no_model_gets_no_report(code, status, message, folder, capsys, monkeypatch):
    assert watch_here(code, folder, monkeypatch) == status
    printed = capsys.readouterr()
    assert (printed.out, message.format(folder / "train.py") in printed.err) == ("", True), printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere", "train.py"], "holds no export"),
        (["data", "missing.py"], "missing.py is not a file"),
        (["--allow", "sees-futur", "data", "train.py"], "did you mean 'sees-future'"),
        (["--plot", "run.txt", "data", "train.py"], "no format of image"),
        (["--save", "data", "data", "train.py"], "is a folder"),
        (["several", "train.py"], "give --name, with one of classification, zipf"),
        (["--name", "zipg", "several", "train.py"], "did you mean 'zipf'"),
        (["--name", "classification", "several", "train.py"], "no next-token law"),
    ],
)
def test_a_mistake_is_refused_before_the_script_runs(arguments, message, folder, capsys):
    (folder / "train.py").write_text("print('It ran.')")
    for config in (sz.Classification, sz.Zipf) if "several" in arguments else ():
        sz.export(config(num_samples=4, num_eval_samples=0), "several")
    capsys.readouterr()
    assert main(["watch", *arguments]) == 1
    printed = capsys.readouterr()
    assert (printed.out, message in printed.err, printed.err.count("\n")) == ("", True, 1), printed.err


def test_tiny_starts_from_the_preset(folder, capsys):
    assert main(["export-bin", "recall", "tiny", "--tiny", "--num-samples", "20"]) == 0
    assert json.loads((folder / "tiny/synthetic-zipf.flat.json").read_text())["fingerprint"] == (
        sz.Recall.tiny(num_samples=20).fingerprint()
    )
    assert main(["show", "zipf", "--tiny"]) == 1
    assert "no tiny preset" in capsys.readouterr().err
