import json
import re
import shlex
import shutil

import datasets
import pytest
from huggingface_hub import DatasetCard
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import ROOT, contents, python, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports.command import export_command

SMALL = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
OWN_CARD = """\
---
# My comment
license: mit  # and another
language: [no, en]
notes: 'Mine: {{ not a template }}'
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


@pytest.mark.parametrize(
    "source",
    [
        sz.Recall.tiny(curve=[(1, 0.5), (2.5, 1e-2), (30, 1e-7)], min_seq_len=2, packed=True, eos_token_id=0),
        sz.Classification(decoys=2, min_seq_len=8, num_classes=3, num_samples=9),
    ],
    ids=lambda source: source.config_name,
)
def test_the_command_keeps_curves_endings_and_decoys(source, tmp_path):
    sz.export(source, tmp_path / "a")
    assert reproduces(tmp_path / "a", tmp_path / "b")


def test_an_estimated_floor_is_never_called_exact(capsys):
    assert main(["show", "recall", "--rows", "0"]) == 0
    text = capsys.readouterr().out
    exact, estimated = (re.search(rf"{title}.*?\n\n", f"{text}\n", re.DOTALL)[0] for title in ("Exact", "Estimated"))
    assert re.findall(r"\w+_\w+", exact) == ["unigram_entropy_bits"]
    assert {"loss_floor_nats", "loss_floor_stderr_nats"} <= set(re.findall(r"\w+", estimated))


def test_the_card_is_short_and_has_each_configs_figures(tmp_path):
    flags = ["--num-samples", "9", "--label-noise", "0.1", "--num-classes", "3"]
    assert main(["export", "all", str(tmp_path), *flags]) == 0
    text = DatasetCard.load(tmp_path / "README.md").text
    assert len(text.splitlines()) <= 160
    rows = {line.split("`")[1]: line for line in text.splitlines() if line.startswith("| `")}
    recall = sz.Recall().metrics()
    assert f"{recall['unigram_entropy_bits']:.3f} bits" in rows["recall"]
    assert f"| {recall['loss_floor_nats']:.3f} ± " in rows["recall"]
    assert f"| {sz.Markov().metrics()['loss_floor_nats']:.3f} nats |" in rows["markov"]
    assert rows["domain-text"].endswith("| 0.325 nats | 90% |")  # -0.1 ln 0.1 - 0.9 ln 0.9
    assert "`[10, 15, 20]`" in text
    assert ("label_noise: 0.1" in text, "zipf_offset" in text) == (True, False)


@given(
    zipf_offset=st.floats(-0.9, 10**6) | st.floats(-1e-5, 1e-5),
    excluded_token_ids=st.lists(st.integers(0, 31_999), max_size=400),
    seed=st.integers(0, 2**64 - 1),
)
@example(zipf_offset=-1e-7, excluded_token_ids=range(0, 32_000, 2), seed=0)
@settings(max_examples=15)
def test_any_command_gives_back_its_source(capsys, **params):
    source = sz.Zipf(**params)
    _, _, config, _, *flags = shlex.split(export_command(source, "data"))
    assert main(["show", config, "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == source.params()


@pytest.mark.slow
def test_a_shell_runs_the_command_for_a_long_list(tmp_path):
    sz.export(SMALL.replace(vocab_size=60_000, excluded_token_ids=range(0, 60_000, 2)), tmp_path / "a")
    (command,) = re.findall(r"```bash\nsynthetic-zipf (.*)", (tmp_path / "a/README.md").read_text())
    python("-m", "synthetic_zipf", *shlex.split(command), cwd=tmp_path)
    assert contents(tmp_path / "data") == contents(tmp_path / "a")


def test_words_too_many_for_a_shell_are_reproduced_in_python(tmp_path, monkeypatch):
    lists = {"nouns": [f"{'long ' * 10}{i}" for i in range(2500)], "pos_adj": ["a", "b"], "neg_adj": ["c", "d"]}
    sz.export(sz.DomainText(domains={"big": lists}, num_samples=5, num_eval_samples=0), tmp_path / "a")
    _, code = re.findall(r"```python\n(.*?)```", (tmp_path / "a/README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(code.replace("path/to/this/folder", "a"))
    assert contents(tmp_path / "data") == contents(tmp_path / "a")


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


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_the_owners_prose_and_metadata_stay(mark, newline, tmp_path):
    card = tmp_path / "README.md"
    card.write_bytes((mark + OWN_CARD.replace("\n", newline)).encode())
    sz.export(SMALL, tmp_path)
    card.write_bytes(card.read_bytes() + b"A later note.")
    sz.export(SMALL.replace(seed=1), tmp_path)

    text = card.read_bytes().decode()
    assert set(re.findall(r"\r\n?|\n", text)) == {newline}
    assert OWN_CARD[OWN_CARD.index("# My title") :].replace("\n", newline) in text
    assert text.endswith("A later note.")
    assert set(OWN_CARD.splitlines()) <= set(text.splitlines())
    assert stock(tmp_path) == records(SMALL.replace(seed=1))


@pytest.mark.parametrize("release", [None, "format-1", "format-2"])
@pytest.mark.parametrize("own", ["# Our fixtures\n\nWe test our **loader** with these.\n\n", "# Our fixtures\n\n"])
def test_a_rewritten_title_and_introduction_stay(release, own, tmp_path):
    card = tmp_path / "README.md"
    if release:
        shutil.copytree(ROOT / "tests/released" / release, tmp_path, dirs_exist_ok=True)
    else:
        sz.export(SMALL, tmp_path)
    card.write_text(re.sub(r"# Synthetic Zipf\n.*?real text\.\n\n", own, card.read_text(), flags=re.DOTALL))
    for source in (sz.DomainText(num_samples=5), SMALL.replace(seed=1)):
        sz.export(source, tmp_path)
        assert DatasetCard.load(card).text.lstrip().startswith(f"{own}<!-- synthetic-zipf:start")
        assert "# Synthetic Zipf" not in card.read_text()


@pytest.mark.parametrize("release", [None, "format-1", "format-2"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("It teaches", "Mind you, it teaches"),
        ('")\n```\n\n| Config', '-other")\n```\n\n| Config'),
        ("<!-- synthetic-zipf:end", "```python\nfrom datasets import load_dataset\n```\n<!-- synthetic-zipf:end"),
    ],
    ids=["words", "the example's config", "another example"],
)
def test_an_edit_in_our_block_is_refused_and_not_erased(release, old, new, tmp_path):
    card = tmp_path / "README.md"
    if release:
        shutil.copytree(ROOT / "tests/released" / release, tmp_path, dirs_exist_ok=True)
    else:
        sz.export(SMALL, tmp_path)
    card.write_text(card.read_text().replace(old, new))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="edited between the two synthetic-zipf comments"):
        sz.export(sz.DomainText(num_samples=5), tmp_path)
    assert contents(tmp_path) == before
    card.write_text(re.sub(r"(?<=block\) -->).*(?=\n<!-- synthetic-zipf:end)", "", card.read_text(), flags=re.DOTALL))
    sz.export(sz.DomainText(num_samples=5), tmp_path)
    assert "## `domain-text`" in card.read_text()


def test_the_introduction_of_an_earlier_release_stays_below_a_badge(tmp_path):
    card = shutil.copytree(ROOT / "tests/released/format-2", tmp_path / "data") / "README.md"
    card.write_text(card.read_text().replace("<!-- synthetic-zipf:start", "![badge](a.svg)\n<!-- synthetic-zipf:start"))
    sz.export(SMALL, card.parent)
    assert DatasetCard.load(card).text.lstrip().startswith("![badge](a.svg)\n\n# Synthetic Zipf\n")


def test_formatting_is_no_edit_and_the_place_to_load_from_stays(tmp_path):
    card = tmp_path / "README.md"
    sz.export(SMALL, tmp_path)
    formatted = card.read_text().replace("|---|", "| :-- |").replace("It teaches", "It\nteaches")
    card.write_text(formatted.replace("path/to/this/folder", "tests/data"))
    sz.export(sz.DomainText(num_samples=5), tmp_path)
    assert 'load_dataset("tests/data", "markov")' in card.read_text()


def test_an_edit_to_our_entry_is_named_as_it_is_undone(tmp_path, caplog):
    card = tmp_path / "README.md"
    sz.export(SMALL, tmp_path)
    card.write_text(card.read_text().replace("  data_files:", "  columns: [labels]\n  data_files:"))
    sz.export(SMALL, tmp_path)
    assert "does not keep your edit to columns" in caplog.text
    assert stock(tmp_path) == records(SMALL)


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


def test_a_linked_card_is_rewritten_where_it_lies_and_keeps_its_mode(tmp_path):
    (tmp_path / "data").mkdir()
    (real := tmp_path / "card.md").write_text("Mine.\n")
    real.chmod(0o640)
    (tmp_path / "data/README.md").symlink_to("../card.md")
    sz.export(SMALL, tmp_path / "data")
    assert (tmp_path / "data/README.md").is_symlink()
    assert (real.stat().st_mode & 0o777, SMALL.fingerprint() in real.read_text()) == (0o640, True)


def test_a_key_that_stands_twice_is_refused_and_still_verifies(tmp_path):
    sz.export(SMALL, tmp_path)
    card = tmp_path / "README.md"
    card.write_text(card.read_text().replace("tags:", "license: mit\ntags:"))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match='line 4: found duplicate key "license"'):
        sz.export(SMALL, tmp_path)
    assert (contents(tmp_path), list(sz.verify(tmp_path).configs)) == (before, ["markov"])


def test_a_card_too_large_for_the_hub_is_refused_before_any_write(tmp_path):
    with pytest.raises(ValueError, match="under 1 MB"):
        sz.export(SMALL.replace(vocab_size=200_000, excluded_token_ids=range(0, 200_000, 2)), tmp_path / "data")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_most_classes_leave_the_card_small_and_load_as_classes(tmp_path):
    sz.export(sz.Classification(num_classes=2**16, vocab_size=400_000, num_samples=5, num_eval_samples=0), tmp_path)
    assert (tmp_path / "README.md").stat().st_size < 10_000
    assert datasets.load_dataset(str(tmp_path), streaming=True)["train"].features["labels"].num_classes == 2**16
