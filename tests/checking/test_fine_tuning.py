"""`watch`, `check` and `track_entropy` on `chat`. The example in docs/fine-tuning.md trains to `ok`."""

import itertools

import fine_tuning
import pytest
import tiny
import torch
from support import records
from tiny import codes, noted

import synthetic_zipf as sz
from synthetic_zipf.training import check, track_entropy, watch

pytestmark = pytest.mark.slow

TOKENIZER = sz.tiny_tokenizer()
SOURCE = sz.Chat(style="prompt-completion", num_samples=400, num_eval_samples=40)
ROWS = records(SOURCE)
IN_CHAT = {"prompt-mask-wrong", "prompt-scored", "labels-dropped"}


def by_hand(
    shift=0,
    *,
    end=TOKENIZER.eos_token,
    mask=None,
    side="right",
    pad=0,
    cut=None,
    shifts_itself=False,
    hides_prompt=False,
    rows=ROWS,
):
    """Four steps of a plain loop. Its mask ends `shift` tokens after the prompt. `mask` may then edit the labels."""
    model = fine_tuning.model(TOKENIZER)
    optimizer = torch.optim.AdamW(model.parameters())
    with watch(model, SOURCE) as run:
        for start in range(0, 32, 8):
            batch = collate(rows[start : start + 8], shift, end, side, pad, cut)
            labels = batch.pop("labels")
            if mask:
                mask(labels, batch["input_ids"])
            if hides_prompt:
                batch["attention_mask"] = (labels != -100).long()
            if shifts_itself:
                logits = model(batch["input_ids"][:, :-1]).logits
                torch.nn.functional.cross_entropy(logits.mT, labels[:, 1:]).backward()
            else:
                model(**batch, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return run.report()


def collate(rows, shift, end, side, pad, cut):
    ids, labels = [], []
    for row in rows:
        whole = TOKENIZER(row["prompt"] + row["completion"] + end)["input_ids"][:cut]
        masked = max(0, len(TOKENIZER(row["prompt"])["input_ids"]) + shift)
        ids.append(torch.tensor(whole))
        labels.append(torch.tensor([-100] * masked + whole[masked:]))

    def padded(tensors, value):
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)

    mask = padded([torch.ones_like(row) for row in ids], 0)
    return {"input_ids": padded(ids, pad), "attention_mask": mask, "labels": padded(labels, -100)}


def drop_eos(labels, ids):
    labels[ids == TOKENIZER.eos_token_id] = -100


def invert(labels, ids):
    labels[:] = torch.where((labels == -100) & (ids != 0), ids, -100)


def drop_first_row(labels, ids):
    labels[0] = -100


def drop_one_eos(labels, ids):
    drop_eos(labels[0], ids[0])


def ignore_left_padding(labels, ids):
    labels[:] = ids.where(ids != 0, -100)
    labels[:, :10] = -100


LOOPS = {
    "honest": ({}, [], []),
    "padded on the left": ({"side": "left"}, [], []),
    "EOS pads": ({"pad": TOKENIZER.eos_token_id}, [], []),
    "shifts its labels itself": ({"shifts_itself": True}, [], []),
    "cuts only the longest": ({"cut": 39}, [], []),
    "one token short": ({"shift": -1}, ["prompt-mask-wrong"], []),
    "one token over": ({"shift": 1}, ["prompt-mask-wrong"], []),
    "one word over": ({"shift": 6}, ["prompt-mask-wrong"], []),
    "masks the opener": ({"shift": 5}, [], ["prompt-mask-wrong"]),
    "loses a row": ({"mask": drop_first_row}, [], ["prompt-mask-wrong"]),
    "inverted": ({"mask": invert}, ["prompt-mask-wrong"], ["prompt-scored"]),
    "ignores left padding": ({"side": "left", "mask": ignore_left_padding}, ["prompt-mask-wrong"], ["prompt-scored"]),
    "no mask": ({"shift": -99}, [], ["prompt-scored"]),
    "masks the end": ({"mask": drop_eos}, ["labels-dropped"], []),
    "masks by the pad id": ({"mask": drop_eos, "pad": TOKENIZER.eos_token_id}, ["labels-dropped"], []),
    "has no end": ({"end": ""}, ["labels-dropped"], []),
    "a line end before the EOS": ({"end": "\n<|eos|>"}, [], []),
    "masks the EOS after a line end": ({"end": "\n<|eos|>", "mask": drop_eos}, ["labels-dropped"], []),
    "ends in a line end": ({"end": "\n"}, [], ["labels-dropped"]),
    "masks one end": ({"mask": drop_one_eos}, [], ["labels-dropped"]),
    "adds the EOS twice": ({"end": "<|eos|><|eos|>", "rows": ROWS[:1] * 32}, [], ["data-repeated"]),
    "hides the prompt": ({"hides_prompt": True}, ["ignores-context"], []),
    "cuts most replies": ({"cut": 33}, ["labels-dropped"], []),
    "cuts every reply": ({"cut": 27}, ["labels-dropped"], []),
}


