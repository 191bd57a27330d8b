"""`watch` on a hand-written loop."""

import contextlib
import copy
import itertools

import loops
import pytest
import tiny
import torch
import torch.nn.functional as F
import torchrun_watch
from loops import FULL, PADDED
from tiny import codes
from torch.overrides import TorchFunctionMode
from torchrun_launch import torchrun

from synthetic_zipf.checking.probes import FAULTS
from synthetic_zipf.training import TorchDataset, check, compare, watch

ALL_CODES = {fault.code for fault in FAULTS} - {"weights-untied"}
"""But for the one that needs a transformers config."""
FULL_ROWS_SKIP = tiny.codes_without_occasion(FULL)


def test_every_code_is_planted():
    planted = {code for expected, _ in (loops.FAULTS | loops.NOTES).values() for code in expected.split()}
    assert planted.union(*torchrun_watch.CASES.values()) == ALL_CODES - tiny.ONLY_IN_CHAT


@pytest.mark.parametrize("name", loops.FAULTS)
def test_each_planted_fault_is_named(name):
    expected, options = loops.FAULTS[name]
    assert codes(loops.report(**options)) == expected.split()


@pytest.mark.parametrize("name", loops.NOTES)
def test_what_somebody_might_mean_is_a_note(name):
    expected, options = loops.NOTES[name]
    report = loops.report(**options)
    assert (codes(report), tiny.noted(report)) == ([], [expected])
    assert sorted([expected, *report.passed, *report.skipped]) == sorted(fault.code for fault in FAULTS)


@pytest.mark.parametrize("name", loops.HONEST)
def test_an_honest_loop_passes_every_probe_that_can_decide(name):
    options = loops.HONEST[name]
    skipped = tiny.codes_without_occasion(options.get("source", FULL), options.get("batches", 1))
    skipped = (skipped - loops.OCCASIONS.get(name, set())) | loops.UNDECIDABLE.get(name, set())
    report = loops.report(**options)
    assert (report.findings, report.notes, set(report.passed)) == ([], [], ALL_CODES - skipped)


@pytest.mark.parametrize("switch", ["quirk", "habit"])
def test_a_misspelt_case_fails(switch):
    with pytest.raises(AssertionError, match="Nothing is planted under the name 'no atention'"):
        loops.report(**{switch: "no atention"})


@pytest.mark.parametrize(("labels", "expected"), [("labels", []), ("input_ids", ["padding-scored"])])
def test_a_loop_that_applies_the_output_layer_and_the_update_itself(labels, expected):
    model = tiny.model(vocab_size=32)
    with watch(model, PADDED) as run:
        for start in range(0, 48, 16):
            batch = TorchDataset(PADDED)[start : start + 16]
            logits = model.model(batch["input_ids"], batch["attention_mask"])[0] @ model.lm_head.weight.T
            F.cross_entropy(logits[:, :-1].transpose(1, 2), batch[labels][:, 1:]).backward()
            for tensor in model.parameters():
                tensor.data, tensor.grad = tensor.data - 0.1 * tensor.grad, None
    report = run.report()
    assert codes(report) == expected
    assert {"labels-not-shifted", "gradient-not-cleared", "weights-not-trained"} <= set(report.passed)


def stepped(model, gradients_of, steps=4):
    optimizer = torch.optim.AdamW(model.parameters())
    with watch(model, FULL) as run:
        for step in range(steps):
            gradients_of(TorchDataset(FULL)[32 * step : 32 * step + 32]["input_ids"])
            optimizer.step()
    return run.report()


def test_gradients_that_are_assigned_need_no_clearing():
    def assign(ids):
        gradients = torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters()))
        for tensor, gradient in zip(model.parameters(), gradients, strict=True):
            tensor.grad = gradient

    model = tiny.model()
    report = stepped(model, assign)
    assert (report.findings, "gradient-not-cleared" in report.passed) == ([], True)


def test_batches_of_unequal_rows_that_weigh_alike():
    def accumulate(ids):
        model.zero_grad()
        for part in (ids[:4], ids[4:]):
            (model(part, labels=part).loss / 2).backward()

    model = tiny.model()
    assert codes(stepped(model, accumulate)) == ["accumulation-biased"]


@pytest.mark.parametrize("convention", loops.CONVENTIONS)
def test_other_calling_conventions(convention):
    torch.manual_seed(0)
    model = loops.Conventions(convention)

    def learn(ids):
        model.zero_grad()
        output = model(ids)
        (output[0] if isinstance(output, tuple) else output).backward()

    report = stepped(model, learn)
    plain = loops.Decoder()
    plain.load_state_dict(model.state_dict(), strict=False)
    assert (report.findings, report.loss_nats) == ([], pytest.approx(check(plain, FULL).loss_nats))
    assert {"labels-not-shifted", "loss-misreported"} <= set(report.passed)


