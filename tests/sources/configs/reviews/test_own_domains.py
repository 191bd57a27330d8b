import json
import re
import unicodedata
from itertools import product

import datasets
import pytest
import yaml
from support import records

import synthetic_zipf as sz

WORDS = {
    "cafés": {
        "nouns": ["crème brûlée", "4k", "no", "1e3"],
        "pos_adj": ["{fine}", 'so-called "best"'],
        "neg_adj": ["cold, stale", "null"],
    }
}
TYPED = """\
cafés:
  nouns:
    - crème brûlée
    - 4k
    - no
    - 1e3
  pos_adj: ["{fine}", so-called "best"]
  neg_adj: ["cold, stale", null]
"""
CLEAN = sz.DomainText(domains=WORDS, num_samples=60)


def own(**changes):
    return {"own": {**WORDS["cafés"], **changes}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", TYPED),
        ("bom.yml", "\ufeff" + TYPED),
        ("CRLF.YAML", TYPED.replace("\n", "\r\n")),
        ("accents.yaml", unicodedata.normalize("NFD", TYPED)),
        ("spaces.yaml", TYPED.replace("crème brûlée", '" crème \u00a0brûlée  "').replace("4k", "4k  ")),
        ("repeat.yaml", TYPED.replace("- 1e3", "- 1e3\n    - No\n    - 4k")),
        ("extras.yaml", TYPED.replace("nouns:", "Nouns:") + "  verbs: [runs]\n  plural_nouns:\n"),
        ("a.json", json.dumps(WORDS).replace('"1e3"', "1e3")),
        ("tabs.json", "\ufeff" + json.dumps(WORDS, indent="\t", ensure_ascii=False).replace("\n", "\r\n")),
    ],
)
def test_files_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert CLEAN.replace(domains=tmp_path / name) == CLEAN.replace(domains=str(tmp_path / name)) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_files_saved_as_utf_16(encoding, tmp_path):
    for name, text in (("a.yaml", TYPED), ("a.json", json.dumps(WORDS, ensure_ascii=False))):
        (tmp_path / name).write_bytes(f"\ufeff{text}".replace("\n", "\r\n").encode(encoding))
        assert CLEAN.replace(domains=tmp_path / name) == CLEAN


LEFT_OVERS = [
    "engine,",
    "engine;",
    "engine; gearbox",
    "engine | gearbox",
    "engine\uff0c",
    "engine\u3001seat",
    "engine:",
]
LEFT_OVERS += [", engine", "\u2022 engine", "* engine", "\u2013 engine", "1. engine", "gearbox.", "\u201cengine\u201d"]
LEFT_OVERS += ["and steering", "etc.", "...", "gearbox - steering", "good, great, superb", "car.", "a) engine"]
LEFT_OVERS += ["(1) engine", "1.engine", "\u25cf seat", "\uf0b7 seat", "engine\u3002"]


