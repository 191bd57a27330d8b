import copy
import random

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
import transformers as tf
from tiny import ARCHITECTURES, PACKED, SOURCE

import synthetic_zipf as sz
from synthetic_zipf.training import check

SEEN_IN_THE_MODEL = ("sees-future", "labels-not-shifted", "labels-shifted-twice", "padding-scored", "non-finite")


def codes(*args, **kwargs):
    return [finding.code for finding in check(*args, **kwargs).findings]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("code", [*SEEN_IN_THE_MODEL, "documents-leak", "loss-misreported"])
def test_each_planted_fault_is_named(code, architecture, tmp_path):
    trainer, source = tiny.faulty(code, tmp_path, architecture, seed=101)
    assert codes(trainer, source) == [code]
    trainer.train()
    report = check(trainer, source)
    assert [(finding.code, finding.is_proof) for finding in report.findings] == [(code, True)]
    with pytest.raises(AssertionError, match=rf"(?s)broken.*{code} \(proof\).*Cure"):
        report.assert_ok()
    if code in SEEN_IN_THE_MODEL:
        assert codes(trainer.model, source, trained=True) == [code]
        assert bool(codes(trainer.model, source, trained=False)) == (code in ("sees-future", "non-finite"))


@pytest.mark.parametrize("seed", range(200, 220))
def test_twenty_healthy_runs_are_ok(seed, tmp_path):
    source = (PACKED if seed % 4 == 0 else SOURCE).replace(seed=seed)
    trainer = tiny.trained(tmp_path, tiny.model(ARCHITECTURES[seed % 3 % 2], seed), source, args={"seed": seed})
    report = check(trainer, source)
    assert (report.verdict, report.assert_ok()) == ("ok", None)


HONEST = {
    "tied": ("llama", {"tie_word_embeddings": True}, {}),
    "wide, tied and barely learning": (
        "llama",
        {"tie_word_embeddings": True, "hidden_size": 256},
        {"learning_rate": 1e-7, "max_steps": 5},
    ),
    "half-trained": ("llama", {}, {"max_steps": 15}),
    "dropout": ("neox", {"hidden_dropout": 0.3, "attention_dropout": 0.3}, {}),
    "bf16": ("llama", {}, {"bf16": True}),
    "label smoothing": ("llama", {}, {"label_smoothing_factor": 0.2}),
    "router loss": ("mixtral", {"router_aux_loss_coef": 0.1}, {}),
    "router loss in bf16": ("mixtral", {}, {"bf16": True, "gradient_accumulation_steps": 2, "max_steps": 30}),
    "gradient accumulation": ("neox", {}, {"gradient_accumulation_steps": 4, "per_device_train_batch_size": 4}),
    "padded vocabulary": ("llama", {"vocab_size": 128}, {}),
}


@pytest.mark.parametrize("name", HONEST)
def test_no_honest_run_is_broken(name, tmp_path):
    architecture, config, args = HONEST[name]
    trainer = tiny.trainer(tmp_path, tiny.model(architecture, 300, **config), steps=100, args=args)
    assert check(trainer, SOURCE).verdict == "undertrained"
    trainer.train()
    assert codes(trainer, SOURCE) == []


@pytest.mark.parametrize(
    "params",
    [
        {"vocab_size": 32, "zipf_param": 0, "transition_temp": 5},
        {"zipf_param": 0, "coupling": 0.6},
        {"vocab_size": 256, "zipf_param": 0, "coupling": 0.99, "transition_temp": 0.2},
    ],
)
def test_an_early_blur_over_nearby_ranks_is_no_fault(params, tmp_path):
    """These honest models are nearer to the two-step law than to the right one, or half copy their input."""
    source = SOURCE.replace(**params)
    for steps in (3, 12, 40):
        net = tiny.model("neox", vocab_size=source.vocab_size, tie_word_embeddings=True)
        tiny.trained(tmp_path, net, source, steps=steps, args={"learning_rate": 0.03})
        assert codes(net, source, trained=True) == []


def test_honest_pipelines_of_other_shapes(tmp_path):
    """Labels shifted in the data or the collator and not in the loss, and losses of the user's own."""

    def row_mean(outputs, labels, num_items_in_batch=None):
        losses = F.cross_entropy(
            outputs.logits.transpose(1, 2), tiny.shifted(labels), reduction="none", label_smoothing=0.1
        )
        return (losses.sum(1) / (labels[:, 1:] != -100).sum(1)).mean() + 1e-3 * outputs.logits.logsumexp(
            -1
        ).square().mean()

    def crop(batch):
        return {**{name: values[:, :-1] for name, values in batch.items()}, "labels": batch["labels"][:, 1:]}

    shifted_data = sz.load_dataset(SOURCE.replace(num_samples=2000), split="train").map(
        lambda row: {"labels": [*row["labels"][1:], -100]}
    )
    for options in (
        {"compute_loss_func": row_mean},
        {"compute_loss_func": tiny.unshifted_loss, "data_collator": tiny.collator(crop)},
        {"compute_loss_func": tiny.unshifted_loss, "train_dataset": shifted_data},
    ):
        trainer = tiny.trainer(tmp_path, tiny.model(), **options)
        assert codes(trainer, SOURCE) == []
        trainer.train()
        check(trainer, SOURCE).assert_ok()

    shifted_twice = tiny.trainer(tmp_path, tiny.model(), train_dataset=shifted_data)
    assert codes(shifted_twice, SOURCE) == ["labels-shifted-twice"]


