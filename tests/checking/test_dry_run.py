"""The steps that `check(trainer)` takes are real, and leave nothing behind."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import trainers
import transformers as tf
from support import contents
from tiny import SOURCE

import synthetic_zipf as sz
from synthetic_zipf.checking.probes import FAULTS
from synthetic_zipf.training import TorchDataset, check, watch

pytestmark = pytest.mark.slow

IN_CALLBACKS = {
    "non-finite",
    "gradient-misscaled",
    "gradient-not-cleared",
    "weights-not-trained",
    "clipping-misplaced",
    "trains-in-eval-mode",
    "data-repeated",
    "eval-data-trained",
}


def codes(*args):
    return tiny.codes(check(*args))


def test_nothing_changes(tmp_path):
    class Noisy(tf.Trainer):
        def compute_loss(self, model, *args, **kwargs):
            self.log({"noise": random.random() + np.random.rand()})  # noqa: NPY002
            model.calls += 1
            return super().compute_loss(model, *args, **kwargs)

    net = tiny.model("neox", hidden_dropout=0.1)
    net.register_buffer("calls", torch.zeros(()))
    stream = sz.load_dataset(SOURCE, split="train", streaming=True)
    trainer = tiny.trained(tmp_path, net, steps=3, kind=Noisy, train_dataset=stream)
    net.get_input_embeddings().eval()
    net.get_output_embeddings().register_parameter("narrow", torch.nn.Parameter(torch.ones(1).bfloat16(), False))

    def everything():
        randomness = [torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]]  # noqa: NPY002
        weights = {name: (tensor.dtype, tensor.tolist()) for name, tensor in net.state_dict().items()}
        modes = [module.training for module in net.modules()]
        return copy.deepcopy(
            [
                repr(randomness),
                weights,
                modes,
                trainer.state,
                trainer.args.to_dict(),
                stream.state_dict(),
                net.config.to_dict(),
            ]
        )

    before = everything()
    assert check(trainer, SOURCE) == check(trainer, SOURCE)
    assert everything() == before
    assert all(parameter.grad is None for parameter in net.parameters())


def test_a_check_from_a_callback_leaves_the_run_alone(tmp_path):
    def weights(is_checked):
        class Checking(tf.TrainerCallback):
            def on_substep_end(self, *args, **kwargs):
                assert not is_checked or codes(trainer, source) == []

        source, args = SOURCE.replace(num_samples=100), {"gradient_accumulation_steps": 2}
        trainer = tiny.trainer(tmp_path, tiny.model("neox", hidden_dropout=0.1), source, steps=3, args=args)
        trainer.add_callback(Checking)
        trainer.train()
        return [tensor.tolist() for tensor in trainer.model.parameters()]

    assert weights(True) == weights(False)


def test_a_training_set_that_cannot_be_read_twice_is_left_alone(tmp_path):
    class Once(torch.utils.data.IterableDataset):
        def __iter__(self):
            pytest.fail("The training set was read.")

    report = check(tiny.trainer(tmp_path, tiny.model(), train_dataset=Once()), SOURCE)
    assert "use it up" in report.skipped["labels-not-shifted"]


def test_the_real_optimizer_steps(tmp_path):
    seen = []

    class ReadsItsOptimizer(tf.Trainer):
        def training_step(self, model, *args, **kwargs):
            seen.append((self.optimizer.param_groups[0]["betas"], model.lm_head.weight.sum().item()))
            return super().training_step(model, *args, **kwargs)

    trainer = tiny.trainer(tmp_path, tiny.model(), kind=ReadsItsOptimizer, args={"adam_beta1": 0.5})
    assert "weights-not-trained" in check(trainer, SOURCE).passed
    assert [betas for betas, _ in seen] == [(0.5, 0.999)] * 3
    assert len({weights for _, weights in seen}) == 3


class Averaging(tf.Trainer):
    """Keeps state of its own: a tensor, a module and a random generator."""

    def __init__(self, **options):
        super().__init__(**options)
        self.total, self.noise = torch.zeros(()), np.random.default_rng(0)
        self.average = copy.deepcopy(self.model.get_output_embeddings())

    def training_step(self, model, *args, **kwargs):
        self.total += self.noise.random()
        self.average.weight.data.lerp_(model.get_output_embeddings().weight.data, 0.5)
        return super().training_step(model, *args, **kwargs)


def own_optimizers(net):
    optimizer = torch.optim.Adagrad(net.parameters())  # It has state before its first step.
    parts = [torch.optim.lr_scheduler.StepLR(optimizer, 2), torch.optim.lr_scheduler.LinearLR(optimizer)]
    return {"optimizers": (optimizer, torch.optim.lr_scheduler.ChainedScheduler(parts))}


class Blockwise(torch.optim.SGD):
    """Trains one tensor at a time, so that all the others are frozen when the check begins."""

    def __init__(self, net):
        super().__init__(net.parameters(), lr=0.1)
        self.turn = SimpleNamespace(number=0)
        self.switch()

    def switch(self):
        for number, tensor in enumerate(self.param_groups[0]["params"]):
            tensor.requires_grad_(number == self.turn.number)
        self.turn.number += 1

    def step(self, closure=None):
        super().step()
        self.switch()


class NoisyLoss:
    """A plain object that keeps a generator one level down, and puts a hook on a weight."""

    def __init__(self, net):
        self.net, self.parts = net, SimpleNamespace(noise=random.Random(0))

    def __call__(self, outputs, labels, num_items_in_batch=None):
        self.net.get_output_embeddings().weight.register_hook(lambda gradient: -gradient)
        return tiny.unshifted_loss(outputs, tiny.shifted(labels)) * self.parts.noise.random()


SET_UPS = {
    "one tensor at a time": lambda net: {"optimizers": (Blockwise(net), None)},
    "a loss with state": lambda net: {"compute_loss_func": NoisyLoss(net)},
    "stock": lambda net: {},
    "own optimizer and schedule": own_optimizers,
    "bf16, NEFTune and accumulation": lambda net: {
        "args": {"bf16": True, "neftune_noise_alpha": 5, "gradient_accumulation_steps": 2}
    },
}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_training_goes_on_as_if_there_had_been_no_check(set_up, tmp_path):
    def outcome(is_checked):
        net = tiny.model("neox", hidden_dropout=0.1)
        trainer = tiny.trainer(tmp_path, net, steps=3, kind=Averaging, **SET_UPS[set_up](net))
        for _ in range(2):
            if is_checked:
                check(trainer, SOURCE)
            trainer.train()
        return [tensor.tolist() for tensor in (*net.parameters(), trainer.total, trainer.average.weight)]

    assert outcome(True) == outcome(False)


@pytest.mark.parametrize("failure", ["NaN", "an exception"])
def test_steps_that_fail_are_undone_too(failure, tmp_path):
    class Failing(tf.Trainer):
        def compute_loss(self, *args, **kwargs):
            if failure == "an exception" and self.state.global_step == 2:
                raise ZeroDivisionError
            return super().compute_loss(*args, **kwargs) * (torch.nan if failure == "NaN" else 1)

    trainer = tiny.trainer(tmp_path, tiny.model(), kind=Failing)
    attributes = dict(vars(trainer))
    if failure == "NaN":
        assert codes(trainer, SOURCE) == ["non-finite"]
    else:
        with pytest.raises(ZeroDivisionError):
            check(trainer, SOURCE)
    assert vars(trainer) == attributes
    assert all(map(torch.equal, trainer.model.parameters(), tiny.model().parameters()))


def test_nothing_is_written_to_the_users_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "final").mkdir()
    (tmp_path / "final/model.safetensors").write_text("the user's best model")

    class Saving(tf.Trainer):
        def train(self, *args, **kwargs):
            self.model.save_pretrained("final")
            return super().train(*args, **kwargs)

        def training_step(self, *args, **kwargs):
            self.save_model("final")
            return super().training_step(*args, **kwargs)

        def _inner_training_loop(self, *args, **kwargs):
            super()._inner_training_loop(*args, **kwargs)
            self.model.save_pretrained("final")

        def log(self, logs, *args):
            (tmp_path / "log.txt").write_text(str(logs))

    class SavingCallback(tf.TrainerCallback):
        def on_train_end(self, *args, model, **kwargs):
            model.save_pretrained("final")

    args = {"save_strategy": "steps", "save_steps": 1, "logging_steps": 1, "report_to": ["tensorboard"]}
    trainer = tiny.trainer(tmp_path / "out", tiny.model(), kind=Saving, args=args, callbacks=[SavingCallback()])
    before = contents(tmp_path)
    report = check(trainer, SOURCE)
    assert contents(tmp_path) == before
    assert "own train(), so watch the training" in report.skipped["labels-shifted-twice"]
    assert set(report.passed) == {fault.code for fault in FAULTS if fault.lies_in == "model"}
    assert "eval-data-trained" in report.doubts


class ClearsEarly(tf.TrainerCallback):
    def on_pre_optimizer_step(self, *args, model, **kwargs):
        model.zero_grad(set_to_none=False)


def test_what_a_callback_could_break_is_skipped_and_watch_sees_it(tmp_path):
    trainer = tiny.trainer(tmp_path, tiny.model(), steps=3, callbacks=[ClearsEarly()])
    report = check(trainer, SOURCE)
    reason = "check does not run ClearsEarly, so watch the training"
    assert {code for code, why in report.skipped.items() if why == reason} == IN_CALLBACKS
    assert "labels-shifted-twice" in report.passed
    with watch(trainer.model, SOURCE) as run:
        trainer.train()
    assert tiny.codes(run.report()) == ["weights-not-trained"]


def test_a_callback_hides_no_fault_that_the_steps_show(tmp_path):
    trainers.checkpointed(reentrant=True)(net := tiny.model())
    (finding,) = check(tiny.trainer(tmp_path, net, callbacks=[ClearsEarly()]), SOURCE).findings
    assert (finding.code, finding.is_proof) == ("weights-not-trained", False)
    assert "ClearsEarly" in finding.evidence


def test_the_callbacks_of_transformers_and_our_own_skip_nothing(tmp_path):
    trainer = tiny.trainer(tmp_path, tiny.model(), eval_dataset=TorchDataset(SOURCE, "validation"))
    trainer.add_callback(tf.EarlyStoppingCallback())
    sz.training.track_entropy(trainer, SOURCE)
    assert set(check(trainer, SOURCE).passed) >= IN_CALLBACKS


def test_steps_that_a_gradient_scaler_skips_do_not_count(tmp_path):
    trainer = tiny.trainer(tmp_path, tiny.model())
    trainer.accelerator.scaler = scaler = torch.GradScaler("cpu", init_scale=2.0**26)
    trainer.model.lm_head.weight.register_hook(lambda gradient: gradient.half().float())  # It overflows at first.
    assert {"non-finite", "gradient-not-cleared", "weights-not-trained"} <= set(check(trainer, SOURCE).passed)
    assert scaler.get_scale() == 2.0**26


@pytest.mark.parametrize("replacement", [False, True])
def test_a_sampler_is_judged_by_the_indices_that_it_gives(replacement, tmp_path):
    """A tenth of the rows stand twice in the dataset. Sampling with replacement would repeat more than that."""

    class OwnSampler(tf.Trainer):
        def _get_train_sampler(self, *args):
            return torch.utils.data.WeightedRandomSampler(torch.ones(2200), 2200, replacement)

    rows = torch.utils.data.Subset(
        TorchDataset(SOURCE), [*range(2000), *range(200)] if not replacement else range(2200)
    )
    trainer = tiny.trainer(tmp_path, tiny.model(), kind=OwnSampler, train_dataset=rows)
    assert codes(trainer, SOURCE) == ([] if replacement else ["data-repeated"])


def test_a_trainer_that_logs_a_loss_of_zero(tmp_path):
    class LogsZero(tf.Trainer):
        def training_step(self, *args, **kwargs):
            return 0 * super().training_step(*args, **kwargs)

    assert codes(tiny.trainer(tmp_path, tiny.model(), kind=LogsZero), SOURCE) == ["loss-misreported"]


def test_what_a_callback_could_set_up_is_skipped(tmp_path):
    class SetsUp(tf.TrainerCallback):
        def on_train_begin(self, *args, model, **kwargs):
            model.loss_type = None

    report = check(tiny.trainer(tmp_path, tiny.model(), callbacks=[SetsUp()]), SOURCE)
    assert ("SetsUp" in report.skipped["loss-misreported"], report.doubts) == (True, [])


def test_steps_that_need_the_code_that_was_left_out_are_skipped(tmp_path):
    class Counting(tf.Trainer):
        def train(self):
            self.count = 0
            return super().train()

        def training_step(self, *args, **kwargs):
            self.count += 1
            return super().training_step(*args, **kwargs)

    report = check(tiny.trainer(tmp_path, tiny.model(), kind=Counting), SOURCE)
    assert "raised AttributeError, and check does not run the Trainer's own train()" in report.skipped["padding-scored"]
    assert report.doubts


def test_a_schedule_that_depends_on_the_length_of_the_run_before_and_after_training(tmp_path):
    class OneCycle(tf.Trainer):
        def create_scheduler(self, num_training_steps, optimizer=None):
            self.lr_scheduler = self.lr_scheduler or torch.optim.lr_scheduler.OneCycleLR(
                self.optimizer, 0.01, num_training_steps, pct_start=25 / num_training_steps
            )

    trainer = tiny.trainer(tmp_path, tiny.model(), steps=30, kind=OneCycle)
    assert "weights-not-trained" in check(trainer, SOURCE).passed
    trainer.train()
    with torch.inference_mode():
        assert "weights-not-trained" in check(trainer, SOURCE).passed


def test_a_check_between_a_forward_pass_and_its_backward_pass(tmp_path):
    def gradient(is_checked):
        trainer = tiny.trainer(tmp_path, tiny.model())
        loss = trainer.model(**TorchDataset(SOURCE)[:4]).loss
        if is_checked:
            check(trainer, SOURCE)
        loss.backward()
        return trainer.model.get_input_embeddings().weight.grad.tolist()

    assert gradient(True) == gradient(False)
