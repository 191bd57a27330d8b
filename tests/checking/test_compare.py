"""The figures of each step, and the comparison of two runs."""

import json
import math

import loops
import numpy as np
import pairs
import pytest
import tiny
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import FULL, PADDED
from torch.nn.utils import parameters_to_vector

from synthetic_zipf.checking.figures.comparison import compare_tables
from synthetic_zipf.checking.figures.table import Columns, StepTable
from synthetic_zipf.checking.recording import figure_log, norms
from synthetic_zipf.checking.rows.ledger import BatchRows, Ledger
from synthetic_zipf.training import TorchDataset, compare, watch

NORMS = ["weight_norm", "gradient_norm", "update_norm"]


def logged_by_hand(kind, *, scales=False, smoothing=0.0, vocab_size=32, steps=3):
    """A run, and its figures as the loop itself computes them."""
    model, expected = tiny.model(vocab_size=vocab_size), []
    weights = list(model.parameters())
    optimizers = kind(weights)
    scaler = torch.GradScaler("cpu", enabled=scales)
    with watch(model, PADDED) as run:
        for step in range(steps):
            before = parameters_to_vector(weights).double()
            batch, total = TorchDataset(PADDED)[8 * step : 8 * step + 8], 0
            labels = tiny.shifted(batch.pop("labels"))
            for rows in (slice(3), slice(3, 8)):
                logits = model(**{name: values[rows] for name, values in batch.items()}).logits
                loss = F.cross_entropy(logits.mT, labels[rows], reduction="sum", label_smoothing=smoothing)
                scaler.scale(loss / (labels >= 0).sum()).backward()
                total += loss.item() / (labels >= 0).sum().item()
            gradient = parameters_to_vector(tensor.grad for tensor in weights).double() / scaler.get_scale()
            for optimizer in optimizers:
                scaler.step(optimizer)
            for tensor in () if optimizers else weights:
                tensor.data -= 0.1 * tensor.grad
            scaler.update(), model.zero_grad()
            update = parameters_to_vector(weights) - before
            expected.append([total, *(vector.norm().item() for vector in (before, gradient, update))])
    return run, dict(zip(["loss_nats", *NORMS], np.transpose(expected), strict=True))


def adam(weights, **options):
    return [torch.optim.AdamW(weights, 0.01, **options)]


@pytest.mark.parametrize(
    ("kind", "scales"),
    [
        (adam, False),
        (adam, True),
        (lambda weights: adam(weights, fused=True), True),
        (lambda weights: [torch.optim.SGD(weights[:3], 0.001), *adam(weights[3:])], True),
    ],
    ids=["plain", "a scaler", "a scaler and a fused optimizer", "a scaler and two optimizers"],
)
def test_the_figures_are_those_that_the_loop_would_log(kind, scales):
    run, expected = logged_by_hand(kind, scales=scales)
    assert list(run.steps) == [
        "rows",
        "rows_digest",
        "weight_norm",
        "learning_rate",
        *expected.keys() - {*NORMS},
        *NORMS[1:],
    ]
    assert run.steps[["rows", "learning_rate"]].to_numpy().tolist() == [[8, 0.01]] * 3
    for name, values in expected.items():
        assert run.steps[name].to_numpy() == pytest.approx(values, rel=1e-5), name


def test_updates_by_hand_have_no_rate_and_no_gradient():
    run, expected = logged_by_hand(lambda weights: [])
    assert run.steps["update_norm"].to_numpy() == pytest.approx(expected["update_norm"], rel=1e-5)
    assert run.steps[["learning_rate", "gradient_norm"]].isna().all(axis=None)


def test_an_optimizer_that_steps_inside_the_backward_pass():
    def step_one(tensor):
        optimizers[tensor].step(), optimizers[tensor].zero_grad()

    model = tiny.model()
    optimizers = {tensor: torch.optim.SGD([tensor], 0.1) for tensor in model.parameters()}
    for tensor in optimizers:
        tensor.register_post_accumulate_grad_hook(step_one)
    with watch(model, FULL) as run:
        for first in range(0, 48, 8):
            model(**TorchDataset(FULL)[first : first + 8]).loss.backward()
    assert run.steps[["rows", "learning_rate"]].to_numpy().tolist() == [[8, 0.1]] * 6
    assert run.report().findings == []


