"""What a verdict rests on: notes, `allow` and `require`, the scored positions, and what cannot be judged at all."""

import json

import loops
import peft
import pytest
import tiny
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import FULL
from tiny import codes, noted
from torch import nn

import synthetic_zipf as sz
from synthetic_zipf.checking.rows.origin import Origin, has_other_ids, origin_of
from synthetic_zipf.training import TorchDataset, check, watch

LONG = sz.Recall.tiny(num_samples=20_000)


def ids_at(step, source=FULL, rows=16):
    return TorchDataset(source)[rows * step : rows * (step + 1)]["input_ids"]


def next_token_loss(logits, ids):
    return F.cross_entropy(logits[:, :-1].transpose(1, 2), ids[:, 1:])


def trained(model, loss_of=None, *, source=FULL, steps=4, rows=16, batch_at=None, optimizer=None, taken=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 0.01)
    with watch(model, source) as run:
        for step in range(steps):
            ids = batch_at(step) if batch_at else ids_at(step, source, rows)
            (loss_of(ids) if loss_of else model(ids, labels=ids).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            if taken is not None:
                taken.append(step)
    return run


# allow and require


def test_an_allowed_finding_becomes_a_note():
    with watch(model := loops.Decoder(), FULL) as run:
        loops.train(model, FULL, "never clears")
    report = run.report(allow=["gradient-not-cleared"], min_gap_closed=0)
    assert (codes(run.report()), codes(report), noted(report)) == (
        ["gradient-not-cleared"],
        [],
        ["gradient-not-cleared"],
    )
    assert "gradient-not-cleared (note)" in str(report)
    assert json.loads(report.to_json())["notes"][0]["code"] == "gradient-not-cleared"


@pytest.mark.parametrize(
    ("code", "verdict"), [("sees-future", "undertrained"), ("padding-scored", "broken"), ("loss-misreported", "broken")]
)
def test_a_required_code_must_pass(code, verdict):
    model = tiny.model()
    report = trained(model, lambda ids: 0.9 * model(ids, labels=ids).loss).report(require=[code])
    assert (report.verdict, report.findings) == (verdict, [])
    assert (f"Required, but not passed: {code}" in str(report)) == (verdict == "broken")
    assert check(model, FULL, require=[code]).verdict == verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow": ["sees_futur"]}, "did you mean 'sees-future'"),
        ({"require": "nothing"}, "Unknown code 'nothing'"),
        ({"allow": True}, "a list of codes"),
        ({"allow": ["rows-leak"], "require": ["rows-leak"]}, "both allowed and required"),
    ],
)
def test_wrong_codes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        check(loops.Decoder(), FULL, **options)


# Honest loops


@pytest.mark.parametrize(("first_scored", "expected"), [(6, []), (5, ["sees-future"])])
def test_a_prefix_may_see_itself_only_where_it_is_not_scored(first_scored, expected):
    def loss_of(ids):
        sees = torch.ones(32, 32, dtype=torch.bool).tril() | (torch.arange(32) < 6)
        labels = ids.masked_fill(torch.arange(32) < first_scored, -100)
        return model(ids, sees.expand(len(ids), 1, 32, 32), labels=labels).loss

    model = tiny.model()
    assert codes(trained(model, loss_of).report()) == expected