def test_the_optimizer_of_another_model_ends_no_step():
    model, other = tiny.model(), torch.optim.SGD(tiny.model().parameters())

    def accumulate(ids):
        model.zero_grad()
        for part in ids.chunk(4):
            (model(part, labels=part).loss / 4).backward()
            other.step()

    assert "loss-misreported" in stepped(model, accumulate).passed


def test_weights_that_change_in_the_forward_pass_end_no_step():
    model = loops.Decoder()
    model.places = torch.nn.Embedding(128, 32, max_norm=1.0)
    assert set(loops.report(model=lambda: model, batches=4).passed) == ALL_CODES - FULL_ROWS_SKIP


def test_steps_without_a_backward_pass():
    model = loops.Decoder()
    assert codes(stepped(model, model)) == ["weights-not-trained"]


def test_a_loop_that_never_steps():
    with watch(model := tiny.model(), FULL) as run:
        for row in range(20):
            model(**TorchDataset(FULL)[row : row + 1]).loss.backward()
    assert codes(run.report()) == ["weights-not-trained"]


@pytest.mark.parametrize("use_cache", [False, True])
def test_packing_needs_the_cache_off(use_cache):
    model = tiny.model()
    with watch(model, loops.PACKED) as run:
        model(**TorchDataset(loops.PACKED)[:8], use_cache=use_cache).loss.backward()
    assert ["no use_cache=False" in finding.evidence for finding in run.report().findings] == [True] * use_cache