def test_of_a_large_model_only_the_update_is_estimated(monkeypatch):
    monkeypatch.setattr(norms, "MAX_COPIED_WEIGHTS", 10_000)
    run, expected = logged_by_hand(adam, vocab_size=2000, steps=11)
    for name, tolerance in zip(NORMS, (1e-5, 1e-5, 0.15), strict=True):
        assert run.steps[name].to_numpy() == pytest.approx(expected[name], rel=tolerance), name
    read = run.steps["loss_nats"].dropna()
    assert (list(read.index), list(read)) == ([*range(9)], pytest.approx(expected["loss_nats"][:9]))


def test_a_loss_that_cannot_be_read_is_not_guessed():
    assert logged_by_hand(adam, smoothing=0.99)[0].steps["loss_nats"][1:].isna().all()


def test_only_the_first_steps_are_kept(monkeypatch):
    monkeypatch.setattr(figure_log, "TABULATED_STEPS", 2)
    run, _ = logged_by_hand(adam)
    assert len(run.steps) == 2
    with pytest.raises(ValueError, match="no step in common: the first keeps only its first 2 steps"):
        compare(run, run, start=2)


def digest_of(ids, mask):
    ledger = Ledger(PADDED)
    for rows in torch.arange(len(ids)).chunk(2):
        ledger.add(BatchRows(ids[rows], mask[rows]), step=0)
    return int(ledger.seen_rows().digests[0])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.permutations(range(6)), st.integers(0, 9), st.integers(0, 900))
def test_the_digest_is_blind_to_order_and_padding_and_to_nothing_else(order, padding, first):
    ids, mask, _ = TorchDataset(PADDED)[first : first + 6].values()
    digest = digest_of(ids, mask)
    assert digest_of(*(F.pad(values[order], (padding, 9 - padding)) for values in (ids, mask))) == digest
    assert digest_of(ids[:, :-1], mask[:, :-1]) == digest
    swapped = ids.clone()
    swapped[:, padding] = ids[:, padding].roll(1)
    assert digest_of(swapped, mask) != digest


@pytest.mark.parametrize("precision", [None, "bf16 autocast"])
@pytest.mark.parametrize("name", pairs.HONEST)
def test_an_honest_pair_agrees(name, precision):
    comparison = pairs.comparison(name, precision=precision)
    assert (comparison.agree, comparison.step, comparison.assert_agree()) == (True, None, None)
    assert comparison.steps_judged >= 4


def test_autocast_agrees_with_float32_also_where_the_model_turns_it_on():
    plain = pairs.Training(steps=4).run(range(4))
    training = pairs.Training(steps=4)
    training.model.forward = torch.autocast("cpu", torch.bfloat16)(training.model.forward)
    run = training.run(range(4))
    assert not run.steps.equals(plain.steps)
    compare(plain, run).assert_agree()


@pytest.mark.slow
def test_honest_runs_of_a_deep_model_drift_apart_and_still_agree():
    comparison = pairs.comparison("accumulated", steps=60, layers=4, precision="bf16 weights")
    assert (comparison.agree, 0 < comparison.steps_judged < 60) == (True, True)
    assert "too far apart" in str(comparison)


@pytest.mark.parametrize("name", pairs.FAULTS)
def test_a_fault_is_named_at_its_step_by_its_figure(name):
    comparison = pairs.comparison(name)
    step = 4 if name.startswith("resume") else 0
    assert (comparison.figure, comparison.step) == (pairs.FAULTS[name], step)
    with pytest.raises(AssertionError, match=f"They part at step {step}: {comparison.figure}"):
        comparison.assert_agree()


@pytest.mark.parametrize("name", ["a wrong backward", "redraws dropout", "a mean of means"])
def test_clipping_to_one_norm_hides_no_fault(name):
    comparison = pairs.comparison(name, steps=2, max_norm=0.01)
    assert (comparison.figure, comparison.step) == ("gradient_norm", 0)
    assert "gradient_norm agrees, but" in str(comparison)