@pytest.mark.parametrize(
    ("key", "word"), [*product(["nouns", "pos_adj"], LEFT_OVERS), ("plural_nouns", "brakes, seats")]
)
def test_what_is_left_of_a_list_typed_another_way_is_refused(key, word):
    with pytest.raises(ValueError, match=f"{key}, has {re.escape(repr(word))}"):
        sz.DomainText(domains=own(**{key: ["one", "two", word]}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", TYPED.encode("cp1252"), "not UTF-8"),
        ("a.yaml", TYPED.encode("utf-16-le"), "UTF-8"),
        ("a.yaml", b"[" * 2000 + b"]" * 2000, "nested too deeply"),
        ("a.yaml", b"a:\n  nouns:\n    " + b"- " * 2000 + b"x", "nested too deeply"),
        ("a.json", b'{"a":' * 200_000, "nested too deeply"),
        ("a.yaml", TYPED.replace("- 4k", "- engine,").encode(), "nouns, has 'engine,'.* its ','"),
        ("a.yaml", TYPED.replace('["{fine}",', "[good; fine;").encode(), "pos_adj, has 'good; fine; so-called"),
        ("a.yaml", b"", "under a domain's name"),
        ("a.yaml", b"nouns: [a, b]", "under a domain's name"),
        ("a.yaml", (TYPED + TYPED).encode(), "'cafés' is given twice"),
        ("a.yaml", TYPED.replace("- 4k", "- size: large").encode(), "nouns, entry 2 is {'size': 'large'}"),
        ("a.yaml", TYPED.replace("- 4k", "- @home").encode(), r"line 4 \('- @home'\)"),
        ("a.yaml", TYPED.replace("- 4k", "-").encode(), "entry 2 is empty"),
        ("a.yaml", TYPED.replace("    - 4k", "\t- 4k").encode(), "line 4"),
        ("a.json", b'{"a": {"nouns": ["x",]}}', "line 1, column 2[12]"),
        ("a.json", b'{"a": {"nouns": [], "nouns": []}}', "'nouns' is given twice"),
        ("a.csv", b"nouns", "must end in .yaml"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_is_named_with_its_entry(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message) as caught:
        sz.DomainText(domains=tmp_path / name)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("domains", "message"),
    [
        *[(own(nouns=["a", f" {sign}1+1"]), "entry 2 .* formula") for sign in "=+-@\uff1d"],
        (own(nouns=["view", "the room"]), "nouns, has 'the room'.* 'the the room': drop 'the'.* plural_nouns"),
        *[(own(nouns=["view", noun]), f"has '{noun}'") for noun in ("The", "An inn", "our room", "EACH bed")],
        (own(plural_nouns=["these\u00a0beds"]), "plural_nouns, has 'these beds'"),
        (own(pos_adj=["clean", "a joy"]), "pos_adj, has 'a joy'"),
        (own(nouns=["a", "A "]), "needs 2 different words and has 1"),
        (own(pos_adj=[]), "too few pos_adj"),
        (own(pos_adj=["ok", "Null"]), "'null' in both pos_adj and neg_adj"),
        (own(nouns="a, b"), "write a list"),
        (own(nouns=["a", "b" * 61]), "at most 60"),
        (own(nouns=["a", "b\0"]), "control characters"),
        (own(pos_adjs=["a"]), "did you mean 'pos_adj'"),
        ({"tv/film": WORDS["cafés"]}, "file name"),
        (["tech", {"Tech": WORDS["cafés"]}], "Two domains are named"),
        ([WORDS, own(pos_adj=WORDS["cafés"]["neg_adj"], neg_adj=["x", "y"])], "both labels"),
        ("missing.yaml", "missing.yaml: it cannot be read"),
    ],
)
def test_refusals(domains, message):
    with pytest.raises(ValueError, match=message):
        sz.DomainText(domains=domains)


def test_words_that_only_look_like_determiners_or_lists_pass():
    words = own(
        nouns=["theme park", "A-pillar", "all-wheel drive", "state of the art"],
        plural_nouns=[
            "many extras",
            "1,000-mile services",
            "2.5 litre tanks",
            "cars of Acme Inc.",
            "owners\u2019 manuals",
        ],
        neg_adj=["no good", "awful"],
    )
    assert sz.DomainText(domains=words).params()["domains"] == [words]


def test_a_noun_with_an_article_that_the_first_release_stored_still_opens():
    hotels = {"nouns": ["the room", "a view"], "pos_adj": ["clean", "the best"], "neg_adj": ["dirty", "noisy"]}
    params = {"num_samples": 40, "num_eval_samples": 4, "domains": [{"hotels": hotels}, "tech"]}
    info = datasets.DatasetInfo(json.dumps({"config": "domain-text", "params": params, "data_version": 1}))
    row = {"text": "The a view is dirty and the the room is noisy.", "label": 0}
    assert sz.source_of(datasets.Dataset.from_list([row], info=info)).fingerprint() == "a803cd0a2658bfa1"


def test_a_word_with_a_comma_that_a_release_stored_still_opens():
    cars = {"nouns": ["engine,", "gearbox,"], "pos_adj": ["good", "fine"], "neg_adj": ["bad", "poor"]}
    info = datasets.DatasetInfo(
        json.dumps({"config": "domain-text", "params": {"domains": [{"cars": cars}]}, "data_version": 1})
    )
    source = sz.source_of(datasets.Dataset.from_list([{"domain": "cars"}], info=info))
    assert source.params()["domains"] == [{"cars": cars}]


def test_punctuation_stays_text():
    text = " ".join(row["text"] for row in records(CLEAN))
    assert all(word in text for words in WORDS["cafés"].values() for word in words)


def test_every_spelling_of_the_built_in_domains_is_one_source():
    for domains in (None, sz.DEFAULT_DOMAINS, ("Movies", " tech", "RESTAURANTS", "books", "tech")):
        assert sz.DomainText(domains=domains).fingerprint() == sz.DomainText().fingerprint()


def test_the_words_count_and_the_path_does_not(tmp_path):
    file = tmp_path / "private-name.yaml"
    file.write_text(TYPED, encoding="utf-8")
    before = sz.load_dataset("domain-text", domains=[file, "tech"], num_samples=50, split="train")
    sz.export(sz.source_of(before), tmp_path / "data")
    file.write_text(yaml.safe_dump(own(nouns=["kettle", "teapot"])))
    after = sz.load_dataset("domain-text", domains=[file, "tech"], num_samples=50, split="train")
    assert "kettle" in " ".join(after["text"])
    assert "private-name" not in "".join(path.read_text("utf-8") for path in (tmp_path / "data").glob("[Rs]*"))
    assert sz.source_of(datasets.load_dataset(str(tmp_path / "data"))) == sz.source_of(before)
