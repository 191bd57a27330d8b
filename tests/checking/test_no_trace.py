"""`watch` and its report change nothing in the run, and leave nothing behind."""

import copy
import gc
import io
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import loops
import pytest
import tiny
import torch
import transformers as tf
from loops import FULL, PADDED
from tiny import codes
from torch.optim import optimizer as optimizers

from synthetic_zipf.checking import progress
from synthetic_zipf.checking.recording import figure_log, optimizer_log
from synthetic_zipf.checking.rows import ledger
from synthetic_zipf.training import TorchDataset, check, watch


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


def test_an_error_of_the_recorder_spares_the_run(monkeypatch):
    monkeypatch.setattr(ledger.Ledger, "add", lambda *_, **__: 1 / 0)
    with watch(model := loops.Decoder(), FULL) as run:
        loops.train(model, FULL)
    with pytest.raises(RuntimeError, match=r"(?s)no verdict.*ZeroDivisionError"):
        run.report()


@pytest.mark.slow
def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_DOCUMENTS", 100)
    monkeypatch.setattr(ledger, "_WAITING_TOKENS", 100)
    monkeypatch.setattr(figure_log, "TABULATED_STEPS", 50)
    monkeypatch.setattr(optimizer_log, "MAX_LOGGED_STEPS", 50)
    model, sizes = loops.Decoder(), []
    with watch(model, FULL) as run:
        for steps in (64, 448):
            loops.train(model, FULL, steps=steps, rows=4)
            gc.collect()
            tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
            sizes.append((len(pickle.dumps(run._recorder.record())), tensors))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)


def users_hook(module, args, output):
    pass


def saved(thing):
    torch.save(thing, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("save", [saved, pickle.dumps, lambda model: saved(copy.deepcopy(model))])
def test_a_model_that_is_saved_whole_holds_its_own_hooks_and_none_of_ours(save):
    model = loops.Recurrent()
    handle = model.register_forward_hook(users_hook)
    with watch(model, FULL), watch(model, FULL):
        data = save(model)
        assert (b"users_hook" in data, b"synthetic_zipf" in data) == (True, False)
        handle.remove()
        assert b"users_hook" not in save(model)


def test_a_saved_model_has_the_same_bytes_as_without_watch():
    model = loops.Recurrent()
    before = saved(model)
    with watch(model, FULL):
        with watch(model, FULL):
            pass
        assert saved(model) == before
    assert saved(model) == before


@pytest.mark.filterwarnings("error")
def test_a_loss_can_be_saved_without_a_warning_about_hooks():
    with watch(model := tiny.model(), FULL):
        assert b"synthetic_zipf" not in saved(model(**TorchDataset(FULL)[:2]).loss)


def test_what_a_model_keeps_in_its_attributes_is_put_back():
    def keep(module, args, output):
        module.last = output
        module.history["losses"].append(output.logits.mean())

    model = tiny.model()
    model.last = output = tf.modeling_outputs.CausalLMOutputWithPast(logits=torch.zeros(1))
    model.history = history = {"losses": [output]}
    model.register_forward_hook(keep)
    assert "sees-future" in check(model, FULL).passed
    assert (model.last is output, model.history is history, len(history["losses"])) == (True, True, 1)


@pytest.mark.slow
def test_a_check_on_one_thread_takes_no_steps_from_a_watch_on_another():
    is_checking, is_trained = threading.Event(), threading.Event()

    def wait_for_the_training(*_):
        is_checking.set()
        assert is_trained.wait(60)

    checked, model = loops.Decoder(), loops.Decoder()
    checked.register_forward_hook(wait_for_the_training)
    with watch(model, FULL) as run, ThreadPoolExecutor(1) as pool:
        result = pool.submit(check, checked, FULL)
        assert is_checking.wait(60)
        try:
            loops.train(model, FULL, "never clears")
        finally:
            is_trained.set()
        assert "sees-future" in result.result().passed
    assert codes(run.report()) == ["gradient-not-cleared"]


def test_a_run_goes_on_when_torch_has_renamed_a_private_name(monkeypatch):
    with watch(model := loops.Decoder(), FULL) as run:
        monkeypatch.setattr(torch.Tensor, "_version", property(lambda _: torch.renamed), raising=False)
        loops.train(model, FULL)
    with pytest.raises(RuntimeError, match=r"(?s)no verdict.*in_place_edits"):
        run.report()


def test_an_eager_run_needs_nothing_of_the_compiler(monkeypatch):
    with watch(model := loops.Decoder(), FULL) as run, monkeypatch.context() as patch:
        patch.delattr(torch._dynamo.symbolic_convert, "tls")
        loops.train(model, FULL, "never clears")
    assert codes(run.report()) == ["gradient-not-cleared"]


@pytest.mark.parametrize(("delay", "is_shown"), [(3600, False), (1e-9, True)])
def test_only_a_slow_report_shows_a_progress_bar(delay, is_shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    threads = threading.active_count()
    check(loops.Decoder(), FULL)
    printed = capsys.readouterr()
    assert (printed.out, "Probing" in printed.err, threading.active_count()) == ("", is_shown, threads)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", ["trace", "export", "grad"])
def test_a_tracer_in_the_block_works_and_is_not_recorded(tool):
    model = torch.nn.Sequential(torch.nn.Embedding(32, 8), torch.nn.Linear(8, 32))
    ids = TorchDataset(FULL)[:4]["input_ids"]
    with watch(model, FULL) as run:
        if tool == "trace":
            assert torch.equal(torch.jit.trace(model, ids)(ids), model(ids))
        elif tool == "export":
            assert torch.equal(torch.export.export(model, (ids,), strict=False).module()(ids), model(ids))
        else:
            weights = dict(model.named_parameters())
            gradients = torch.func.grad(lambda own: torch.func.functional_call(model, own, ids).sum())(weights)
            assert gradients["1.bias"].tolist() == [ids.numel()] * 32
        torch.nn.functional.cross_entropy(model(ids).transpose(1, 2), ids).backward()
    assert "labels-not-shifted" in codes(run.report())
