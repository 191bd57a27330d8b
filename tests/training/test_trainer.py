import math

import datasets
import example_check
import pytest
import tiny
import torch
import transformers as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import PACKED, SOURCE
from torch.utils.tensorboard import SummaryWriter
from torchrun_launch import torchrun

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, track_entropy

pytestmark = pytest.mark.slow

RECALL = sz.Recall.tiny(vocab_size=64, min_seq_len=8, eos_token_id=0, num_eval_samples=101)
FIGURES = ("eval_floor_nats", "eval_excess_nats", "eval_gap_closed")


def classifier(vocab_size, length, **config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return tf.BertForSequenceClassification(
        tf.BertConfig(vocab_size=vocab_size, max_position_embeddings=length, **sizes, **config)
    )


@pytest.fixture(scope="module")
def bert_tokenizer():
    return tf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


@pytest.mark.downloads
@pytest.mark.parametrize("form", ["cached", "streamed", "exported", "torch"])
def test_every_config_trains_in_every_form(source, form, tmp_path, bert_tokenizer):
    if "vocab_size" in source.params():
        source = source.replace(vocab_size=64, seq_len=24)
    if form == "exported":
        sz.export(source, tmp_path / "data")
        dataset = datasets.load_dataset(str(tmp_path / "data"), split="train")
    else:
        dataset = (
            TorchDataset(source)
            if form == "torch"
            else sz.load_dataset(source, split="train", streaming=form == "streamed")
        )

    collator = tf.default_data_collator
    if isinstance(source, sz.DomainText):
        net, collator = classifier(len(bert_tokenizer), 64), tf.DataCollatorWithPadding(bert_tokenizer)
        if form == "torch":
            dataset = [{**bert_tokenizer(row["text"]), "label": row["label"]} for row in dataset]
        else:
            dataset = dataset.map(lambda rows: bert_tokenizer(rows["text"]), batched=True)
    elif isinstance(source, sz.Chat):
        tokenizer, net = sz.tiny_tokenizer(), tiny.model(vocab_size=512)
        collator = tf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        dataset = [tokenizer.apply_chat_template(row["messages"], return_dict=True) for row in dataset]
    else:
        net = (
            classifier(64, 24, num_labels=source.num_classes) if isinstance(source, sz.Classification) else tiny.model()
        )
    before = [parameter.clone() for parameter in net.parameters()]
    result = tiny.trainer(tmp_path, net, steps=3, train_dataset=dataset, data_collator=collator).train()
    assert 0.1 < result.training_loss < math.log(512 if isinstance(source, sz.Chat) else 64) + 0.1
    assert not torch.equal(before[0], next(net.parameters()))


@pytest.mark.parametrize("noise", [0, 0.15])
def test_a_tiny_classifier_reaches_the_marker_rule(noise, tmp_path):
    source = sz.Classification(label_noise=noise, num_samples=20_000)
    trainer = tiny.trained(tmp_path, classifier(1000, 32), source, steps=500, args={"learning_rate": 0.003})
    rows = source.rows("test", range(1000))
    rule = ((rows["input_ids"] == source.marker_ids[1]).any(axis=1) == rows["labels"]).mean()
    learnt = (trainer.predict(TorchDataset(source, "test")).predictions.argmax(axis=1) == rows["labels"]).mean()
    assert learnt == pytest.approx(rule, abs=0.02)


@pytest.mark.parametrize(
    "source",
    [SOURCE, PACKED, RECALL, RECALL.replace(packed=True, eos_token_id=1)],
    ids=["padded", "packed", "recall with EOS", "packed with EOS"],
)
def test_the_figures_are_right_and_reach_the_history_and_tensorboard(source, tmp_path):
    reporter = tf.integrations.TensorBoardCallback(SummaryWriter(str(tmp_path / "board")))
    args = {"eval_strategy": "steps", "eval_steps": 2}
    trainer = tiny.trainer(
        tmp_path,
        tiny.model(),
        source,
        steps=6,
        args=args,
        eval_dataset=TorchDataset(source, "test"),
        callbacks=[reporter],
    )
    track_entropy(trainer, source)
    track_entropy(trainer, source)
    trainer.train()
    logs = [entry for entry in trainer.state.log_history if any(name in entry for name in FIGURES)]
    assert [entry["step"] for entry in logs] == [2, 4, 6]
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    for name in FIGURES:
        assert [event.value for event in board.Scalars(name.replace("_", "/", 1))] == pytest.approx(
            [entry[name] for entry in logs]
        )

    batch = TorchDataset(source, "test")[:]
    loss = trainer.model.eval()(**batch, use_cache=False).loss.item()
    scored = batch.pop("labels")[:, 1:].numpy() != -100
    floor = -source.log_prob(**batch)[:, 1:][scored].mean()
    unigram = -source.unigram_log_prob(batch["input_ids"])[:, 1:][scored].mean()
    assert [logs[-1][name] for name in FIGURES] == pytest.approx(
        [floor, loss - floor, (unigram - loss) / (unigram - floor)], abs=1e-4
    )


def test_tracking_leaves_the_run_bit_identical(tmp_path):
    def weights(tracked):
        args = {"eval_strategy": "steps", "eval_steps": 3}
        stream = sz.load_dataset(SOURCE, split="validation", streaming=True)
        trainer = tiny.trainer(
            tmp_path, tiny.model("neox", hidden_dropout=0.2), steps=10, args=args, eval_dataset=stream
        )
        if tracked:
            track_entropy(trainer, SOURCE)
        trainer.train()
        assert any("eval_floor_nats" in entry for entry in trainer.state.log_history) == tracked
        return [tensor.tolist() for tensor in trainer.model.state_dict().values()]

    assert weights(True) == weights(False)


def test_named_evaluation_sets_foreign_rows_and_no_gap(tmp_path):
    source = sz.Zipf(vocab_size=60, seq_len=8, num_eval_samples=50)
    sets = {
        "ours": TorchDataset(source, "test"),
        "foreign": TorchDataset(source.replace(vocab_size=64, zipf_param=0), "test"),
    }
    trainer = tiny.trainer(tmp_path, tiny.model(), source, eval_dataset=sets)
    track_entropy(trainer, source)
    assert {name for name in trainer.evaluate() if "nats" in name or "gap" in name} == {
        "eval_ours_floor_nats",
        "eval_ours_excess_nats",
    }


def test_two_processes(tmp_path):
    ranks = torchrun("torchrun_worker.py", tmp_path)
    everything = sorted(SOURCE.rows("train", range(48))["input_ids"].tolist())
    for form in ("torch", "cached", "streamed"):
        runs = [rank[form] for rank in ranks]
        for start in range(0, len(runs[0]["unbroken"]), 24):
            assert sorted(row for run in runs for row in run["unbroken"][start : start + 24]) == everything
        for run in runs:
            assert run["resumed"] == run["unbroken"][run["skipped"] :] != []

    alone = tiny.trainer(tmp_path, tiny.model(), eval_dataset=TorchDataset(SOURCE, "validation"))
    track_entropy(alone, SOURCE)
    expected = alone.evaluate()
    for rank in ranks:
        assert [rank["metrics"][name] for name in FIGURES] == pytest.approx(
            [expected[name] for name in FIGURES], abs=1e-5
        )
    assert ranks[0]["verdict"] == "undertrained"


def test_the_example_prints_both_reports_and_draws_them(capsys):
    figure = example_check.loss_figure()
    out = capsys.readouterr().out
    assert out.index("Verdict: ok") < out.index("Verdict: broken") < out.index("labels-shifted-twice (proof)")
    assert [line.get_label() for line in figure.axes[0].lines[:2]] == ["ok", "broken: labels-shifted-twice"]
