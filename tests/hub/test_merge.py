"""What the folder changed goes up, what the Hub changed stays, and where both changed, publish says so."""

import hashlib
import os
import re
import shutil
from urllib.parse import quote

import pytest
from huggingface_hub import DatasetCard
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, checked_out, contents, python, records, stock

import synthetic_zipf as sz
from synthetic_zipf.cli import main
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import MANIFEST, Manifest

REPO = "user/repo"
MARKOV = sz.Markov(num_samples=9, num_eval_samples=0, seq_len=4)
ZIPF = sz.Zipf(num_samples=9, num_eval_samples=0, seq_len=4)
TEXT = sz.DomainText(num_samples=9, num_eval_samples=0)


class Place:
    """A folder that is published to the stand-in."""

    def __init__(self, hub, folder, caplog, repo_id=REPO):
        self.hub, self.folder, self.caplog, self.repo_id = hub, folder, caplog, repo_id

    @property
    def repo(self):
        return self.hub.repos[self.repo_id]

    @property
    def card(self):
        return self.repo.files["README.md"].decode()

    @property
    def configs(self):
        return {name: e.fingerprint for name, e in Manifest.parse(self.repo.files[MANIFEST], "").configs.items()}

    def export(self, *sources):
        for source in sources:
            sz.export(source, self.folder)
        return self

    def publish(self, **options):
        """What it said."""
        self.caplog.clear()
        sz.publish(self.folder, self.repo_id, **options)
        return "\n".join(self.caplog.messages)

    def edit_here(self, old, new):
        card = self.folder / "README.md"
        card.write_text(replaced(card.read_text(), old, new))

    def edit_there(self, old, new):
        self.repo.commit({"README.md": replaced(self.card, old, new).encode()})

    def copy(self):
        """The repo as a reader gets it, which must be a sound export."""
        folder = checked_out(self.repo.files, self.folder.with_name(self.repo.head))
        sz.verify(folder)
        return folder


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


@pytest.fixture
def place(hub, tmp_path, caplog):
    return Place(hub, tmp_path / "data", caplog)


@pytest.fixture
def other(hub, tmp_path, caplog):
    return Place(hub, tmp_path / "other", caplog)


END = "<!-- synthetic-zipf:end -->"
# What stands in a new card, and how to write a version of one's own in its place.
PARTS = {
    "title": ("# Synthetic Zipf", "# Title {}"),
    "text below": (END, END + "\n\nNote {}"),
    "licence": ("license: apache-2.0", "license: other-{}"),
    "tags": ("- zipf\n", "- zipf\n- tag-{}\n"),
    "new key": ("tags:", "language:\n- lang-{}\ntags:"),
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    ("here", "there", "stays", "is_reported"),
    [
        ("B", "A", "B", False),
        (None, "A", None, False),
        ("A", "C", "C", False),
        ("A", None, None, False),
        ("B", "B", "B", False),
        ("B", "C", "C", True),
        (None, "C", "C", True),
        ("B", None, None, True),
    ],
)
def test_one_rule_for_every_part_of_the_card(part, here, there, stays, is_reported, place):
    def version(letter):
        return PARTS[part][1].format(letter) if letter else PARTS[part][0]

    def versions_on_hub():
        return re.findall(r"(?:Title |Note |other-|tag-|lang-)([ABC])", place.card)

    place.export(MARKOV).edit_here(version(None), version("A"))
    assert place.publish() == ""
    place.edit_here(version("A"), version(here))
    place.edit_there(version("A"), version(there))
    for _ in range(2):
        assert ("both in this folder and on the Hub" in place.publish()) == is_reported
        assert versions_on_hub() == [stays] * bool(stays)
    assert place.publish(overwrite=True) == ""
    wins = here if is_reported else stays
    assert versions_on_hub() == [wins] * bool(wins)


