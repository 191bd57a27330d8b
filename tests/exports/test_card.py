import re
import shlex

import datasets
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt
from support import contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main

SMALL = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
OWN_CARD = """\
---
# My comment
license: mit  # and another
language: [no, en]
configs:
- config_name: mine  # my config
  data_files: mine.parquet
  default: true
dataset_info:
  config_name: mine
  description: 'Mine: {{ not a template }}'
---
# My title

---
My prose, with café."""


def test_metadata_is_true(source, tmp_path):
    sz.export(source, tmp_path)
    data = DatasetCard.load(tmp_path / "README.md").data
    assert (data.license, data.task_categories, data.size_categories) == ("apache-2.0", [source.task], ["n<1K"])
    assert "synthetic" in data.tags
    (info,) = data.dataset_info
    assert {split["name"]: split["num_examples"] for split in info["splits"]} == source.split_sizes
    assert info["download_size"] == sum(path.stat().st_size for path in tmp_path.rglob("*.parquet"))
    loaded = datasets.load_dataset(str(tmp_path))
    assert info["dataset_size"] == pytest.approx(sum(split.data.nbytes for split in loaded.values()), rel=0.05)


def reproduces(folder, copy):
    (command,) = re.findall(r"^synthetic-zipf (export .*)$", (folder / "README.md").read_text("utf-8"), re.MULTILINE)
    arguments = shlex.split(command)
    arguments[2] = str(copy)
    return main(arguments) == 0 and contents(copy) == contents(folder)


def test_the_command_in_the_card_reproduces_the_folder(source, tmp_path):
    sz.export(source, tmp_path / "a", name="variant.1")
    assert reproduces(tmp_path / "a", tmp_path / "b")


def test_users_words_stay_text(tmp_path):
    words = ["{{ 7*7 }}", "<b>x</b>", "a|b", "```", "<!-- synthetic-zipf:end -->", "it's $(x) \\1", "é: #"]
    source = sz.DomainText(domains=[{"[x](y)": {"nouns": words, "pos_adj": words[:2], "neg_adj": words[2:]}}, "tech"])
    sz.export(source, tmp_path / "a")
    sz.export(source, tmp_path / "a")
    html = MarkdownIt().render(DatasetCard.load(tmp_path / "a/README.md").text)
    prose = re.sub(r"<pre>.*?</pre>", "", html, flags=re.DOTALL)
    assert "{{ 7*7 }}" in html
    assert not any(text in prose for text in ("7*7", "<b>", "a|b", "href"))
    assert sz.source_of(datasets.load_dataset(str(tmp_path / "a"))) == source
    assert reproduces(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("saved", [OWN_CARD, "\ufeff" + OWN_CARD.replace("\n", "\r\n")], ids=["plain", "BOM and CRLF"])
def test_the_owners_prose_and_metadata_stay(saved, tmp_path):
    datasets.Dataset.from_dict({"a": [1]}).to_parquet(tmp_path / "mine.parquet")
    card = tmp_path / "README.md"
    card.write_bytes(saved.encode())
    newline = "\r\n" if "\r" in saved else "\n"
    sz.export(SMALL, tmp_path)
    card.write_bytes(card.read_bytes() + b"A later note.")
    sz.export(SMALL.replace(seed=1), tmp_path)

    text = card.read_bytes().decode()
    assert text.count("\n") == text.count(newline)
    assert OWN_CARD[OWN_CARD.index("# My title") :].replace("\n", newline) in text
    assert text.endswith("A later note.")
    assert set(OWN_CARD.splitlines()) - set(text.splitlines()) == {"  config_name: mine"}  # Now a list item.
    assert (stock(tmp_path), stock(tmp_path, "markov")) == ([{"a": 1}], records(SMALL.replace(seed=1)))


def test_general_metadata_follows_the_export_until_the_owner_changes_it(tmp_path):
    card = tmp_path / "README.md"
    sz.export(SMALL, tmp_path)
    card.write_text(card.read_text().replace("license: apache-2.0\n", "").replace("- zipf\n", "- mine\n"))
    sz.export(sz.Classification(), tmp_path)
    data = DatasetCard.load(card).data
    assert (data.license, data.tags[1], data.size_categories) == (None, "mine", ["10K<n<100K"])
    assert data.task_categories == ["text-classification", "text-generation"]


def test_a_deleted_card_comes_back_whole(tmp_path):
    sz.export(SMALL, tmp_path)
    sz.export(sz.DomainText(num_samples=5), tmp_path)
    before = contents(tmp_path)
    (tmp_path / "README.md").unlink()
    with pytest.raises(ValueError, match="missing: README"):
        sz.verify(tmp_path)
    sz.export(SMALL, tmp_path)
    assert contents(tmp_path) == before


def test_the_owners_only_config_stays_the_default(tmp_path):
    datasets.Dataset.from_dict({"a": [1]}).to_parquet(tmp_path / "data/train-0.parquet")
    (tmp_path / "README.md").write_text("---\nconfigs:\n- config_name: mine\n  data_files: data/train-*\n---\n")
    sz.export(SMALL, tmp_path)
    assert (stock(tmp_path), stock(tmp_path, "markov")) == ([{"a": 1}], records(SMALL))


def test_a_first_config_in_another_format_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    card = "---\nconfigs:\n- config_name: mine\n  data_files:\n  - {split: train, path: [a.csv]}\n---\n"
    (tmp_path / "README.md").write_text(card)
    with pytest.raises(ValueError, match="not Parquet"):
        sz.export(SMALL, tmp_path)
    assert stock(tmp_path) == [{"a": 1}]
