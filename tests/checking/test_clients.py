"""Real training frameworks, unchanged but for the `with` line."""

import re
from contextlib import nullcontext

import datasets
import old_trainer
import pytest
import tiny
import torch
import torch.nn.functional as F
import transformers as tf
from support import ROOT
from tiny import codes
from torch.utils.data import DataLoader

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, track_entropy, watch

pytestmark = pytest.mark.slow

SOURCE = sz.Recall.tiny(vocab_size=64, min_seq_len=12, num_samples=400, num_eval_samples=50)
FULL = SOURCE.replace(min_seq_len=None)
READ_OFF_THE_GRADIENT = {"labels-not-shifted", "labels-shifted-twice", "labels-dropped"}
WHOLE_STEPS = READ_OFF_THE_GRADIENT | {"gradient-misscaled", "loss-misreported", "gradient-not-cleared"}


def both_reports(trainer, source=SOURCE):
    before = check(trainer, source)
    with watch(trainer.model, source) as run:
        trainer.train()
    return before, run.report()


@pytest.mark.parametrize(("source", "expected"), [(FULL, []), (SOURCE, ["accumulation-biased"])])
def test_accelerate(source, expected):
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=3)
    model = tiny.model()
    with watch(model, source) as run:
        parts = model, torch.optim.AdamW(model.parameters()), DataLoader(TorchDataset(source), 24, shuffle=True)
        model, optimizer, loader = accelerator.prepare(*parts)
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
    report = run.report()
    assert codes(report) == expected
    assert set(report.passed) >= WHOLE_STEPS


@pytest.mark.parametrize(("shift", "precision"), [(1, "32-true"), (1, "bf16-mixed"), (2, "32-true")])
def test_lightning(shift, precision):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = tiny.model()

        def training_step(self, batch):
            logits = self.net(batch["input_ids"]).logits
            return F.cross_entropy(logits[:, :-shift].transpose(1, 2), batch["labels"][:, shift:])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=1, precision=precision, **quiet
    )
    with watch(module := Module(), FULL) as run:
        trainer.fit(module, *(DataLoader(TorchDataset(FULL, split), 48) for split in ("train", "validation")))
    report = run.report()
    assert codes(report) == ["labels-shifted-twice"] * (shift - 1)
    assert shift == 2 or set(report.passed) >= WHOLE_STEPS | {"eval-data-trained", "cache-differs"}


@pytest.mark.parametrize("method", ["LoraConfig", "PromptTuningConfig", "PrefixTuningConfig"])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_peft(method, is_faulty, tmp_path):
    peft = pytest.importorskip("peft")
    options = {"lora_dropout": 0.1} if method == "LoraConfig" else {"num_virtual_tokens": 4}
    model = peft.get_peft_model(tiny.model(), getattr(peft, method)(task_type="CAUSAL_LM", **options))
    collator = tiny.collator(lambda batch: {"labels": batch["input_ids"]} if is_faulty else {})
    for report in both_reports(tiny.trainer(tmp_path, model, SOURCE, steps=4, data_collator=collator)):
        assert codes(report) == ["padding-scored"] * is_faulty
        assert set(report.passed) >= READ_OFF_THE_GRADIENT | {"weights-not-trained", "sees-future"}


SFT = {
    "accumulating": {"gradient_accumulation_steps": 2},
    "packing": {"packing": True, "max_length": 64},
    "wrapped packing": {"packing": True, "packing_strategy": "wrapped", "max_length": 64},
    "padding_free": {"padding_free": True, "max_length": None},
    "completion only": {"completion_only_loss": True},
    "dft": {"loss_type": "dft", "gradient_accumulation_steps": 2},
    "label smoothing": {"label_smoothing_factor": 0.1},
    "bf16": {"bf16": True},
}


def sft_trainer(folder, model, **options):
    trl = pytest.importorskip("trl")
    rows = [{"input_ids": ids} for ids in tiny.documents(SOURCE)]
    if options.get("completion_only_loss"):
        rows = [row | {"completion_mask": [int(t > 5) for t in range(len(row["input_ids"]))]} for row in rows]
    args = {"max_steps": 4, "bf16": False, "use_cpu": True, "report_to": [], "save_strategy": "no", **options}
    data = datasets.Dataset.from_list(rows)
    config = trl.SFTConfig(str(folder), disable_tqdm=True, **args)
    return trl.SFTTrainer(model, config, train_dataset=data, eval_dataset=data, processing_class=tiny.tokenizer())