@pytest.mark.parametrize("name", LOOPS)
def test_each_mask_is_judged(name):
    options, findings, notes = LOOPS[name]
    report = by_hand(**options)
    assert (codes(report), noted(report)) == (findings, notes)
    assert set(report.passed) >= IN_CHAT - {*findings, *notes}


def test_the_rows_are_known_inside_their_template():
    assert codes(by_hand(rows=ROWS[:24] + records(SOURCE, "test"))) == ["eval-data-trained"]
    assert noted(by_hand(rows=ROWS[:8] * 4)) == ["data-repeated"]
    assert "data-repeated" in by_hand(rows=records(SOURCE.replace(seed=1))).doubts
    mismatched = [row | {"prompt": other["prompt"]} for row, other in itertools.pairwise(ROWS)]
    assert "data-repeated" in by_hand(rows=mismatched).doubts
    assert not by_hand().doubts


def test_rows_that_are_cut_from_a_stream_have_no_fault(tmp_path):
    """At this seed, the row with the longest document holds no whole prompt."""
    source = sz.Chat(num_samples=128)
    args = {"packing_strategy": "wrapped", "max_length": 48, "per_device_train_batch_size": 1, "seed": 2}
    trainer = fine_tuning.trainer(tmp_path, source, TOKENIZER, packed=True, gradient_accumulation_steps=8, **args)
    assert codes(check(trainer, source)) == []


def test_three_replies_that_are_cut_do_not_pass(tmp_path):
    trainer = fine_tuning.trainer(tmp_path, SOURCE, TOKENIZER, max_length=27, per_device_train_batch_size=1)
    assert "labels-dropped" in check(trainer, SOURCE).skipped


@pytest.mark.parametrize(
    ("style", "on_reply", "packed", "architecture"),
    [
        ("messages", True, True, "gpt2"),
        ("messages", False, False, "gpt2"),
        ("prompt-completion", True, False, "llama"),
        ("prompt-completion", False, True, "llama"),
    ],
)
def test_a_stock_trainer_has_no_fault(style, on_reply, packed, architecture, tmp_path):
    source, model = SOURCE.replace(style=style), fine_tuning.model(TOKENIZER, architecture)
    trainer = fine_tuning.trainer(tmp_path, source, TOKENIZER, model, on_reply=on_reply, packed=packed, steps=3)
    checked = check(trainer, source)
    watched, evaluation = fine_tuning.watched(trainer, source)
    for report in (checked, watched):
        assert (codes(report), noted(report)) == ([], [] if on_reply else ["prompt-scored"])
        assert report.floor_nats == pytest.approx(source.metrics()["loss_floor_nats"], abs=0.07)
        assert set(report.passed) >= {"prompt-mask-wrong", "labels-dropped", "eval-data-trained", "data-repeated"}
    documents = source.documents()
    words = documents.rows("validation", range(40))["labels"]
    nats = -documents.log_prob(words)[:, 8:].sum() + 40 * torch.tensor(9).log().item()
    assert evaluation["eval_floor_nats"] == pytest.approx(nats / ((words[:, 8:] >= 0).sum() + 40), abs=0.01)


def test_a_template_that_leaves_the_end_outside_the_reply(tmp_path):
    tokenizer, source = sz.tiny_tokenizer(), SOURCE.replace(style="messages")
    tokenizer.chat_template = tokenizer.chat_template.replace(
        " + eos_token }}{% endgeneration %}", " }}{% endgeneration %}{{ eos_token }}"
    )
    assert codes(check(fine_tuning.trainer(tmp_path, source, tokenizer), source)) == ["labels-dropped"]


def test_another_tokenizer_is_refused_in_the_first_step(tmp_path, caplog):
    tokenizer = sz.tiny_tokenizer()
    tokenizer.add_tokens(["Sure:"])
    trainer = fine_tuning.trainer(tmp_path, SOURCE, tokenizer)
    with pytest.raises(ValueError, match="tokenizer="), watch(trainer.model, SOURCE):
        trainer.train()
    assert trainer.state.global_step <= 1
    with pytest.raises(ValueError, match="tokenizer="):
        check(trainer, SOURCE)
    with pytest.raises(ValueError, match="prompt_len"):
        check(fine_tuning.trainer(tmp_path, SOURCE, TOKENIZER), SOURCE.replace(prompt_len=4))
    track_entropy(trainer, SOURCE)
    assert "eval_floor_nats" not in trainer.evaluate()
    assert "tokenizer=" in caplog.text


def test_a_model_alone_is_refused():
    with pytest.raises(ValueError, match="watch the training"):
        check(fine_tuning.model(TOKENIZER), SOURCE)
    with pytest.raises(ValueError, match="tokenizer="):
        check(tiny.model(vocab_size=32), SOURCE)