def test_edits_to_different_parts_all_stay(place):
    place.export(MARKOV, ZIPF).publish()
    place.edit_there("# Synthetic Zipf", "# Their title")
    place.edit_there("license: apache-2.0", "license: mit  # Their comment")
    place.edit_here(END, f"{END}\nOur note")
    place.edit_here("pretty_name: Synthetic Zipf\n", "")
    place.edit_here("  default: true\n", "")
    place.edit_here("- config_name: zipf\n", "- config_name: zipf\n  default: true\n")
    assert place.export(sz.Classification(num_samples=5000)).publish() == ""
    card = DatasetCard(place.card)
    assert (card.data.license, card.data.pretty_name, card.data.size_categories) == ("mit", None, ["1K<n<10K"])
    assert all(text in place.card for text in ("# Their title", "# Their comment", "Our note"))
    assert stock(place.copy()) == records(ZIPF)


def test_a_first_publish_adds_to_the_card_that_the_repo_has(place, hub):
    place.folder.mkdir()
    (place.folder / "README.md").write_bytes(b"---\r\nlanguage: [en]\r\n---\r\nMy prose.\r\n")
    hub.create(REPO).commit({"README.md": b"---\nlicense: mit\n---\n"})
    assert place.export(MARKOV).publish() == ""
    card = DatasetCard(place.card)
    assert (card.data.license, card.data.language, "My prose." in card.text) == ("mit", ["en"], True)
    assert "\r" not in place.card


def test_a_folder_cannot_delete_or_replace_the_text_that_another_published(place, other):
    place.export(MARKOV).edit_here("# Synthetic Zipf", "# First")
    place.publish()
    assert other.export(ZIPF).publish() == ""
    other.edit_here("# Synthetic Zipf", "# Second")
    assert "the text above the generated block differs from the Hub's" in other.publish()
    assert "# First" in place.card


def test_a_config_that_the_folder_removed_goes_and_another_folders_stays(place, other):
    place.export(MARKOV, TEXT).publish()
    other.export(ZIPF).publish()
    assert main(["remove", str(place.folder), "markov"]) == 0
    assert "Removed markov" in place.publish()
    assert (list(place.configs), stock(place.copy())) == (["domain-text", "zipf"], records(TEXT))
    assert "markov" not in place.card + "".join(place.repo.files)

    ExportFolder(place.folder).remove("domain-text")
    place.publish()
    assert stock(place.copy()) == records(ZIPF)
    ExportFolder(other.folder).remove("zipf")
    other.publish()
    assert list(place.repo.files) == [".gitattributes"]


@pytest.mark.parametrize("was_once_removed", [False, True])
def test_a_folder_whose_files_were_lost_removes_nothing(was_once_removed, place):
    if was_once_removed:
        ExportFolder(place.export(MARKOV).folder).remove("markov")
    place.export(MARKOV).publish()
    for file in contents(place.folder):
        (place.folder / file).unlink()
    with pytest.raises(ValueError, match="holds no export"):
        place.publish()


@pytest.mark.slow
def test_what_delete_from_hub_removed_stays_removed_and_the_rest_loads(place, tmp_path):
    place.export(MARKOV, ZIPF, TEXT).publish()
    script = f"""
import datasets.hub
datasets.config.USE_PARQUET_EXPORT = False
datasets.hub.delete_from_hub({REPO!r}, "markov")
"""
    python("-c", script, env={**os.environ, "HF_HOME": str(tmp_path / "home")})
    for _ in range(2):
        assert re.fullmatch("The config markov was removed on the Hub.*", place.publish())
        assert "markov" not in place.card + "".join(place.repo.files)
    assert (stock(place.copy()), stock(place.copy(), "domain-text")) == (records(ZIPF), records(TEXT))
    place.publish(overwrite=True)
    assert stock(place.copy(), "markov") == records(MARKOV)


def test_the_only_config_stays_removed_but_a_new_repo_gets_it(place, hub):
    place.export(MARKOV).publish()
    place.repo.commit({path: None for path in place.repo.files if path.endswith(".parquet")})
    for _ in range(2):
        assert "removed on the Hub" in place.publish()
        assert list(place.repo.files) == [".gitattributes", MANIFEST]
    del hub.repos[REPO]
    assert place.publish() == ""
    assert stock(place.copy()) == records(MARKOV)


