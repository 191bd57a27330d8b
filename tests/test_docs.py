import inspect
import re
import shlex
from pathlib import Path

import pytest
import refresh_docs
from support import ROOT

from synthetic_zipf.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pages
def test_examples_run(page, tmp_path, monkeypatch, request):
    text = page.read_text("utf-8")
    if "sz.publish(" in text:
        request.getfixturevalue("hub")
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("".join(other.read_text("utf-8") for other in PAGES), "utf-8")
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            Path(code.split()[1]).write_text(code)
        elif language == "bash":
            for arguments in re.findall(r"^synthetic-zipf (.*)", code, re.MULTILINE):
                assert main(shlex.split(arguments, comments=True)) == 0
    for name, example in names.items():
        if name.startswith("test_") and inspect.isfunction(example):
            example(tmp_path)


@pages
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_generated_documents_are_fresh():
    """If this fails, run scripts/refresh_docs.py."""

    def without_sizes(card):
        return re.sub(r"(num_bytes|download_size|dataset_size): \d+", r"\1", re.sub(r"(\.\d{8})\d+", r"\1", card))

    assert without_sizes((ROOT / "dataset_card.md").read_text("utf-8")) == without_sizes(refresh_docs.dataset_card())
    assert (ROOT / "docs/configs.md").read_text("utf-8") == refresh_docs.configs_page()
