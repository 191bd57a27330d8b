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
