import numpy as np
import pytest
from scipy import stats
from support import P_FLOOR, fits, independence

import synthetic_zipf as sz

COUNT = 30_000


def drawn(**params):
    source = sz.Classification(num_samples=COUNT, **params)
    rows = source.rows("train", range(COUNT))
    is_marker = np.isin(rows["input_ids"], source.marker_ids)
    assert (is_marker.sum(axis=1) == 1).all()
    return source, rows, is_marker, np.searchsorted(source.marker_ids, rows["input_ids"][is_marker])


@pytest.mark.parametrize("seq_len", [3, 32, 512])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_marker_rule_scores_best_accuracy(seq_len, noise):
    source, rows, is_marker, marked = drawn(seq_len=seq_len, label_noise=noise, num_classes=3)
    assert not is_marker[:, [0, -1]].any()
    assert (marked == rows["labels"]).mean() == pytest.approx(source.metrics()["best_accuracy"], abs=noise / 20)


def test_markers_are_usable_ids_by_rank():
    assert sz.Classification().marker_ids.tolist() == [10, 15]
    assert sz.Classification(min_token_id=3, excluded_token_ids=[12]).marker_ids.tolist() == [13, 18]


def test_background_and_positions_say_nothing_of_any_label():
    _, rows, is_marker, marked = drawn(seq_len=8, num_classes=3, label_noise=0.3)
    places, background = is_marker.argmax(axis=1), np.minimum(rows["input_ids"][~is_marker].reshape(COUNT, 7), 6)
    assert fits(np.bincount(places), [0] + [COUNT / 6] * 6) > P_FLOOR
    for labels in (rows["labels"], np.roll(rows["labels"], 1), np.roll(rows["labels"], -1), rows["labels"] == marked):
        for trait in (places, *background.T):
            assert independence(labels, trait) > P_FLOOR


def test_every_prefix_is_balanced_and_a_stride_sees_no_pattern():
    labels = drawn(num_classes=4)[1]["labels"]
    seen = np.eye(4)[labels].cumsum(axis=0)
    assert (seen.max(axis=1) - seen.min(axis=1)).max() == 1
    assert fits(np.bincount(labels[::4]), [COUNT / 16] * 4) > P_FLOOR


def test_metrics_agree_with_counts():
    source, rows, _, marked = drawn(vocab_size=30, seq_len=5, num_classes=4, label_noise=0.3)
    wrong_by = np.bincount((rows["labels"] - marked) % 4)
    assert fits(wrong_by, COUNT * np.array([0.7, 0.1, 0.1, 0.1])) > P_FLOOR
    assert source.metrics()["label_entropy_bits"] == pytest.approx(stats.entropy([0.7, 0.1, 0.1, 0.1], base=2))
    assert source.metrics()["unigram_entropy_bits"] == pytest.approx(
        sz.measure(rows)["unigram_entropy_bits"], abs=0.015
    )


@pytest.mark.parametrize(("classes", "decoys"), [(2, 1), (2, 3), (4, 2), (4, 3), (3, 5)])
def test_the_last_marker_decides_and_the_others_are_of_other_classes(classes, decoys):
    source = sz.Classification(num_classes=classes, decoys=decoys, seq_len=12, min_seq_len=decoys + 3)
    rows = source.rows("train", range(6000))
    is_marker, lengths = np.isin(rows["input_ids"], source.marker_ids), rows["attention_mask"].sum(axis=1)
    marked = np.searchsorted(source.marker_ids, rows["input_ids"][is_marker]).reshape(6000, decoys + 1)
    assert np.array_equal(marked[:, -1], rows["labels"])
    assert np.array_equal(source.classify(rows), rows["labels"])
    assert np.array_equal(source.classify({"input_ids": rows["input_ids"]}), rows["labels"])
    assert not (is_marker & ((np.arange(12) == 0) | (np.arange(12) >= lengths[:, None] - 1))).any()
    assert fits(np.bincount(lengths)[decoys + 3 :], [6000 / (10 - decoys)] * (10 - decoys)) > P_FLOOR
    for decoy in marked[:, :-1].T:
        offsets = np.bincount((decoy - rows["labels"]) % classes) / 6000
        assert offsets == pytest.approx([0] + [1 / (classes - 1)] * (classes - 1), abs=0.035)
    assert {len(set(row)) for row in marked} == {min(decoys + 1, classes)}


def test_with_one_marker_of_each_class_only_their_order_tells():
    source = sz.Classification(num_classes=3, decoys=2, seq_len=7, num_samples=COUNT)
    rows = source.rows("train", range(COUNT))
    places = np.stack([(rows["input_ids"] == marker).argmax(axis=1) for marker in source.marker_ids], axis=1)
    _, counts = np.unique(places, axis=0, return_counts=True)
    assert fits(counts, [COUNT / 60] * 60) > P_FLOOR


def test_metrics_count_decoys_and_leave_out_padding():
    source = sz.Classification(vocab_size=30, seq_len=12, min_seq_len=5, decoys=2, num_classes=4, num_samples=COUNT)
    rows = source.rows("train", range(COUNT))
    counts = np.bincount(rows["input_ids"][rows["attention_mask"] == 1])
    assert source.metrics()["unigram_entropy_bits"] == pytest.approx(stats.entropy(counts, base=2), abs=0.01)


def test_markers_need_room():
    with pytest.raises(ValueError, match=r"min_seq_len=4 leaves no room .* use 5 or more"):
        sz.Classification(decoys=2, min_seq_len=4)
