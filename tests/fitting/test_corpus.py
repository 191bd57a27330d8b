"""However a corpus is kept, the same tokens are fitted, or the cause is named."""

import bz2
import csv
import gzip
import itertools
import json
from collections.abc import Iterator

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st

import synthetic_zipf as sz
from synthetic_zipf.entropy.columns import WantedColumns
from synthetic_zipf.fitting import corpus, delimited, readers, sample
from synthetic_zipf.fitting.estimate import wanted_columns

DOCUMENTS = [[1, 2, 3], [4], [5, 6, 5, 6, 7]]
TEXTS = ["w1 w2\nw3", "w4", "w5 w6 w5\t w6 w7"]
TABLE = pa.table({"id": [0, 1, 2], "text": TEXTS})
LINES = "".join(json.dumps(record) + "\n" for record in TABLE.to_pylist())


@pytest.fixture
def read(backend):
    def documents_and_coverage(data, column=None, format=None, encoding="utf-8"):
        pieces = corpus.Corpus(data, wanted_columns(column, True), format, encoding)
        (ids, continues), coverage = sample.sample_tokens(pieces, backend)
        return [part.tolist() for part in np.split(ids, np.flatnonzero(~continues)[1:])], coverage

    return documents_and_coverage


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def saved(write):
    write(sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


FILES = {
    "a.jsonl": LINES,
    "a.jsonlines": LINES,
    "a.NDJSON": "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "lines.json": LINES.strip(),
    "array.json": "\ufeff\n" + json.dumps(TABLE.to_pylist(), indent=2),
    "ids.json": json.dumps(DOCUMENTS),
    "strings.json": json.dumps(TEXTS),
    "ids.jsonl": "\n".join(map(json.dumps, DOCUMENTS)),
    "strings.jsonl": "\n".join(map(json.dumps, TEXTS)),
    "columns.json": json.dumps({"text": TEXTS}, indent=2),
    "bytes.parquet": pa.table({"text": [text.encode() for text in TEXTS]}),
    "blank above.csv": " \r\n\r\n" + TABLE.to_pandas().to_csv(),
    "a.jsonl.gz": b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(keepends=True)),
    "a.json.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "a.csv": TABLE.to_pandas().to_csv(),
    "excel.csv": "\ufeff" + TABLE.to_pandas().to_csv(sep=";", index=False).replace("\n", "\r\n"),
    "one column.csv.bz2": bz2.compress(TABLE.to_pandas()["text"].to_csv(index=False).encode()),
    "typed.csv": 'ID, Text \n0,"w1 w2 w3"\n  \n1,w4\n\n2,w5 w6 w5 w6 w7',
    "title.csv": "Reviews, 2026\n\n" + TABLE.to_pandas().to_csv(index=False),
    "titles.csv": 'The "best reviews;;\nExported on Monday;;\n;;\n' + TABLE.to_pandas().to_csv(sep=";"),
    "its name as title.csv": "Text,,\n,,\n" + TABLE.to_pandas().to_csv(),
    "long heading.csv": TABLE.rename_columns(["Stars\n(1-5)", "text"]).to_pandas().to_csv(index=False),
    "survey.csv": "Survey,Monday\n"
    + TABLE.rename_columns(["What did you think of it?", "text"]).to_pandas().to_csv(index=False),
    "sep.csv": "sep=;\r\n" + TABLE.to_pandas().to_csv(sep=";"),
    "any sep.csv": '"SEP=^"\n' + TABLE.to_pandas().to_csv(sep="^"),
    "unicode.tsv": TABLE.to_pandas().to_csv(sep="\t").encode("utf-16"),
    "big-endian.jsonl.gz": gzip.compress(f"\ufeff{LINES}".encode("utf-16-be")),
    "a.tsv": TABLE.to_pandas().to_csv(sep="\t"),
    "commas.tsv": TABLE.to_pandas().to_csv(),
    "a[1].parquet": TABLE,
    "a.parquet.gz": gzip.compress(saved(lambda sink: pq.write_table(TABLE, sink))),
    "a.feather": saved(lambda sink: pyarrow.feather.write_feather(TABLE, sink)),
    "a.arrow": saved(lambda sink: pa.ipc.new_stream(sink, TABLE.schema).write(TABLE)),
}


