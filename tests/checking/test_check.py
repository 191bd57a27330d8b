import re

import numpy as np
import old_trainer
import pytest
import tiny
import torch
import torch.nn.functional as F
import trainers
import transformers as tf
from tiny import PACKED, SOURCE

import synthetic_zipf as sz
from synthetic_zipf.checking.probes import FAULTS
from synthetic_zipf.training import check

pytestmark = pytest.mark.slow


def codes(*args, **kwargs):
    return tiny.codes(check(*args, **kwargs))


def test_every_code_is_planted():
    assert set(trainers.FAULTS) == {fault.code for fault in FAULTS} - tiny.NEED_MORE_OF_A_RUN - tiny.ONLY_IN_CHAT


@pytest.mark.parametrize("code", trainers.FAULTS)
def test_each_planted_fault_is_named(code, tmp_path):
    reports = trainers.reports(tmp_path, **trainers.FAULTS[code])
    assert [tiny.codes(report) for report in reports] == trainers.expected_codes(code)
    strength = "strong sign" if code == "clipping-misplaced" else "proof"
    for report in reports:
        with pytest.raises(AssertionError, match=rf"(?s)broken.*{code} \({strength}\).*Cure"):
            report.assert_ok()


@pytest.mark.parametrize("name", trainers.HONEST)
def test_an_honest_run_passes_every_probe_that_has_an_occasion(name, tmp_path):
    options = trainers.HONEST[name]
    micro_batches = options.get("args", {}).get("gradient_accumulation_steps", 1)
    skipped = tiny.codes_without_occasion(options.get("source", trainers.PADDED), micro_batches)
    if name == "state space" and old_trainer.IS_VERSION_4:  # That Mamba decodes only with a cache_position.
        skipped.add("cache-differs")
    for report in trainers.reports(tmp_path, **options):
        # Under watch, the runs that reach a second epoch show its order.
        assert (report.verdict, {*report.skipped, "epochs-alike"}) == ("undertrained", skipped)


@pytest.mark.parametrize("source", [SOURCE, trainers.PADDED], ids=["markov", "recall"])
@pytest.mark.parametrize("code", ["labels-not-shifted", "labels-shifted-twice", "padding-scored"])
def test_a_trained_model_alone_shows_what_it_was_trained_on(code, source, tmp_path):
    options = dict(trainers.FAULTS[code])
    collator = tiny.collator(options.pop("edit", lambda batch: {}))
    net = tiny.trained(tmp_path, tiny.model(), source, data_collator=collator, **options).model
    report = check(net, source, trained=True, min_gap_closed=0.5)
    if code == "labels-shifted-twice" and source.is_first_order:  # It closes enough of the gap to have been `ok`.
        assert (report.verdict, report.doubts, report.gap_closed > 0.5) == ("undertrained", [code], True)
        assert "double shift" in report.skipped[code]
    else:
        assert [(f.code, f.is_proof) for f in report.findings] == [(code, False)]
    assert codes(net, source, trained=False) == []


@pytest.mark.parametrize("source", [SOURCE, PACKED], ids=["padded", "packed"])
def test_a_healthy_run_on_a_first_order_source_is_ok_and_says_what_it_leaves_open(source, tmp_path):
    trainer = tiny.trained(tmp_path, tiny.model(), source)
    for report in (check(trainer, source), check(trainer.model, source)):
        assert (report.verdict, report.assert_ok()) == ("ok", None)
        assert "only Recall.tiny()" in report.advice
        assert "labels-shifted-twice" in report.passed
        assert sorted([*report.passed, *report.skipped]) == sorted(fault.code for fault in FAULTS)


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
        report = check(trainer, SOURCE)
        assert (report.findings, "labels-not-shifted" in report.passed) == ([], True)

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


@pytest.mark.skipif(not old_trainer.MISCOUNTS, reason="this Trainer counts rightly")
@pytest.mark.parametrize("source", [SOURCE, PACKED], ids=["padded", "packed"])
def test_an_old_stock_trainer_is_named_as_the_cause_and_the_cures_work(source, tmp_path, monkeypatch):
    for name, method in old_trainer.stock_methods.items():
        monkeypatch.setattr(tf.Trainer, name, method)
    trainer = tiny.trainer(tmp_path, tiny.model(), source, steps=3)
    with sz.training.watch(trainer.model, source) as run:
        trainer.train()
    leaks = ["documents-leak"] * (source.packed and old_trainer.IS_VERSION_4)
    for report in (check(trainer, source), run.report()):
        assert tiny.codes(report) == [*leaks, "loss-misreported"]
        assert "upgrade to transformers 5.10" in report.findings[-1].cure

    collator = tiny.collator(lambda batch: {"labels": F.pad(batch["labels"][:, 1:], (1, 0), value=-100)})
    assert codes(tiny.trainer(tmp_path, tiny.model(use_cache=False), source, data_collator=collator), source) == []


@pytest.mark.skipif(old_trainer.MISCOUNTS, reason="this Trainer miscounts under every model")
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
    factor = re.fullmatch(r"In training, the Trainer reports (\S+) times .*", finding.evidence)[1]
    assert float(factor) == pytest.approx(4, abs=5e-4 if old_trainer.IS_VERSION_4 else 0)
    (finding,) = check(tiny.trainer(tmp_path, tiny.model(), kind=DoubledStep), SOURCE).findings
    assert (finding.code, finding.is_proof) == ("loss-misreported", True)


def test_a_tenth_of_the_rows_twice(tmp_path):
    rows = torch.utils.data.Subset(sz.training.TorchDataset(SOURCE), [*range(2000), *range(200)])
    assert codes(tiny.trainer(tmp_path, tiny.model(), train_dataset=rows), SOURCE) == ["data-repeated"]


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
        self.table = torch.tensor(source.replace(packed=False).log_prob(pairs, np.ones_like(pairs))[..., 1])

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

    finding = check(Peeking(SOURCE), SOURCE).findings[0]
    assert "beats the true distribution" in finding.evidence


def test_a_vocabulary_of_128000():
    source = SOURCE.replace(vocab_size=128_000)
    report = check(tiny.model(vocab_size=128_256, hidden_size=8), source, trained=True)
    assert report.verdict == "undertrained"
    assert report.loss_nats == pytest.approx(np.log(128_256), abs=0.01)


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