def test_a_config_renamed_on_the_hub_keeps_its_files(place):
    place.export(MARKOV, ZIPF).publish()
    place.repo.commit({"README.md": place.card.replace("config_name: zipf", "config_name: words").encode()})
    assert "zipf was removed on the Hub" in place.publish()
    assert stock(place.copy(), "words") == records(ZIPF)


@pytest.mark.parametrize("card", [None, b"Only my words.\n"])
def test_a_card_that_lost_its_metadata_gets_its_configs_back(card, place):
    place.export(MARKOV).publish()
    place.repo.commit({"README.md": card})
    assert place.publish() == ""
    assert (stock(place.copy()), (card or b"").decode() in place.card) == (records(MARKOV), True)


def test_two_folders_with_one_config(place, other):
    first, second, third = (MARKOV.replace(seed=seed) for seed in range(3))
    place.export(first).publish()
    assert "Replaced the Hub's markov" in other.export(second).publish()
    assert "markov was changed on the Hub. The Hub's version stays" in place.publish()
    assert "and changed in this folder" in place.export(third).publish()
    assert stock(place.copy()) == records(second)
    assert main(["publish", str(place.folder), REPO, "--overwrite"]) == 0
    assert stock(place.copy()) == records(third)


def test_an_edit_in_the_hubs_block_stays_until_the_block_must_change(place):
    place.export(MARKOV).publish()
    place.edit_there("It teaches", "Mind you, it teaches")
    assert (place.publish(), place.publish(overwrite=True), len(place.repo.commits)) == ("", "", 3)
    with pytest.raises(ValueError, match="user/repo was edited between the two synthetic-zipf comments"):
        place.export(ZIPF).publish()
    assert len(place.repo.commits) == 3
    assert "Discarded an edit" in place.publish(overwrite=True)
    assert stock(place.copy(), "zipf") == records(ZIPF)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("It teaches", "Mind you, it teaches", "between the two synthetic-zipf comments .* is not published"),
        ("  download_size:", "  homepage: mine\n  download_size:", "does not keep your edit to homepage"),
        ("configs:\n", "configs:\n- config_name: mine\n  data_files: a.csv\n", "config mine .* is not published"),
    ],
)
def test_an_edit_that_cannot_go_up_is_named(old, new, message, place):
    place.export(MARKOV).publish()
    place.edit_here(old, new)
    assert re.search(message, place.publish())


def test_an_edit_to_our_entry_on_the_hub_is_named_as_it_is_undone(place):
    place.export(MARKOV).publish()
    place.edit_there("  data_files:", "  columns: [labels]\n  data_files:")
    assert "does not keep your edit to columns in README.md in user/repo" in place.publish()
    assert stock(place.copy()) == records(MARKOV)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_repo_and_a_folder_of_an_earlier_release_go_on_together(release, place, hub):
    shutil.copytree(ROOT / "tests/released" / release, place.folder)
    place.edit_here(END, f"{END}\nFirst note")
    hub.create(REPO).commit(contents(place.folder))
    record = place.folder / ".synthetic-zipf/published" / quote(f"{hub.url}/datasets/{REPO}", safe="")
    record.parent.mkdir(parents=True)
    record.write_text(hashlib.sha256(b"First note").hexdigest())

    place.edit_here("First note", "Second note")
    place.edit_here("# Synthetic Zipf", "# Our fixtures")
    assert "Hub's version" not in place.export(TEXT).publish()
    assert re.findall(r"^# .*|\w+ note", place.card, re.MULTILINE) == ["# Our fixtures", "Second note"]
    assert stock(place.copy(), "domain-text") == records(TEXT)


@pytest.mark.parametrize("release", ["format-1-shared", "format-2"])
def test_an_earlier_releases_folder_removes_a_config_and_leaves_one_removed_at_its_first_publish(release, place, hub):
    shutil.copytree(ROOT / "tests/released" / release, place.folder)
    hub.create(REPO).commit(contents(place.folder))
    here, there, *others = place.configs
    ExportFolder(place.folder).remove(here)
    place.repo.commit({path: None for path in place.repo.files if path.startswith(f"{there}/")})
    said = place.publish()
    assert (f"Removed {here}" in said, f"{there} was removed on the Hub" in said) == (True, True)
    assert list(place.configs) == others