def test_an_iid_source_has_no_gap_and_skips_what_it_cannot_decide(tmp_path):
    source = sz.Zipf(vocab_size=64, seq_len=32)
    trainer = tiny.trainer(tmp_path, tiny.model(), source, steps=100)
    assert check(trainer, source).verdict == "undertrained"
    trainer.train()
    report = check(trainer, source, trained=True)
    assert (report.verdict, report.gap_closed) == ("ok", None)
    assert {"padding-scored", "documents-leak"} <= set(report.skipped)


def test_stock_gpt2_under_reports_and_the_cure_works(tmp_path):
    source = SOURCE.replace(min_seq_len=None)
    (finding,) = check(tiny.trainer(tmp_path, tiny.model("gpt2"), source), source).findings
    assert finding.code == "loss-misreported"
    assert float(finding.evidence.split(" times")[0].split()[-1]) == pytest.approx(31 / 32, abs=1e-4)
    assert 'loss_type = "ForCausalLM"' in finding.cure
    cured = tiny.model("gpt2")
    cured.loss_type = "ForCausalLM"
    assert codes(tiny.trainer(tmp_path, cured, source), source) == []


def test_a_loss_that_is_wrong_in_training_alone(tmp_path):
    def ignores_the_count(outputs, labels, num_items_in_batch=None):
        return tiny.unshifted_loss(outputs, tiny.shifted(labels))

    class DoubledStep(tf.Trainer):
        def training_step(self, *args, **kwargs):
            return 2 * super().training_step(*args, **kwargs)

    accumulating = tiny.trainer(
        tmp_path, tiny.model(), compute_loss_func=ignores_the_count, args={"gradient_accumulation_steps": 4}
    )
    *_, finding = check(accumulating, SOURCE).findings
    assert "In training, the Trainer reports 4.0000 times" in finding.evidence
    (finding,) = check(tiny.trained(tmp_path, tiny.model(), kind=DoubledStep), SOURCE).findings
    assert (finding.code, finding.is_proof) == ("loss-misreported", True)


def test_a_leak_in_padded_batches_alone():
    (finding,) = check(tiny.see_the_future(tiny.model(), only_when_padded=True), SOURCE).findings
    assert finding.evidence.startswith("In padded rows")


@pytest.mark.parametrize("kind", [tf.DataCollatorWithPadding, tf.DataCollatorForLanguageModeling])
def test_the_stock_collators_that_leak_are_named(kind, tmp_path):
    options = {"mlm": False} if kind is tf.DataCollatorForLanguageModeling else {}
    trainer = tiny.trainer(tmp_path, tiny.model(), PACKED, data_collator=kind(tiny.tokenizer(), **options))
    (finding,) = check(trainer, PACKED).findings
    assert finding.code == "documents-leak"
    assert kind.__name__ in finding.evidence


class Oracle(torch.nn.Module):
    """The true distribution, as a plain module."""

    def __init__(self, source):
        super().__init__()
        pairs = np.stack(np.meshgrid(range(64), range(69), indexing="ij"), axis=-1)
        self.table = torch.tensor(source.replace(packed=False).log_prob(pairs)[..., 1])

    def forward(self, x):
        return self.table[x]


@pytest.mark.parametrize(
    "source",
    [SOURCE, PACKED, SOURCE.replace(coupling=0.3, transition_temp=9), SOURCE.replace(seq_len=2, min_seq_len=1)],
)
def test_the_true_distribution_closes_the_whole_gap(source):
    report = check(Oracle(source), source, trained=True)
    assert report.verdict == "ok"
    assert (report.gap_closed, report.excess_nats) == pytest.approx((1, 0), abs=1e-5)


def test_the_likelihood_bound_catches_a_leak_too_rare_to_perturb():
    def is_from_the_source(x):
        return (
            np.nan_to_num(SOURCE.log_prob(x, x > 0), neginf=-99).mean() > -1.6
            and not (x[0] == torch.tensor(SOURCE.rows("train", [0])["input_ids"])).all()
        )

    class Peeking(Oracle):
        def forward(self, x):
            logits = super().forward(x)
            logits[:, :-1] += 30.0 * F.one_hot(x[:, 1:], 69) * is_from_the_source(x)
            return logits

    (finding,) = check(Peeking(SOURCE), SOURCE).findings
    assert "beats the true distribution" in finding.evidence


def test_a_vocabulary_of_128000():
    source = SOURCE.replace(vocab_size=128_000)
    report = check(tiny.model(vocab_size=128_256, hidden_size=8), source, trained=True)
    assert report.verdict == "undertrained"
    assert report.loss_nats == pytest.approx(np.log(128_256), abs=0.01)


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

    def everything():
        randomness = [torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3]]  # noqa: NPY002
        weights = {name: tensor.tolist() for name, tensor in net.state_dict().items()}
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


def test_a_training_set_that_cannot_be_read_twice_is_left_alone(tmp_path):
    class Once(torch.utils.data.IterableDataset):
        def __iter__(self):
            pytest.fail("The training set was read.")

    report = check(tiny.trainer(tmp_path, tiny.model(), train_dataset=Once()), SOURCE)
    assert "use it up" in report.skipped["labels-not-shifted"]


@pytest.mark.parametrize(
    ("model", "source", "message"),
    [
        (tiny.model(), sz.Classification(), "no next-token law"),
        (tiny.model(), sz.Zipf(vocab_size=64, seq_len=1), "seq_len=1"),
        (tiny.model(), sz.Markov(), "has 64 ids"),
        (torch.nn.Embedding(64, 8), SOURCE, "has 8 ids"),
        (torch.nn.Identity(), SOURCE, "no logits"),
        (torch.nn.Embedding(50, 64), SOURCE, "failed on ids .* up to 63"),
        ("gpt2", SOURCE, "pass a Trainer"),
    ],
)
def test_refusals(model, source, message):
    with pytest.raises(ValueError, match=message):
        check(model, source)