def test_the_gap_is_that_of_the_scored_positions():
    def loss_of(ids):
        return model(ids, labels=ids.masked_fill(torch.arange(32) < 14, -100)).loss

    model = tiny.model()
    report = trained(model, loss_of).report()
    rows = FULL.held_out(report.tokens // 18)
    assert report.floor_nats == pytest.approx(-FULL.log_prob(rows)[:, 14:].mean())
    assert report.tokens == 18 * 512


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_sharpness_aware_steps(micro_batches):
    def gradients(ids):
        model.zero_grad()
        for part in ids.chunk(micro_batches):
            (model(part, labels=part).loss / micro_batches).backward()

    model = tiny.model()
    optimizer = torch.optim.AdamW(model.parameters())
    with watch(model, FULL) as run:
        for step in range(4):
            gradients(ids_at(step))
            moves = [0.05 * tensor.grad for tensor in model.parameters()]
            torch._foreach_add_([tensor.data for tensor in model.parameters()], moves)
            gradients(ids_at(step))
            torch._foreach_sub_([tensor.data for tensor in model.parameters()], moves)
            optimizer.step()
    report = run.report()
    assert (report.findings, report.notes, run.steps["rows"].tolist()) == ([], [], [16] * 4)


def test_an_adversarial_second_pass_is_a_note():
    def both_passes(ids):
        model(ids, labels=ids).loss.backward()
        model.lm_head.weight.data += 0.1 * model.lm_head.weight.grad
        return model(ids, labels=ids).loss

    model = tiny.model()
    report = trained(model, both_passes).report()
    assert (codes(report), noted(report)) == ([], ["loss-misreported", "data-repeated"])


def test_a_factor_that_follows_a_schedule_is_a_note():
    factors, model = iter([1, 0.9, 0.8, 0.7, 0.6]), tiny.model()
    report = trained(model, lambda ids: next(factors) * model(ids, labels=ids).loss, steps=5).report()
    assert (codes(report), noted(report)) == ([], ["loss-misreported"])


def test_logits_that_the_loop_writes_to():
    def loss_of(ids):
        logits = model(ids)[0]
        logits[..., 0] = -1e4
        return next_token_loss(logits, ids)

    model = loops.Decoder()
    report = trained(model, loss_of).report()
    assert (report.findings, "gradient-not-cleared" in report.passed) == ([], True)


def test_a_transposed_view_of_logits_that_are_as_many_as_the_positions():
    plain, model = loops.Recurrent(), nn.Sequential()
    model.append(plain).register_forward_hook(lambda module, args, result: result[0].mT)
    report = trained(model, lambda ids: F.cross_entropy(model(ids)[..., :-1], ids[:, 1:])).report()
    assert (report.findings, report.loss_nats) == ([], pytest.approx(check(plain, FULL).loss_nats))


def test_an_adapter_that_computes_tied_embeddings_unties_nothing():
    config = peft.LoraConfig(target_modules=["q_proj"], trainable_token_indices=[1, 2])
    assert check(peft.get_peft_model(tiny.model(tie_word_embeddings=True), config), FULL).findings == []


class TimeMajor(nn.Module):
    """Takes ids as (positions, rows)."""

    def __init__(self, is_flat, **options):
        super().__init__()
        self.is_flat, self.tokens, self.cell = is_flat, nn.Embedding(32, 16), nn.LSTM(16, 16, **options)
        self.head = nn.Linear(32 if self.cell.bidirectional else 16, 32)

    def forward(self, ids):
        logits = self.head(self.cell(self.tokens(ids))[0])
        return logits.flatten(0, 1).log_softmax(-1) if self.is_flat else logits


@pytest.mark.parametrize(
    ("source", "rows", "is_flat"),
    [(FULL, 8, False), (FULL, 31, True), (FULL, 1, False), (sz.Zipf(vocab_size=32), 8, True)],
)
@pytest.mark.parametrize(
    ("options", "shift", "expected"),
    [
        ({}, 1, []),
        ({}, 0, ["labels-not-shifted"]),
        ({"bidirectional": True}, 1, ["sees-future"]),
    ],
)
def test_ids_may_be_positions_by_rows(source, rows, is_flat, options, shift, expected):
    def loss_of(ids):
        inputs, targets = ids.T[:-1], ids.T[shift : ids.shape[1] - 1 + shift]
        return F.cross_entropy(model(inputs).reshape(-1, 32), targets.flatten())

    torch.manual_seed(0)
    model = TimeMajor(is_flat, **options)
    run = trained(model, loss_of, source=source, rows=rows)
    report = run.report()
    assert (codes(report), run.steps["rows"].tolist()) == (expected, [rows] * 4)
    if not expected:
        ids = torch.from_numpy(source.held_out(report.tokens // (source.seq_len - 1))["input_ids"]).long()
        assert report.loss_nats == pytest.approx(loss_of(ids).item(), rel=1e-5)
        assert {"labels-not-shifted", "sees-future", "data-repeated"} <= set(report.passed)


def test_positions_by_rows_for_a_model_that_takes_rows_by_positions():
    model = TimeMajor(False, batch_first=True)
    run = trained(model, lambda ids: next_token_loss(model(ids.T).transpose(0, 1), ids))
    assert codes(run.report()) == ["rows-leak", "ignores-context"]


LOSSES = {
    "log-softmax": lambda logits, labels: F.nll_loss(logits.log_softmax(-1).flatten(0, 1), labels.flatten()),
    "by hand": lambda logits, labels: (logits.logsumexp(-1) - logits.gather(-1, labels[..., None])[..., 0]).mean(),
    "in chunks": lambda logits, labels: sum(map(F.cross_entropy, logits, labels)) / len(labels),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("shift", "expected"), [(1, []), (0, ["labels-not-shifted"])])
def test_a_wrapper_that_returns_only_a_loss(name, shift, expected):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = tiny.model()

        def forward(self, ids):
            losses.append(loss := LOSSES[name](self.net(ids[:, :-1]).logits, ids[:, shift : 31 + shift]))
            return loss

    losses, model = [], Wrapper()
    run = trained(model, model)
    assert run.steps["loss_nats"].tolist() == pytest.approx([loss.item() for loss in losses])
    report = run.report()
    assert (codes(report), report.loss_nats) == (expected, pytest.approx(check(model.net, FULL).loss_nats))


# The true cause


def test_an_adapter_that_was_added_after_the_optimizer_was_built():
    model = loops.Recurrent()
    optimizer = torch.optim.AdamW(model.parameters())
    model.requires_grad_(False)
    model.adapter = nn.Sequential(nn.Linear(32, 4, bias=False), nn.Linear(4, 32, bias=False))
    nn.init.zeros_(model.adapter[1].weight)
    model.head.register_forward_hook(lambda _, args, logits: logits + model.adapter(args[0]))
    run = trained(model, lambda ids: next_token_loss(model(ids)[0], ids), steps=20, optimizer=optimizer)
    (finding,) = run.report().findings
    assert finding.evidence == "No optimizer that took a step holds adapter.0.weight, adapter.1.weight."


@pytest.mark.parametrize("is_inside_block", [False, True])
def test_a_stale_first_gradient_in_a_run_on_one_batch(is_inside_block):
    model, ids = tiny.model(), ids_at(0)
    optimizer = torch.optim.AdamW(model.parameters())
    if not is_inside_block:
        model(ids, labels=ids).loss.backward()
    with watch(model, FULL) as run:
        if is_inside_block:
            model(ids, labels=ids).loss.backward()
        for _ in range(4):
            model(ids, labels=ids).loss.backward()
            optimizer.step(), optimizer.zero_grad()
    report = run.report()
    assert (codes(report), noted(report)) == (["gradient-not-cleared"], ["data-repeated"])
    assert "before the loop" in report.findings[0].cure


def test_a_wrapper_in_training_mode_round_a_model_that_is_not():
    def batch_at(step):
        model.net.train(step < 2)
        return ids_at(step)

    model = nn.ModuleDict({"net": loops.Decoder(), "loss": nn.CrossEntropyLoss()})
    run = trained(model, lambda ids: model.loss(model.net(ids[:, :-1])[0].mT, ids[:, 1:]), batch_at=batch_at)
    assert codes(run.report()) == ["trains-in-eval-mode"]


# What was not seen


def test_a_loop_that_clips_nothing_does_not_pass_for_one_that_clips_rightly():
    assert "no clipping was seen" in trained(tiny.model()).report().skipped["clipping-misplaced"]


def test_after_a_resume_that_was_not_seen_repeats_do_not_pass():
    model = tiny.model()
    optimizer = torch.optim.AdamW(model.parameters())
    assert "data-repeated" in trained(model, optimizer=optimizer).report().passed
    assert "began before the watch" in trained(model, optimizer=optimizer).report().skipped["data-repeated"]
    assert "data-repeated" in trained(model, optimizer=torch.optim.Adagrad(model.parameters())).report().passed


@pytest.mark.parametrize("num_samples", [10_000, 10**9])
def test_renumbered_ids_get_a_warning_at_once_and_no_report(num_samples):
    source, numbering = FULL.replace(num_samples=num_samples), torch.tensor([0, *range(31, 0, -1)])
    with pytest.warns(UserWarning, match="not this source's rows"):
        run = trained(tiny.model(), source=source, batch_at=lambda step: numbering[ids_at(step)], steps=1)
    with pytest.raises(ValueError, match="numbers its own vocabulary"):
        run.report()


def test_the_rows_of_another_seed_pass_no_probe_of_the_rows():
    report = trained(tiny.model(), batch_at=lambda step: ids_at(step, FULL.replace(seed=1))).report()
    assert "none of this source's splits" in report.skipped["eval-data-trained"]
    assert "eval-data-trained" in report.doubts
    assert report.skipped["data-repeated"] == report.skipped["eval-data-trained"]


EDITS = {
    "cut": lambda ids: ids[:, 7:19],
    "joined": lambda ids: ids.flatten()[5:-59].view(-1, 64),
    "rearranged": lambda ids: torch.cat([ids[:, :9], ids[:, 20:], ids[:, 9:20]], 1),
    "masked": lambda ids: ids.masked_fill(torch.rand(ids.shape) < 0.3, 0),
    "with noise": lambda ids: torch.where(torch.rand(ids.shape) < 0.1, ids.roll(1, 0), ids),
}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(list(EDITS)), st.sampled_from([sz.Recall.tiny, sz.Markov, sz.Zipf]), st.integers(0, 99))
def test_edited_rows_are_still_the_sources_and_those_of_another_seed_are_not(edit, config, seed):
    torch.manual_seed(seed)
    source = config(seed=seed, seq_len=32, num_samples=2000)
    ours, others = (EDITS[edit](ids_at(3, drawn, 32)).numpy() for drawn in (source, source.replace(seed=seed + 1)))
    assert (origin_of(source, [ours]), has_other_ids(source, [ours])) == (Origin.SOURCE, False)
    assert origin_of(source, [others]) is not Origin.SOURCE


def shifts_its_input():
    model = loops.Decoder()
    model.tokens.register_forward_pre_hook(lambda _, args: F.pad(args[0], (1, -1)))
    return model, lambda ids: model(ids, ids)[1]


def fills_in_masks():
    def loss_of(ids):
        is_masked = torch.rand(ids.shape) < 0.15
        return model(ids.masked_fill(is_masked, 0), ids.masked_fill(~is_masked, -100))[1]

    return (model := loops.Decoder("causal in evaluation only")), loss_of


def passes_the_hooks_by():
    return (model := loops.Decoder()), lambda ids: model.forward(ids[:, :-1], ids[:, 1:])[1]


def takes_one_token():
    return (model := loops.Recurrent()), lambda ids: F.cross_entropy(model(ids[:, :1])[0][:, 0], ids[:, 1])


def gives_no_logits():
    return (model := nn.Sequential(nn.EmbeddingBag(32, 8), nn.Linear(8, 1))), lambda ids: model(ids).square().mean()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (shifts_its_input, "shifts its input itself"),
        (fills_in_masks, "masked or sequence-to-sequence"),
        (passes_the_hooks_by, "no call of it on token ids was seen"),
        (takes_one_token, "one token at a time"),
        (gives_no_logits, "gave no logits"),
    ],
)
def test_a_run_that_cannot_be_judged_is_told_so_in_its_first_step(case, message):
    taken = []
    with pytest.raises(ValueError, match=message):
        trained(*case(), taken=taken)
    assert taken == []
