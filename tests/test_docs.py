"""Runs every example in the README, the docs and the docstrings, and checks the values that they show."""

import ast
import doctest
import importlib
import inspect
import re
import shlex
from pathlib import Path

import old_trainer
import pytest
import refresh_docs
from support import ROOT

import synthetic_zipf as sz
from synthetic_zipf.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FILES_WITH_EXAMPLES = [
    file for file in sorted(ROOT.glob("synthetic_zipf/**/*.py")) if ">>> " in file.read_text("utf-8")
]


def examples_in(files):
    def marks(file):
        return [pytest.mark.slow] + [pytest.mark.downloads] * ("openai-community/" in file.read_text("utf-8"))

    return pytest.mark.parametrize(
        "file", [pytest.param(f, marks=marks(f), id=str(f.relative_to(ROOT))) for f in files]
    )


@pytest.fixture
def text(file, tmp_path, monkeypatch, request):
    """The file's text, in a new folder that holds a corpus, and with a stand-in Hub if it publishes."""
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("".join(page.read_text("utf-8") for page in PAGES), "utf-8")
    if re.search(r"^(>>> )?(sz\.)?publish\(", file.read_text("utf-8"), re.MULTILINE):
        request.getfixturevalue("hub")
    return file.read_text("utf-8")


def run_block(code, names):
    """Where an expression's comment begins with a literal, as in `x  # 4.92 nats`, that is its value, so rounded."""
    for statement in ast.parse(code).body:
        comment = code.splitlines()[statement.end_lineno - 1].partition("  # ")[2]
        shown = re.match(r"-?\d+(?:\.(\d+))?|True|False|None|\(.*\)|\[.*\]|\{.*\}|'.*'", comment)
        if not (shown and isinstance(statement, ast.Expr)):
            exec(compile(ast.Module([statement], []), "<docs>", "exec"), names)
            continue
        value = eval(compile(ast.Expression(statement.value), "<docs>", "eval"), names)
        assert (round(value, len(shown[1])) if shown[1] else value) == ast.literal_eval(shown[0]), ast.unparse(
            statement
        )


@pytest.mark.parametrize("code", ["1 / 3  # 0.34 nats", "len('ab')  # 3", "(\n1, 2\n)  # (1, 3)", "'a'  # 'b'"])
def test_a_wrong_value_in_a_comment_fails(code):
    run_block("1 / 3  # 0.33 nats", {})
    with pytest.raises(AssertionError):
        run_block(code, {})


@examples_in(PAGES)
def test_pages(text, tmp_path):
    old_trainer.cure()
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            run_block(code, names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        elif language == "bash":
            for arguments in re.findall(r"^synthetic-zipf (.*)", code.replace("\\\n", ""), re.MULTILINE):
                assert main(shlex.split(arguments, comments=True)) == 0
    for name, example in names.items():
        if name.startswith("test_") and inspect.isfunction(example):
            example(*[tmp_path] * len(inspect.signature(example).parameters))


@examples_in(FILES_WITH_EXAMPLES)
@pytest.mark.usefixtures("text")
def test_docstrings(file):
    module = importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    failed, attempted = doctest.testmod(module, globs={"sz": sz}, verbose=False)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.mark.slow
def test_generated_documents_are_fresh():
    """If this fails, run scripts/refresh_docs.py."""

    def without_sizes(card):
        return re.sub(r"(num_bytes|download_size|dataset_size): \d+", r"\1", re.sub(r"(\.\d{8})\d+", r"\1", card))

    assert without_sizes((ROOT / "dataset_card.md").read_text("utf-8")) == without_sizes(refresh_docs.dataset_card())
    for page, fresh in refresh_docs.pages().items():
        assert (ROOT / page).read_text("utf-8") == fresh
