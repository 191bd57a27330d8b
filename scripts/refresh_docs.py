"""Rewrites the generated documents: dataset_card.md, the API reference, and the parameter tables."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import api_reference
import findings_reference

import synthetic_zipf as sz
from synthetic_zipf.cli.flags import default_text
from synthetic_zipf.sources import SOURCES

ROOT = Path(__file__).resolve().parent.parent
_TABLE = re.compile(r"(<!-- parameters: (\S+)(?: beyond (\S+))? -->\n)(?:\|.*\n)*")


def dataset_card() -> str:
    with TemporaryDirectory() as folder:
        for config in SOURCES.values():
            sz.export(config(), folder)
        return Path(folder, "README.md").read_text(encoding="utf-8")


def with_parameter_tables(page: str) -> str:
    """Fills the table after each `<!-- parameters: CONFIG [beyond OTHER] -->`."""

    def table(marker: re.Match[str]) -> str:
        shared = SOURCES[marker[3]].parameters() if marker[3] else []
        rows = [
            f"| `{p.name}` | {default_text(p)} | {p.allowed} | {p.description} |\n"
            for p in SOURCES[marker[2]].parameters()
            if p not in shared
        ]
        return "".join([marker[1], "| Parameter | Default | Allowed | Meaning |\n|---|---|---|---|\n", *rows])

    return _TABLE.sub(table, (ROOT / page).read_text(encoding="utf-8"))


def pages() -> dict[str, str]:
    tables = {page: with_parameter_tables(page) for page in ("docs/configs.md", "docs/reviews.md")}
    return tables | {"docs/api.md": api_reference.page(), "docs/findings.md": findings_reference.page()}


if __name__ == "__main__":
    for path, text in ({"dataset_card.md": dataset_card()} | pages()).items():
        (ROOT / path).write_text(text, encoding="utf-8")