def test_nothing_asks_a_device_for_float64():
    class WithoutFloat64(TorchFunctionMode):
        """Stands in for a Mac."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            assert getattr(result, "dtype", None) is not torch.float64
            return result

    with WithoutFloat64():
        report = loops.report(PADDED, "returns only the loss", batches=2)
    assert set(report.passed) == ALL_CODES - tiny.codes_without_occasion(PADDED, 2)


def test_replays_use_the_batch_size_of_the_run():
    model, sizes = loops.Decoder(), set()
    model.register_forward_pre_hook(
        lambda _, args, kwargs: sizes.add(len([*args, *kwargs.values()][0])), with_kwargs=True
    )
    with watch(model, FULL) as run:
        loops.train(model, FULL, rows=3)
    run.report()
    assert sizes == {3}


@pytest.mark.slow
def test_only_a_run_that_is_on_its_way_is_told_to_train_for_longer():
    def advice(rate, steps, quirk=None):
        torch.manual_seed(0)
        model = loops.Decoder(quirk)
        optimizer = torch.optim.AdamW(model.parameters(), rate)
        with watch(model, FULL) as run:
            for number in range(steps):
                model(*loops.batch_of(None, FULL, number, 32, "cpu")[:2])[1].backward()
                optimizer.step(), optimizer.zero_grad()
        report = run.report()
        assert report.verdict == "undertrained"
        return report.advice

    assert "Train for longer" in advice(0.01, 20)
    assert "uniform" in advice(1e-9, 20)
    assert "stalled" in advice(0.01, 200, "short window")


@pytest.mark.slow
def test_every_process_gets_the_same_report_and_the_figures_of_one_process(tmp_path):
    first, second = torchrun("torchrun_watch.py", tmp_path)
    is_apart = {name: "ranks-diverge (" in text for name, (*_, text) in first.items()}  # Then their scores differ.
    assert all(
        first[name][: 2 if apart else 3] == second[name][: 2 if apart else 3] for name, apart in is_apart.items()
    )
    for name, (found, passed, _) in first.items():
        assert found == torchrun_watch.CASES[name.partition(": ")[2]], name
        assert found or "alone" in name or {"gradient-misscaled", "loss-misreported"} <= set(passed), name
    assert "ranks-diverge" in first["DDP: honest"][1]
    assert "differed from the start" in " ".join(first["unwrapped: other seeds"][2].split())

    alone = torchrun_watch.on_one_process()
    figures = {"honest": None, "wrapped inside the block": None, "the same rows": "rows_digest"}
    for kind, (case, figure) in itertools.product(("DDP", "FSDP2"), figures.items()):
        comparison = compare(alone, tmp_path / f"{kind} {case}.json")
        assert (comparison.figure, comparison.steps_judged) == (figure, 1 if figure else 4), (kind, case)
    assert compare(alone, tmp_path / "unwrapped never averaged.json").figure == "gradient_norm"


def test_updates_by_hand_are_seen_at_a_large_vocabulary():
    """Only a few rows of the embedding ever change."""
    model = loops.Recurrent()
    model.tokens = torch.nn.Embedding(151_936, 32)
    with watch(model, FULL) as run:
        for number in range(3):
            ids, targets, _ = loops.batch_of(None, FULL, number, 8, "cpu")
            F.cross_entropy(model(ids)[0].transpose(1, 2), targets).backward()
            for tensor in model.parameters():
                tensor.data -= 0.1 * tensor.grad
    assert codes(run.report()) == ["gradient-not-cleared"]


def resumed(kind, rows_go_back_to, saved_at, is_new_optimizer=False, vocab_size=32, loads_weights=True):
    """Trains for 6 steps, loads the checkpoint of one of them, and trains for 3 more."""
    torch.manual_seed(0)
    model = loops.Recurrent()
    model.tokens = torch.nn.Embedding(vocab_size, 32)
    optimizer, checkpoints = kind(model.parameters()), {}

    def train(numbers):
        for number in numbers:
            ids, targets, _ = loops.batch_of(None, FULL, number, 16, "cpu")
            F.cross_entropy(model(ids)[0].transpose(1, 2), targets).backward()
            optimizer.step(), optimizer.zero_grad()
            if number + 1 == saved_at:
                checkpoints.setdefault(saved_at, copy.deepcopy((model.state_dict(), optimizer.state_dict())))

    with watch(model, FULL) as run:
        train(range(6))
        optimizer = kind(model.parameters()) if is_new_optimizer else optimizer
        if loads_weights:
            model.load_state_dict(checkpoints[saved_at][0])
        optimizer.load_state_dict(checkpoints[saved_at][1])
        train(range(rows_go_back_to, rows_go_back_to + 3))
    return run.report()


@pytest.mark.parametrize(("kind", "is_new_optimizer"), [(torch.optim.AdamW, False), (torch.optim.SGD, True)])
@pytest.mark.parametrize(("saved_at", "rows_go_back_to"), [(6, 6), (1, 1), (3, 3), (3, 4), (3, 1), (6, 3), (6, 0)])
def test_after_a_resume_only_the_rows_of_undone_steps_may_come_again(saved_at, rows_go_back_to, kind, is_new_optimizer):
    report = resumed(kind, rows_go_back_to, saved_at, is_new_optimizer)
    if rows_go_back_to >= saved_at:
        assert "data-repeated" in report.passed
    else:
        (finding,) = report.findings
        assert (finding.is_proof, finding.evidence.endswith("where training resumed.")) == (True, True)


@pytest.mark.slow
def test_a_replay_after_a_resume_is_named_at_a_large_vocabulary():
    assert codes(resumed(torch.optim.Adam, 0, 6, vocab_size=151_936)) == ["data-repeated"]


def test_rows_that_come_again_with_the_optimizer_but_without_the_weights_are_named():
    assert codes(resumed(torch.optim.Adam, 3, 3, loads_weights=False)) == ["data-repeated"]


@pytest.mark.parametrize(("micro_batches", "set_to_none"), [(1, True), (1, False), (2, True)])
def test_two_passes_of_one_batch_for_one_loss_repeat_no_data(micro_batches, set_to_none):
    def r_drop(ids):
        model.zero_grad(set_to_none)
        for part in ids.chunk(micro_batches):
            (sum(model(part, labels=part).loss for _ in range(2)) / 2 / micro_batches).backward()

    model = tiny.model()
    assert "data-repeated" in stepped(model, r_drop).passed


def test_one_micro_batch_that_is_accumulated_twice_repeats_data():
    def accumulate(ids):
        model.zero_grad()
        for _ in range(2):
            (model(ids, labels=ids).loss / 2).backward()

    model = tiny.model()
    assert codes(stepped(model, accumulate)) == ["data-repeated"]


def test_a_few_targets_are_not_enough_to_pass():
    model = loops.Decoder()
    report = stepped(model, lambda ids: model(ids[:1, :6], ids[:1, :6])[1].backward(), steps=1)
    assert "too few" in report.skipped["labels-not-shifted"]


@pytest.mark.parametrize("failing_step", [0, 2])
def test_steps_are_still_counted_after_a_backward_pass_that_raised(failing_step):
    def run_out_of_memory(gradient):
        if next(steps) == failing_step:
            raise torch.OutOfMemoryError

    def learn_and_stop_clearing(ids):
        with contextlib.suppress(torch.OutOfMemoryError):
            if next(calls) <= 3:
                model.zero_grad()
            model(ids, labels=ids).loss.backward()

    model, steps, calls = tiny.model(), itertools.count(), itertools.count()
    model.lm_head.weight.register_hook(run_out_of_memory)
    assert codes(stepped(model, learn_and_stop_clearing, steps=8)) == ["gradient-not-cleared"]
