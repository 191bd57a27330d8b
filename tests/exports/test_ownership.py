"""Whatever `datasets` loaded from a folder or a repo still loads the same, or we refuse before writing."""

import pytest
from support import contents, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports.ownership import files_seen_by_datasets

OLD = sz.Markov(num_samples=30, num_eval_samples=0, seq_len=8)
NEW = OLD.replace(seed=1, num_samples=50)
OTHER = sz.DomainText(num_samples=9, num_eval_samples=2)


def card(metadata):
    return {"README.md": f"---\n{metadata}\n---\n"}


def place(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
    return folder


TABLE = "a\n1\n"
OTHER_DATASETS = {
    "a config with no patterns": card("configs:\n- config_name: mine") | {"train.csv": TABLE},
    "a config of our name": card("configs:\n- config_name: markov\n  data_files: a.csv") | {"a.csv": TABLE},
    "a described script": card("dataset_info:\n  config_name: mine") | {"mine.py": ""},
    "a script of the place's name": {"repo.py": ""},
    "a second card": {".huggingface.yaml": "configs:\n- config_name: mine\n  data_files: .a.csv", ".a.csv": TABLE},
    "a licence and a table": card("license: mit") | {"data/reviews.csv": TABLE},
    **{
        file: {file: TABLE}
        for file in ("reviews.parquet", "a.txt", "a/task.toml", "a.jsonl.gz", "cats/1.JPG", "a.zip", "a/b/c.arrow")
    },
}
NO_DATASET = {
    **card("license: mit"),
    **dict.fromkeys(
        ["LICENSE", "NOTES.md", "train.py", "pyproject.toml", "config.json", ".git/a.json", "__pycache__/a.txt"], "{}"
    ),
}


@pytest.mark.parametrize("files", OTHER_DATASETS.values(), ids=OTHER_DATASETS)
def test_another_dataset_is_refused_before_any_write(files, tmp_path, hub):
    folder = place(tmp_path / "repo", files)
    before = sorted(folder.rglob("*")), contents(folder)
    with pytest.raises(ValueError, match="holds another dataset"):
        sz.export(OLD, folder)
    if "mine.py" not in files:
        with pytest.raises(ValueError, match="holds another dataset"):
            sz.export_bin(OLD, folder)
    assert (sorted(folder.rglob("*")), contents(folder)) == before

    hub.create("user/repo").commit({path: content.encode() for path, content in files.items()})
    sz.export(OLD, tmp_path / "ours")
    with pytest.raises(ValueError, match="holds another dataset"):
        sz.publish(tmp_path / "ours", "user/repo")
    assert (len(hub.repos["user/repo"].commits), hub.uploads) == (2, [])


def test_files_that_datasets_does_not_load_are_no_obstacle(tmp_path):
    before = contents(place(tmp_path, NO_DATASET))
    with pytest.raises(FileNotFoundError):
        stock(tmp_path)
    sz.export_bin(OLD, tmp_path)
    sz.export(OLD, tmp_path)
    assert stock(tmp_path) == records(OLD)
    assert [path for path, content in before.items() if contents(tmp_path)[path] != content] == ["README.md"]
    assert "license: mit" in (tmp_path / "README.md").read_text()


def test_data_behind_a_linked_folder_counts(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/data").symlink_to(place(tmp_path / "elsewhere", {"train-00000-of-00001.csv": TABLE}))
    with pytest.raises(ValueError, match="holds another dataset"):
        sz.export(OLD, tmp_path / "theirs")


def test_links_that_loop_are_followed_once(tmp_path):
    for name in "ab":
        (tmp_path / name).symlink_to(tmp_path)
    assert list(files_seen_by_datasets(place(tmp_path, {"c/d.py": ""}))) == ["c/d.py"]


@pytest.mark.parametrize("text", ["---\nlicense: apache-2.0\ntask_categories:\n- text-generation\n---\n# Mine\n", ""])
def test_removing_gives_the_owner_their_card_back(text, tmp_path):
    (tmp_path / "README.md").symlink_to(place(tmp_path, {"card.md": text}) / "card.md")
    sz.export(OLD, tmp_path)
    sz.export(OTHER, tmp_path)
    for name in ("markov", "domain-text"):
        assert main(["remove", str(tmp_path), name]) == 0
    assert (tmp_path / "README.md").is_symlink()
    assert (tmp_path / "card.md").read_text().strip() == text.strip()


def test_a_second_card_fails_verify(tmp_path):
    sz.export(OLD, tmp_path)
    with pytest.raises(ValueError, match=r"stray: \.huggingface\.yaml"):
        sz.verify(place(tmp_path, OTHER_DATASETS["a second card"]))


def test_names_that_differ_only_in_case_are_refused(tmp_path):
    sz.export(OLD, tmp_path)
    with pytest.raises(ValueError, match="only in case"):
        sz.export(NEW, tmp_path, name="Markov")


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("markov", "a file"),
        (f"markov/{OLD.fingerprint()}/train-00000-of-00001.parquet", "theirs"),
        ("synthetic-zipf.manifest.json", '{"theirs": 1}'),
        ("synthetic-zipf.manifest.json", '{"format_version": 99}'),
        ("README.md", "---\nlicense: mit\nlicense: cc0-1.0\n---\n"),
        ("README.md", "---\n: [\n---\n"),
        ("README.md", "<!-- synthetic-zipf:start -->\nMy prose, and no end marker."),
    ],
)
def test_what_is_not_ours_is_never_overwritten(path, content, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content)
    with pytest.raises(ValueError) as caught:
        sz.export(OLD, tmp_path)
    assert path in str(caught.value)
    assert "\n" not in str(caught.value)
    assert contents(tmp_path) == {path: content.encode()}
