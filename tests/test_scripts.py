"""The shell scripts, in a copy, with interpreters that only note how they are called."""

import os
import shutil
import subprocess
import tomllib

import pytest
from support import ROOT

pytestmark = pytest.mark.slow

NOTING = """#!/bin/sh
[ "$1" = -c ] || echo "$*" >> "$CALLS"
if [ "$2" = venv ]; then
  rm -rf "$4" && mkdir -p "$4/bin" && for name in python pip pytest; do cp "$0" "$4/bin/$name"; done
fi
"""
TOO_OLD = "#!/bin/sh\nexit 1\n"


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    def run(script, *arguments, python=NOTING):
        calls = program(tmp_path / "calls", "")
        variables = {**os.environ, "PYTHON": str(program(tmp_path / "python", python)), "CALLS": str(calls)}
        done = subprocess.run([tmp_path / script, *arguments], env=variables, capture_output=True, text=True)
        return done, [line.split() for line in calls.read_text().splitlines()]

    return run


def test_an_environment_is_built_once_and_again_if_its_python_is_too_old(run, tmp_path):
    def modules():
        return [call[1] for call in run("scripts/run", "--version")[1]]

    assert modules() == ["venv", "pip", "synthetic_zipf"]
    assert modules() == ["synthetic_zipf"]
    program(tmp_path / ".venv/bin/python", TOO_OLD)
    assert modules() == ["venv", "pip", "synthetic_zipf"]


def test_too_old_a_python_builds_nothing(run, tmp_path):
    done, _ = run("scripts/run", "--version", python=TOO_OLD)
    assert (done.returncode, (tmp_path / ".venv").exists()) == (1, False)
    assert "PYTHON=python3.11" in done.stderr


def test_lowest_pins_every_lower_bound_but_that_of_torch(run):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = [need for group in (project["dependencies"], *project["optional-dependencies"].values()) for need in group]
    pins = {need.split(",")[0].replace(">=", "==") for need in needs if ">=" in need and not need.startswith("torch>")}
    _, (_, install, tests) = run("scripts/test", "--lowest", "-x")
    assert {word for word in install if "==" in word} == pins
    assert tests[-1] == "-x"
