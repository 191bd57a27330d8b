"""`check` and `track_entropy` on Trainers whose data, collator or model is the user's own."""

import datasets
import pytest
import tiny
import torch
import torch.nn.functional as F
import transformers as tf
from tiny import PACKED, SOURCE

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, track_entropy

pytestmark = pytest.mark.slow


class Bigram(torch.nn.Module):
    """A plain module that takes no mask. Like nanoGPT, it gives only the last logits without labels."""

    def __init__(self, loss):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.loss = torch.nn.Embedding(64, 64), loss

    def forward(self, input_ids, labels=None):
        logits = self.table(input_ids)
        return (logits[:, -1:],) if labels is None else (self.loss(logits.transpose(1, 2), labels), logits)


def next_token(logits, labels, **options):
    return F.cross_entropy(logits[..., :-1], labels[:, 1:], **options)


def codes(trainer, source=SOURCE):
    return [finding.code for finding in check(trainer, source).findings]


def loaded(source):
    return sz.load_dataset(source.replace(num_samples=100), split="train")


def ragged():
    return datasets.Dataset.from_list([{"input_ids": [i for i in row["labels"] if i >= 0]} for row in loaded(SOURCE)])


def padding_collator(prefix=()):
    def collate(rows):
        labels = [torch.tensor([*prefix, *row["input_ids"]]) for row in rows]
        labels = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
        return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}

    return collate


def pads_kept(batch):
    return {"labels": batch["input_ids"]}


def pads_kept_and_shifted(batch):
    return {"input_ids": batch["input_ids"][:, :-1], "labels": batch["input_ids"][:, 1:]}


@pytest.mark.parametrize(
    ("loss", "change", "expected"),
    [
        (lambda z, y: next_token(z, y, ignore_index=0), pads_kept, []),
        (lambda z, y: F.cross_entropy(z, y, ignore_index=0), pads_kept_and_shifted, []),
        (lambda z, y: next_token(z, y, ignore_index=-1), lambda b: {"labels": b["labels"].clamp(min=-1)}, []),
        (next_token, pads_kept, ["padding-scored"]),
        (F.cross_entropy, pads_kept_and_shifted, ["padding-scored"]),
        (lambda z, y: F.cross_entropy(z[..., 1:], y[:, :-1]), lambda b: {}, ["labels-not-shifted"]),
    ],
)
def test_a_loss_of_the_users_own(loss, change, expected, tmp_path):
    assert codes(tiny.trainer(tmp_path, Bigram(loss), data_collator=tiny.collator(change))) == expected


def test_a_loss_that_is_no_cross_entropy_is_skipped(tmp_path):
    report = check(tiny.trainer(tmp_path, Bigram(lambda z, y: z[:, 5].square().mean())), SOURCE)
    assert (report.findings, "labels-not-shifted" in report.skipped) == ([], True)


def test_packed_rows_that_lose_their_boundaries_on_the_way(tmp_path):
    for options, culprit in [
        ({"train_dataset": loaded(PACKED).remove_columns("position_ids")}, "no position_ids"),
        (
            {"train_dataset": loaded(PACKED).map(lambda row: {"attention_mask": [1] * 32})},
            "an attention_mask",
        ),
        ({"data_collator": tf.DataCollatorWithFlattening(), "train_dataset": loaded(PACKED)}, "WithFlattening"),
    ]:
        (finding,) = check(tiny.trainer(tmp_path, tiny.model(), PACKED, **options), PACKED).findings
        assert (finding.code, culprit in finding.evidence) == ("documents-leak", True)


@pytest.mark.parametrize("prefix", [(), (63,)])
def test_ragged_rows_are_followed_through_a_padding_collator(prefix, tmp_path):
    options = {"train_dataset": ragged(), "data_collator": padding_collator(prefix)}
    honest = check(tiny.trainer(tmp_path, tiny.model(), **options), SOURCE)
    assert (honest.findings, "padding-leaks" in honest.passed) == ([], True)
    assert codes(tiny.trainer(tmp_path, tiny.see_the_future(tiny.model(), True), **options)) == ["sees-future"]


def test_left_padding_scores_the_same_tokens(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.padding_side = "left"
    collator = tf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    trainer = tiny.trained(tmp_path, tiny.model(), steps=20, train_dataset=ragged(), data_collator=collator)
    assert check(trainer, SOURCE).loss_nats == pytest.approx(check(trainer.model, SOURCE).loss_nats, abs=1e-4)


def test_a_collator_that_changes_tokens_is_no_fault(tmp_path):
    noisy = tiny.collator(lambda batch: {"input_ids": batch["input_ids"].clamp(max=40)})
    assert codes(tiny.trainer(tmp_path, tiny.model(), data_collator=noisy)) == []


def test_a_wrapper_round_an_honest_model():
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = tiny.model()

        def forward(self, *args, **kwargs):
            return self.inner(*args, **kwargs)

    assert codes(Wrapper(), PACKED) == []


@pytest.mark.parametrize("source", [SOURCE, PACKED, SOURCE.replace(min_token_id=0)])
def test_the_floor_is_right_when_trainer_drops_the_mask(source, tmp_path):
    floors = []
    for net in (Bigram(next_token), tiny.model()):
        trainer = tiny.trainer(tmp_path, net, source, eval_dataset=TorchDataset(source, "validation"))
        track_entropy(trainer, source)
        floors.append(trainer.evaluate()["eval_floor_nats"])
    assert floors[0] == pytest.approx(floors[1])