@pytest.mark.parametrize("name", FILES)
def test_every_table_format(name, read, tmp_path):
    assert read(written(tmp_path / name, FILES[name]))[0] == DOCUMENTS


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_an_encoding_can_be_named_and_a_byte_order_mark_overrules_it(name, tmp_path):
    content = {"a.txt": "café", "a.csv": "text\ncafé", "a.jsonl": '{"text": "café"}'}[name]
    for saved_as, named in [
        ("cp1252", "Windows-1252"),
        ("cp850", "cp850"),
        ("utf-16-be", "utf_16_be"),
        ("utf-16", "utf-16"),
        ("utf-32", "utf-32"),
        ("utf-16", "latin-1"),
        ("utf-8-sig", "cp1252"),
        ("utf-8-sig", "utf-8-sig"),
    ]:
        pieces = corpus.Corpus(written(tmp_path / name, content.encode(saved_as)), WantedColumns(["text"]), None, named)
        assert [piece.content for piece in pieces] == ["café"]
    for wrong in ("ansi-ish", "hex", 8):
        with pytest.raises(ValueError, match="encoding="):
            sz.fit(tmp_path / name, encoding=wrong)


def test_a_declared_delimiter_keeps_commas_in_the_only_column(read, tmp_path):
    assert read(written(tmp_path / "a.csv", "sep=;\ntext\nw1 , w2\n"))[0] == [[1, 0, 2]]


def said(role, content):
    return {"role": role, "content": content}


CHATS = [
    [said("user", "w1 w2"), said("assistant", "w3")],
    [said("user", "w4"), said("assistant", None)],
    [said("system", "w5"), said("user", "w6 w5"), said("assistant", "w6 w7")],
]
PAIRS = [{"prompt": "w1 w2", "completion": "w3"}, {"prompt": "", "completion": "w4"}]
PAIRS += [{"prompt": "w5 w6 w5", "completion": "w6 w7"}]


def every_holder(records, folder):
    table, lines = pa.Table.from_pylist(records), "\n".join(map(json.dumps, records))
    dataset = datasets.Dataset(table)
    files = [written(folder / "a.jsonl", lines), written(folder / "a.parquet", table)]
    tables = [table, table.to_pydict(), table.to_pandas(), pl.from_arrow(table)]
    return [
        *files,
        *tables,
        records,
        iter(records),
        dataset,
        dataset.to_iterable_dataset(),
        dataset.with_transform(dict),
    ]


def test_a_chat_is_one_document_of_what_was_said(read, tmp_path):
    for data in every_holder([{"id": 1, "messages": chat} for chat in CHATS], tmp_path):
        assert read(data)[0] == DOCUMENTS
    parts = [[said("user", [{"type": "image"}, {"type": "text", "text": text}])] for text in TEXTS]
    share_gpt = [[{"from": "human", "value": text}] for text in TEXTS]
    as_json = datasets.Features({"turns": datasets.List(datasets.Json())})
    for chats in (parts, share_gpt):
        for data in ({"turns": chats}, datasets.Dataset.from_dict({"turns": chats}, as_json)):
            assert read(data, "turns")[0] == DOCUMENTS
    as_strings = [CHATS, list(map(json.dumps, CHATS))]
    for chats in as_strings:
        assert read(written(tmp_path / "a.csv", pd.DataFrame({"messages": chats}).to_csv()))[0] == DOCUMENTS
    assert read(CHATS)[0] == read(pd.Series(CHATS))[0] == DOCUMENTS
    assert read(written(tmp_path / "bare.jsonl", "\n".join(map(json.dumps, CHATS))))[0] == DOCUMENTS


