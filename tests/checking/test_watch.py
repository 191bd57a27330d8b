"""`watch` on a hand-written loop."""

import copy
import gc
import pickle
import random

import loops
import pytest
import tiny
import torch
import torch.nn.functional as F
import torchrun_watch
from loops import FULL, PADDED
from tiny import codes
from torch.optim import optimizer as optimizers
from torch.overrides import TorchFunctionMode
from torchrun_launch import torchrun

from synthetic_zipf.checking import ledger
from synthetic_zipf.checking.probes import PROBES
from synthetic_zipf.training import TorchDataset, check, watch


def test_every_code_is_planted():
    assert {code for expected, _ in loops.FAULTS.values() for code in expected.split()} == {p.code for p in PROBES}


@pytest.mark.parametrize("name", loops.FAULTS)
def test_each_planted_fault_is_named(name):
    expected, options = loops.FAULTS[name]
    assert codes(loops.report(**options)) == expected.split()


@pytest.mark.parametrize("name", loops.HONEST)
def test_no_honest_loop_is_broken(name):
    assert codes(loops.report(**loops.HONEST[name])) == []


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
    assert codes(stepped(model, assign)) == []


def test_batches_of_unequal_rows_that_weigh_alike():
    def accumulate(ids):
        model.zero_grad()
        for part in (ids[:4], ids[4:]):
            (model(part, labels=part).loss / 2).backward()

    model = tiny.model()
    assert codes(stepped(model, accumulate)) == ["accumulation-biased"]


@pytest.mark.parametrize(
    "convention", ["states first", "vocabulary first", "cuts", "only the loss", "cuts, and only the loss"]
)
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
    assert codes(loops.report(model=lambda: model, batches=4)) == []


def test_steps_without_a_backward_pass():
    model = loops.Decoder()
    assert codes(stepped(model, model)) == ["weights-not-trained"]


def test_training_that_the_hooks_cannot_see_gets_no_verdict():
    model = loops.Decoder()
    with pytest.raises(ValueError, match="no call of it on token ids was seen"):
        stepped(model, lambda ids: model.forward(ids[:, :-1], ids[:, 1:])[1].backward())


def test_an_error_of_the_recorder_spares_the_run(monkeypatch):
    monkeypatch.setattr(ledger.Ledger, "add", lambda *_: 1 / 0)
    with watch(model := loops.Decoder(), FULL) as run:
        loops.train(model, FULL)
    with pytest.raises(RuntimeError, match=r"(?s)no verdict.*ZeroDivisionError"):
        run.report()


def test_a_model_that_shifts_its_input_is_refused():
    model = loops.Decoder()
    model.tokens.register_forward_pre_hook(lambda _, args: F.pad(args[0], (1, -1)))
    with pytest.raises(ValueError, match="shifts its input itself"):
        stepped(model, lambda ids: model(ids, ids)[1].backward())


def test_a_loop_that_never_steps():
    with watch(model := tiny.model(), FULL) as run:
        for row in range(20):
            model(**TorchDataset(FULL)[row : row + 1]).loss.backward()
    assert codes(run.report()) == ["weights-not-trained"]


def test_ids_that_run_down_the_columns_are_refused():
    model = loops.Recurrent(batch_first=False)
    with pytest.raises(ValueError, match=r"takes ids as \(positions, rows\)"):
        stepped(model, lambda ids: F.cross_entropy(model(ids.T)[0][:-1].flatten(0, 1), ids.T[1:].flatten()).backward())


def test_a_hand_written_masked_model_is_refused():
    def fill_in(ids):
        is_masked = torch.rand(ids.shape) < 0.15
        model(ids.masked_fill(is_masked, 0), ids.masked_fill(~is_masked, -100))[1].backward()

    with pytest.raises(ValueError, match="masked or sequence-to-sequence"):
        stepped(model := loops.Decoder("causal in evaluation only"), fill_in)


@pytest.mark.parametrize("use_cache", [False, True])
def test_packing_needs_the_cache_off(use_cache):
    model = tiny.model()
    with watch(model, loops.PACKED) as run:
        model(**TorchDataset(loops.PACKED)[:8], use_cache=use_cache).loss.backward()
    assert ["no use_cache=False" in finding.evidence for finding in run.report().findings] == [True] * use_cache


def test_the_run_is_bit_identical_even_with_a_report_in_the_middle():
    def outcome(is_watched):
        torch.manual_seed(0), random.seed(0)
        model = loops.Decoder("batch norm")
        run = watch(model if is_watched else copy.deepcopy(model), PADDED)
        for first in (0, 5):
            with run:
                loops.train(model, PADDED, steps=5, batches=2, first=first)
                if is_watched:
                    run.report()
        return [tensor.tolist() for tensor in model.state_dict().values()], torch.rand(1).item(), random.random()

    assert outcome(True) == outcome(False)


def test_the_hooks_are_gone_after_an_exception():
    model = tiny.model()

    def hooks():
        on_modules = [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in model.modules()]
        return on_modules, len(optimizers._global_optimizer_pre_hooks), len(optimizers._global_optimizer_post_hooks)

    before = hooks()
    with pytest.raises(IndexError), watch(model, FULL) as run:
        model(torch.full((2, 4), 99))
    assert hooks() == before
    assert "No training step was seen" in run.report().advice


def test_a_watched_model_can_be_pickled():
    with watch(model := loops.Decoder(), FULL):
        assert torch.equal(pickle.loads(pickle.dumps(model)).head.weight, model.head.weight)


@pytest.mark.slow
def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_DOCUMENTS", 100)
    monkeypatch.setattr(ledger, "_WAITING_TOKENS", 100)
    model, sizes = loops.Decoder(), []
    with watch(model, FULL) as run:
        for steps in (64, 448):
            loops.train(model, FULL, steps=steps, rows=4)
            gc.collect()
            tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
            sizes.append((len(pickle.dumps(run._recorder.record())), tensors))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)


def test_nothing_asks_a_device_for_float64():
    class WithoutFloat64(TorchFunctionMode):
        """Stands in for a Mac."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            assert getattr(result, "dtype", None) is not torch.float64
            return result

    with WithoutFloat64():
        assert codes(loops.report(PADDED, "returns only the loss", batches=2)) == []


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
def test_every_process_gets_the_same_report(tmp_path):
    first, second = torchrun("torchrun_watch.py", tmp_path)
    assert first == second
    for name, (found, passed, _) in first.items():
        assert found == torchrun_watch.CASES[name.partition(": ")[2]], name
        assert found or "alone" in name or {"gradient-misscaled", "loss-misreported"} <= set(passed), name