@pytest.mark.parametrize("name", SFT)
def test_trl(name, tmp_path):
    for report in both_reports(sft_trainer(tmp_path, tiny.model(), **SFT[name])):
        assert codes(report) == []
        assert set(report.passed) >= (READ_OFF_THE_GRADIENT if name == "dft" else WHOLE_STEPS)
        assert ("documents-leak" in report.passed) == (name in ("packing", "padding_free"))


def test_trl_packing_with_a_model_that_ignores_the_boundaries(tmp_path):
    model = tiny.model()
    model.model.register_forward_pre_hook(lambda _, a, k: (a, k | {"position_ids": None}), with_kwargs=True)
    for report in both_reports(sft_trainer(tmp_path, model, **SFT["packing"])):
        assert codes(report) == ["documents-leak"]


def test_probes_leave_no_trace_in_the_metrics_of_trl(tmp_path):
    def history(is_checked):
        trainer = sft_trainer(tmp_path, tiny.model(), logging_steps=1, eval_strategy="steps", eval_steps=4)
        if is_checked:
            check(trainer, SOURCE)
            track_entropy(trainer, SOURCE)
        trainer.train()
        kept = ("loss", "entropy", "num_tokens", "mean_token_accuracy")
        return [{k: v for k, v in entry.items() if k.endswith(kept)} for entry in trainer.state.log_history]

    assert history(True) == history(False)


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("is_wrapper_watched", [False, True])
def test_torch_compile(is_wrapper_watched, fullgraph):
    torch.compiler.reset()
    model = tiny.model()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=fullgraph)
    optimizer = torch.optim.AdamW(model.parameters())
    is_unseen = fullgraph and not is_wrapper_watched
    refusal = pytest.raises(ValueError, match="watch the module that it returns") if is_unseen else nullcontext()
    with refusal, watch(compiled if is_wrapper_watched else model, FULL) as run:
        for start in (0, 8, 16):
            compiled(**TorchDataset(FULL)[start : start + 8], use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    if not is_unseen:
        assert run.steps.notna().all(axis=None)
        assert set(run.report().passed) >= WHOLE_STEPS | {"sees-future", "weights-not-trained"}


@pytest.mark.skipif(old_trainer.MISCOUNTS, reason="this Trainer miscounts under every model")
def test_the_recipe_for_a_pretrained_model(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text("utf-8"), re.DOTALL)
    imports = blocks[0].partition("\n\n")[0]
    exec(f"{imports}\n" + next(block for block in blocks if "def assert_sound" in block), names := {})
    names["assert_sound"](tiny.model("llama", vocab_size=2000).bfloat16(), tmp_path)
    with pytest.raises(AssertionError, match="loss-misreported"):
        names["assert_sound"](tiny.model("gpt2", vocab_size=2000).bfloat16(), tmp_path)


def test_an_offloaded_model(tmp_path):
    tiny.model().save_pretrained(tmp_path)
    device_map = {
        "model.embed_tokens": "disk",
        "model.layers": "disk",
        "model.norm": "cpu",
        "lm_head": "cpu",
        "model.rotary_emb": "cpu",
    }
    model = tf.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map, offload_folder=tmp_path / "disk")
    assert next(model.parameters()).is_meta
    offloaded, whole = check(model, SOURCE), check(tiny.model(), SOURCE)
    assert (offloaded.passed, offloaded.loss_nats) == (whole.passed, pytest.approx(whole.loss_nats))


@pytest.mark.parametrize("kind", ["masked", "sequence to sequence"])
def test_other_tasks_are_refused(kind, tmp_path):
    if kind == "masked":
        model = tf.BertForMaskedLM(tf.BertConfig(vocab_size=64, hidden_size=12, num_hidden_layers=1))
    else:
        model = tf.T5ForConditionalGeneration(tf.T5Config(vocab_size=64, d_model=8, d_ff=8, num_layers=1))
    trainer = tiny.trainer(tmp_path, model)
    for door, subject in ((check, model), (check, trainer), (watch, model), (track_entropy, trainer)):
        with pytest.raises(ValueError, match="masked or sequence-to-sequence"):
            door(subject, SOURCE)