def test_several_columns_are_joined_row_by_row(read, tmp_path):
    as_csv = written(tmp_path / "a.csv", pd.DataFrame(PAIRS)[["completion", "prompt"]].to_csv())
    for data in (*every_holder(PAIRS, tmp_path), as_csv):
        assert read(data, ["prompt", "completion"])[0] == DOCUMENTS
    for data in (*every_holder(PAIRS, tmp_path), as_csv):
        with pytest.raises(ValueError, match="no column 'reply'"):
            read(data, ["prompt", "reply"])
    assert (
        read([{"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS], ["prompt", "completion"])[0] == DOCUMENTS
    )
    assert read([{"a": "w1"}] * 2000 + [{"b": "w2"}], ["b", "a"])[0] == [[1]] * 2000 + [[2]]
    for data in ({"a": ["w1"], "b": [42]}, written(tmp_path / "sums.csv", "a,b\nw1,42")):
        assert read(data, ["a", "b"])[0] == [[1, 0]]
    with pytest.raises(ValueError, match="column of text"):
        read({"a": DOCUMENTS, "b": DOCUMENTS}, ["a", "b"])


def test_the_advice_for_a_missing_column_names_only_what_can_be_read(read, tmp_path):
    records = [{"id": 7, "stars": 1.5, "about": {"a": 1}, "my words": text} for text in TEXTS]
    as_csv = written(
        tmp_path / "a.csv", "Reviews, January\n" + pd.DataFrame(records)[["id", "stars", "my words"]].to_csv()
    )
    for data in (*every_holder(records, tmp_path), as_csv):
        if not isinstance(data, Iterator):
            with pytest.raises(ValueError, match="no column 'text': pass --column 'my words' "):
                read(data)
        assert read(data, "my words")[0] == DOCUMENTS
    with pytest.raises(ValueError, match=r"choose from \['prompt', 'completion'\].* several"):
        read(PAIRS)


def test_a_line_of_gigabytes_is_refused_once_the_limit_is_read(read, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_ROW_CHARACTERS", 1 << 16)
    megabyte = pa.compress(b"a" * 2**20, "zstd", asbytes=True)
    for head, message in ((b"text\n", "past the limit"), (b"", "no line names its columns")):
        # The end is no zstd, so reading on to it would give another message.
        path = written(tmp_path / "a.csv.zst", pa.compress(head, "zstd", asbytes=True) + megabyte * 3000 + b"garbage")
        with pytest.raises(ValueError, match=message):
            read(path)


def test_a_quote_in_a_tsv_swallows_no_rows(read, tmp_path):
    for last in ("w5 w6", 'w5 " w6'):
        path = written(tmp_path / "a.tsv", f'id\ttext\n0\t" w1\n1\tw4\n2\t{last}\n')
        assert read(path)[0] == [[0, 1], [4], [5, 0, 6] if '"' in last else [5, 6]]


@pytest.mark.parametrize("place", [0, 15_000])
def test_a_stray_quote_anywhere_swallows_no_rows(place, tmp_path):
    cells = ["w1 w2 w3 w4"] * 30_000
    cells[place] = '"w5'
    lines = "\n".join(["text", *cells])
    assert [
        piece.content for piece in corpus.Corpus(written(tmp_path / "a.tsv", lines), WantedColumns(["text"]), None)
    ] == cells
    with pytest.raises(ValueError, match=f"row at line {place + 2} has a quoted cell that is not closed"):
        list(corpus.Corpus(written(tmp_path / "a.csv", lines), WantedColumns(["text"]), None))


def test_a_long_quoted_cell_is_read_and_the_limit_of_csv_is_put_back(read, tmp_path):
    limit = csv.field_size_limit()
    assert read(written(tmp_path / "a.tsv", 'text\n"' + "w1\n" * limit + '"'))[0] == [[1] * limit]
    assert csv.field_size_limit() == limit


def test_a_json_file_may_be_one_record(read, tmp_path):
    for name, record in enumerate([{"text": TEXTS[0]}, TEXTS[1]]):
        written(tmp_path / f"{name}.json", json.dumps(record, indent=2))
    assert read(tmp_path)[0] == DOCUMENTS[:2]
    assert read(written(tmp_path / "ids.json", "[5, 6]"))[0] == [[5, 6]]


def test_the_space_after_a_comma_is_no_text(tmp_path):
    pieces = corpus.Corpus(
        written(tmp_path / "a.csv", 'id, text\n0, w1 w2\n1, "w3, w4"'), WantedColumns(["text"]), None
    )
    assert [piece.content for piece in pieces] == ["w1 w2", "w3, w4"]


def test_text_is_one_document_however_long_its_lines(read, tmp_path):
    ids = (np.arange(20_000) % 1999 + 1).tolist()
    words = [f"w{i}" for i in ids]
    files = {
        "a.txt": " ".join(words),
        "a.py": "\ufeff" + "\r\n".join(words),
        "a.md.gz": gzip.compress(" ".join(words).encode()),
    }
    for name, content in files.items():
        assert read(written(tmp_path / name, content))[0] == [ids]
    assert read(written(tmp_path / "a.jsonl", json.dumps({"text": " ".join(words)})))[0] == [ids]
    assert read(np.array(ids))[0] == [ids]


def test_a_format_can_be_named(read, tmp_path):
    assert read(written(tmp_path / "part-0.gz", gzip.compress(LINES.encode())), format="jsonl")[0] == DOCUMENTS
    with pytest.raises(ValueError, match="did you mean 'jsonl'"):
        read(tmp_path, format="jsonls")


def test_folders_globs_and_lists(read, tmp_path):
    names = ["a.txt", "b/c.jsonl", "b/d.parquet"]
    contents = [TEXTS[0], LINES.splitlines()[1], TABLE[2:]]
    paths = [written(tmp_path / name, content) for name, content in zip(names, contents, strict=True)]
    for aside in ("README.md", ".git/HEAD", "b/.DS_Store", "b/_SUCCESS", "__pycache__/a.pyc"):
        written(tmp_path / aside, "w9")
    for aside in ("readme.txt", "b/README.rst", "LICENCE", "Thumbs.db", "b/_committed_1"):
        written(tmp_path / aside, "w9")
    written(tmp_path / "b" / "part-0.csv", "")
    for data in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**/*", paths, iter(paths), set(paths), [tmp_path, paths[0]]):
        assert read(data)[0] == DOCUMENTS
    assert read(tmp_path / "b" / "*.jsonl")[0] == [[4]]
    written(tmp_path / "b" / "logo.png", "w9")
    with pytest.raises(ValueError, match=r"logo\.png cannot be told"):
        read(tmp_path)


def test_a_broken_link_is_not_passed_over(read, tmp_path):
    written(tmp_path / "a.txt", "w1")
    (tmp_path / "here").symlink_to(".")
    assert read(tmp_path)[0] == [[1]]
    (tmp_path / "b.txt").symlink_to("not fetched")
    with pytest.raises(ValueError, match=r"b\.txt is a broken link"):
        read(tmp_path)


def test_datasets_streams_and_tables(read, tmp_path):
    dataset = datasets.Dataset(TABLE)
    dataset.save_to_disk(tmp_path / "saved")
    stream = dataset.to_iterable_dataset()
    records = TABLE.to_pylist()
    holders = [dataset, dataset["text"], stream, TABLE, pl.from_arrow(TABLE), dataset.to_pandas(), pd.Series(TEXTS)]
    for data in (*holders, {"text": TEXTS}, records, iter(records), tmp_path / "saved"):
        assert read(data)[0] == DOCUMENTS
    with pytest.raises(ValueError, match="pass one of them"):
        read(datasets.DatasetDict(train=dataset))


def test_a_column_of_token_ids(read, tmp_path):
    padded = {"input_ids": [[1, 2, 3, 0], [0, 4], DOCUMENTS[2]], "attention_mask": [[1, 1, 1, 0], [0, 1], [1] * 5]}
    packed = {"input_ids": [[1, 2, 3, 4], DOCUMENTS[2]], "position_ids": [[0, 1, 2, 0], range(5)]}
    for data in (padded, packed, written(tmp_path / "a.parquet", pa.table(padded)), DOCUMENTS):
        assert read(data)[0] == DOCUMENTS
    lines = "\n".join(json.dumps({"ids": ids}) for ids in [None, *DOCUMENTS, []])
    documents, coverage = read(written(tmp_path / "a.jsonl", lines), column="ids")
    assert (documents, coverage.unit, coverage.read, coverage.empty_records) == (DOCUMENTS, "tokens", 9, 2)


def test_records_without_the_column_are_counted(read, tmp_path):
    empties = ['{"other": "w9"}', '{"text": null}', '{"text": ""}', '{"text": " "}', '{"text": NaN}']
    documents, coverage = read(written(tmp_path / "a.jsonl", "\n".join([*empties, LINES, *empties[:1] * 3000])))
    assert (documents, coverage.empty_records) == (DOCUMENTS, 3005)
    assert read(written(tmp_path / "a.csv", "id,text\n1,\n2,NA\n3,w4\n"))[0] == [[0], [4]]
    assert read(tmp_path / "a.csv")[1].empty_records == 1


def test_whatever_gives_no_tokens_is_counted(read, tmp_path):
    late = written(tmp_path / "a.jsonl", '{"other": 1}\n' * 3000 + "null\n" + LINES)
    files = [written(tmp_path / f"{i}.txt", text) for i, text in enumerate(["", " \n", *TEXTS])]
    masked = {"input_ids": [[9], [-100], [], *DOCUMENTS], "attention_mask": [[0], [1], [], *DOCUMENTS]}
    records = [{"other": 1}, *TABLE.to_pylist(), {"other": 1}]
    stream = datasets.IterableDataset.from_generator(lambda: iter(records))
    nullable = pd.DataFrame({"text": [None, *TEXTS]}).convert_dtypes()
    for data, empty in [(late, 3001), (files, 2), (masked, 3), (stream, 2), (nullable, 1)]:
        documents, coverage = read(data)
        assert (documents, coverage.empty_records) == (DOCUMENTS, empty)


def test_half_a_surrogate_pair_is_an_unknown_character(read, tmp_path):
    assert read(written(tmp_path / "a.jsonl", r'{"text": "w1 \ud83d w2"}'))[0] == [[1, 0, 2]]


@given(st.text("ab \n", max_size=300), st.integers(1, 40))
def test_cutting_between_words_loses_nothing(text, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "PIECE_LENGTH", size)
        pieces = list(corpus._between_words(text[i : i + size] for i in range(0, len(text), size)))
    assert "".join(piece.content for piece in pieces) == text


@pytest.mark.parametrize(("limit", "value"), [("SAMPLE_CHARACTERS", 60_000), ("SAMPLE_TOKENS", 20_000)])
def test_a_large_input_is_sampled_from_end_to_end(limit, value, read, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, limit, value)
    for module in (corpus, sample):
        monkeypatch.setattr(module, "PIECE_LENGTH", 300)
    documents, coverage = read([written(tmp_path / f"{i}.txt", f"w{i + 1} " * 30_000) for i in range(4)])
    ids = np.concatenate(documents)
    assert (coverage.read, coverage.is_read_to_end) == (360_000, True)
    assert len(ids) == pytest.approx(20_000, abs=101) == coverage.sampled / 3
    assert np.bincount(ids)[1:] / len(ids) == pytest.approx([0.25] * 4, abs=0.08)
    assert len(documents) > 100  # Passages that were not neighbours are not joined.


def test_an_endless_stream_is_cut_short(read, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_TOKENS", 20_000)
    _, coverage = read({"input_ids": [1, 2] * 500} for _ in itertools.count())
    assert (coverage.is_read_to_end, coverage.read // 10_000) == (False, 8)


def test_a_loader_of_a_stream_is_a_stream():
    stream = datasets.Dataset(TABLE).to_iterable_dataset()
    assert corpus.Corpus(torch.utils.data.DataLoader(stream), WantedColumns(["text"]), None).is_stream


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\n1,a secret,too"),
        ("a.csv", "1,it is a secret\n2,too"),
        ("a.json", '{"text": {"0": "a secret"}}'),
        ("a.parquet", pa.table({"text": [["a secret"]]})),
        ("a.parquet", pa.table({"input_ids": ["a secret"]})),
    ],
    ids=range(5),
)
def test_a_refusal_quotes_no_cell(name, content, read, tmp_path):
    with pytest.raises(ValueError, match=r"cannot be read|has no column") as refusal:
        read(written(tmp_path / name, content))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", "w1", "cannot be told from its name: give --format"),
        ("a.txt.xz", "w1", "cannot be told from its name"),
        ("a.txt", "café".encode("cp1252"), "another encoding: .* --encoding"),
        ("a.csv", "text\nw1".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        ("a.csv", "text\n" + "w1," * 2000, "line 2 is past the limit"),
        ("a.csv", "text\n" + '"w1\n",' * 2000, "line 2 is past the limit"),
        ("a.csv", "Title\n\nid,text\n1,w1\n2,w1,w2", "line 5 has 3 cells"),
        ("a.csv", "id,type,body\n1,text,w1\n2,image,w2", r"no column 'text': choose from \['type', 'body'\]"),
        ("a.csv", "topic,body\nMail,w1\nCall,w2\nText,w3\nCall,w4", r"choose from \['topic', 'body'\]"),
        ("a.csv", "sep=;\nid;review\n1;w1", "pass --column review"),
        ("a.csv", "By,Ann\nOn,Monday\nid,review,2024\n1,w1,5\n2,w2,5\n3,w3,5", "pass --column review"),
        ("a.csv", "id,What did you think of it?\n1,w1", "pass --column 'What did you think of it"),
        ("a.csv", "messages\n\"[{'role': 'user'} {'role': 'user'}]\"", "save the chats as JSON Lines"),
        ("a.csv", "type,body\ntext,w1\ntext,w2", "no column 'text'"),
        ("a.txt", "text".encode("utf-16-le"), "UTF-16"),
        ("a.txt.gz", gzip.compress(LINES.encode())[:-12], "a.txt.gz cannot be read"),
        ("a.txt.zst", "w1 w2 w3", "a.txt.zst cannot be read"),
        ("a.txt", gzip.compress(b"w1"), "If it is compressed"),
        ("a.csv", "text\nw1\n" + "w1 " * 1000, "line 3 has a cell that is past the limit"),
        ("a.csv", "id,text\n1,w1,w2", "line 2 has 3 cells, and the header 2"),
        ("a.csv", 'text\n"[1, 2]"', "holds numbers"),
        ("a.jsonl", '{"id": 1, "data": {"text": "w1"}}', r"none of \['id', 'data'\] holds text"),
        ("a.csv", "1,w1 w2 w3 w4 w5\n2,w1", "Add a header, or give --format text"),
        ("a.jsonl", '{"text": "w1"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '["w1", "w2"]\n["w3"]', "must hold integers"),
        ("a.csv", 'text\n"w1 \\"w2\\""', "double each quote"),
        ("a.json", '[\n{"text": "w1"},\n{"text": }\n]', "line 3 is not valid JSON"),
        ("a.json", json.dumps(["w1"] * 300), "past the limit"),
        ("a.jsonl", '{"text": "w1"}\n{"text": [1]}', "column of text"),
        ("a.jsonl", '{"input_ids": ["w1"]}', "must hold integers"),
        ("a.parquet", pa.table({"body": ["w1"]}), "no column 'text'"),
        ("a.parquet", "not Parquet", "cannot be read"),
        ("a.arrow", "not Arrow", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_refusals(name, content, message, read, tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_MAX_JSON_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "_MAX_CELL_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "_MAX_ROW_CHARACTERS", 4000)
    with pytest.raises(ValueError, match=message):
        read(written(tmp_path / name, content))


def test_what_is_no_corpus(backend, tmp_path):
    mixed = [written(tmp_path / "a/a.txt", "w1"), written(tmp_path / "a/a.jsonl", '{"input_ids": [1]}')]
    (tmp_path / "empty").mkdir()
    for data, message in [
        (tmp_path / "none.txt", "does not exist"),
        (["Some text, and no file's name. " * 200], "does not exist"),
        (tmp_path / "empty", "no data files"),
        (mixed, "mixes text and token ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            sz.fit(data, backend)
    chat = written(tmp_path / "chat.jsonl", '{"messages": [{"content": "w1"}]}')
    for data, message in [(mixed[0], "Plain text has no column"), (chat, "must hold one text")]:
        with pytest.raises(ValueError, match=message):
            sz.fit(data, backend, column="messages")
    with pytest.raises(ValueError, match="nested too deeply"):
        sz.fit(written(tmp_path / "deep.json", "[" * 10**6), backend)
    with pytest.raises(ValueError, match=r"tokenizer fails.*UNK"):
        sz.fit(mixed[0], tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1})))