def test_weight_decay_is_not_taken_for_drift():
    comparison = pairs.comparison("no weight decay", rate=0.002)
    assert (comparison.figure, comparison.step) == ("weight_norm", 1)


def test_a_step_that_a_scaler_skips_has_its_own_row():
    def run(fused):
        model, scaler = tiny.model(), torch.GradScaler("cpu", init_scale=2.0**21)
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        with watch(model, FULL) as run:
            for first in range(0, 96, 8):
                with torch.autocast("cpu", torch.float16):
                    scaler.scale(model(**TorchDataset(FULL)[first : first + 8]).loss).backward()
                scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        assert run.steps["rows"].tolist() == [8] * 12
        assert (run.steps["update_norm"] == 0).sum() == 21 - math.log2(scaler.get_scale()) > 0
        return run

    compare(run(fused=False), run(fused=True)).assert_agree()


def table(count=5, **columns):
    same = {name: [1.0] * count for name in Columns.model_fields} | {"rows": [8] * count, "rows_digest": ["a"] * count}
    return StepTable(
        floor_nats=1,
        step_count=count,
        rounding=1e-7,
        loss_from="logits",
        gradient_sums=[1] * count,
        steps=Columns(**same | columns),
    )


@pytest.mark.parametrize(
    ("columns", "figure", "step"),
    [
        ({"rows": [8, 8, 4, 8, 8], "rows_digest": list("aabaa")}, "rows", 2),
        ({"rows": [1] * 5}, None, None),  # The same documents, packed.
        ({"gradient_norm": [1, 1 + 1e-6, 1.0001, 1.005, 1.5]}, None, None),
        ({"gradient_norm": [1, 1 + 1e-6, 1.05, 1, 1]}, "gradient_norm", 2),
        ({"gradient_norm": [1, 1, math.inf, 1, 1]}, "gradient_norm", 2),
        ({"gradient_norm": [1 + 2e-5, 1.005, 2, 2, 2], "learning_rate": [1, 1, 1, 1, 1.001]}, "learning_rate", 4),
        ({"gradient_norm": [1 + 2e-5, 1.005, 2, math.inf, 2]}, "gradient_norm", 3),
        ({"loss_nats": [None] * 5, "update_norm": [1, 1, 1, 0, 1]}, "update_norm", 3),
    ],
)
def test_drift_is_allowed_and_a_jump_is_not(columns, figure, step):
    for one, other in ((table(), table(**columns)), (table(**columns), table())):
        comparison = compare_tables(one, other, 0)
        assert (comparison.figure, comparison.step) == (figure, step)


def test_a_saved_run_reads_back_exactly(tmp_path):
    with watch(model := loops.Decoder(), FULL) as run:
        loops.train(model, FULL, "diverges")
    run.save(path := tmp_path / "new folder" / "run.json")
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["format_version"] == 1
    assert StepTable.read(path).frame().equals(run.steps)
    assert run.steps["gradient_norm"][0] == math.inf
    assert compare(str(path), run).agree


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"[]", "damaged"),
        (b'{"format_version": 1}', "damaged"),
        (b'{"format_version": 2}', "upgrade"),
    ],
)
def test_a_file_that_is_no_saved_run_is_refused(content, message, tmp_path):
    (path := tmp_path / "run.json").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        compare(path, path)


def test_what_cannot_be_compared_is_refused():
    run, _ = logged_by_hand(adam)
    with watch(tiny.model(), FULL) as empty:
        pass
    for arguments, start, message in [
        ((run, empty), 0, "second run has no steps"),
        ((run, run), 3, "no step in common"),
        ((run, run), -1, "start=-1"),
        ((run, run.steps), 0, "A DataFrame cannot be compared"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(*arguments, start=start)


@pytest.mark.slow
def test_the_plot_shows_the_loss_beside_the_floor(tmp_path):
    run, expected = logged_by_hand(adam)
    loss, floor = run.plot(tmp_path / "run.png").axes[0].lines
    assert list(loss.get_ydata()) == pytest.approx(expected["loss_nats"])
    assert floor.get_ydata()[0] == PADDED.metrics()["loss_floor_nats"]
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