def test_a_folder_with_no_record_names_what_it_puts_up(place, other):
    place.export(MARKOV).publish()
    other.export(MARKOV).edit_here("license: apache-2.0", "license: mit")
    assert "the metadata key license is now this folder's" in other.publish()


def test_a_licence_that_the_repo_had_first_is_its_owners_even_if_it_is_our_default(place, hub):
    hub.create(REPO).commit({"README.md": b"---\nlicense: apache-2.0\n---\n"})
    place.export(MARKOV).edit_here("license: apache-2.0", "license: mit")
    for _ in range(2):
        assert "the metadata key license differs from the Hub's" in place.publish()
        assert "license: apache-2.0" in place.card


def test_a_licence_that_the_folder_had_first_can_be_changed(place, hub):
    place.folder.mkdir()
    (place.folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    place.export(MARKOV).publish()
    place.edit_here("license: apache-2.0", "license: mit")
    assert (place.publish(), "license: mit" in place.card) == ("", True)


def test_shards_that_a_config_of_the_owners_names_are_not_deleted(place):
    place.export(MARKOV).publish()
    place.edit_there("configs:\n", f"configs:\n- config_name: mine\n  data_files: markov/{MARKOV.fingerprint()}/*\n")
    assert "its config mine reads them" in place.export(MARKOV.replace(seed=1)).publish()
    assert stock(checked_out(place.repo.files, place.folder.with_name("copy")), "mine") == records(MARKOV)


def test_replacing_the_only_config_by_another_keeps_the_card(place):
    place.export(MARKOV).edit_here(END, f"{END}\n\nOur note")
    place.edit_here("license: apache-2.0\n", "")
    place.publish()
    place.edit_there("Our note", "Their note")
    ExportFolder(place.folder).remove("markov")
    assert "In the card" not in place.export(ZIPF).publish()
    for card, note in ((place.card, "Their"), ((place.folder / "README.md").read_text(), "Our")):
        assert re.findall(r"^# .*|^license|:end|\w+ note", card, re.MULTILINE) == [
            "# Synthetic Zipf",
            ":end",
            f"{note} note",
        ]


def test_the_default_config_follows_the_folder_that_changes_it(place, other):
    other.export(TEXT).publish()
    assert place.export(MARKOV, ZIPF).publish() == ""
    assert stock(place.copy()) == records(TEXT)
    ExportFolder(place.folder).remove("markov")
    assert place.export(MARKOV).publish() == ""
    assert (other.publish(), stock(place.copy())) == ("", records(ZIPF))


def test_a_default_that_the_hub_removed_is_the_default_once_it_is_back(place):
    place.export(MARKOV, ZIPF).publish()
    place.repo.commit({path: None for path in place.repo.files if path.startswith("zipf/")})
    place.edit_here("  default: true\n", "")
    place.edit_here("- config_name: zipf\n", "- config_name: zipf\n  default: true\n")
    place.publish()
    assert stock(place.copy()) == records(MARKOV)
    place.publish(overwrite=True)
    assert stock(place.copy()) == records(ZIPF)


STEPS = st.tuples(st.integers(0, 1), st.sampled_from(["a", "b", "c"]), st.none() | st.integers(0, 1))


@pytest.mark.slow
@given(st.lists(STEPS, max_size=8))
@settings(max_examples=15)
def test_after_any_history_the_repo_is_sound_and_what_differs_was_named(hub, tmp_path_factory, caplog, steps):
    root = tmp_path_factory.mktemp("history")
    places = [Place(hub, root / name, caplog, f"user/{root.name}").export(TEXT) for name in "xy"]
    for who, name, seed in steps:
        place = places[who]
        if seed is not None:
            sz.export(ZIPF.replace(seed=seed), place.folder, name=name)
        elif name in sz.verify(place.folder).configs:
            ExportFolder(place.folder).remove(name)
        said = place.publish()
        assert sz.verify(place.copy()).files().keys() == {path for path in place.repo.files if ".parquet" in path}
        for name, entry in sz.verify(place.folder).configs.items():
            assert (place.configs.get(name) != entry.fingerprint) == (f"The config {name} was" in said)
