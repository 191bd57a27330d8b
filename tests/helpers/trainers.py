"""Faults and honest oddities under a Trainer, for any architecture. Each is a function of the model and the source."""

import tiny
import torch
import torch.nn.functional as F
import transformers as tf
from torch.utils.checkpoint import checkpoint
from torch.utils.data import ConcatDataset, Subset

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, watch

PADDED = sz.Recall.tiny(vocab_size=64, min_seq_len=12, num_samples=2000, num_eval_samples=100)
FULL = PADDED.replace(min_seq_len=None)
PACKED = PADDED.replace(min_seq_len=8, packed=True)
WITH_EOS = PADDED.replace(eos_token_id=0)


class CountingPadding(tf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs, num_items_in_batch=inputs["labels"].numel()).loss


class ClippingEachBatch(tf.Trainer):
    def training_step(self, model, *args, **kwargs):
        loss = super().training_step(model, *args, **kwargs)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        return loss


class LeavingTrainingMode(tf.Trainer):
    def compute_loss(self, model, *args, **kwargs):
        return super().compute_loss(model.eval() if self.state.global_step else model, *args, **kwargs)


def untied(net):
    net.get_output_embeddings().weight = torch.nn.Parameter(net.get_input_embeddings().weight.detach().clone())


class LosingTheCount(tf.Trainer):
    def training_step(self, model, inputs, num_items_in_batch=None):
        return super().training_step(model, inputs)


class IgnoringTheCount(tf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs).loss


def on_embeddings(change):
    def plant(net):
        net.get_input_embeddings().register_forward_hook(lambda module, _, states: change(states, module.training))

    return plant


def on_arguments(change):
    return lambda net: net.base_model.register_forward_pre_hook(lambda _, a, k: (a, k | change(k)), with_kwargs=True)


def restarting_in_the_cache(net):
    turn = net.base_model.rotary_emb.forward
    net.base_model.rotary_emb.forward = lambda states, position_ids: turn(states, position_ids - position_ids[:, :1])


def checkpointed(reentrant):
    def plant(net):
        net.get_input_embeddings().requires_grad_(False)
        layer = net.base_model.layers[0]
        forward = layer.forward
        layer.forward = lambda h, *a, **k: checkpoint(lambda h: forward(h, *a, **k), h, use_reentrant=reentrant)

    return plant


def left_padded(batch):
    order = batch["attention_mask"].argsort(dim=1, stable=True)
    batch = {name: values.gather(1, order) for name, values in batch.items()}
    return batch | {"labels": batch["labels"].masked_fill(batch["attention_mask"].cumsum(1) == 1, -100)}


def with_z_loss(outputs, labels, num_items_in_batch=None):
    loss = F.cross_entropy(outputs.logits.transpose(1, 2), tiny.shifted(labels))
    return loss + 1e-3 * outputs.logits.logsumexp(-1).square().mean()


def accumulating(batches):
    return {"gradient_accumulation_steps": batches, "per_device_train_batch_size": 32 // batches}


def reports(
    folder, architecture="llama", seed=0, steps=3, source=PADDED, *, plant=None, edit=None, rows=None, config=(), **rest
):
    """What `check` says before training, `watch` of the training, and `check` after it."""
    source = source.replace(seed=seed)
    net = tiny.model(architecture, seed, **dict(config))
    if plant:
        plant(net)
    if edit:
        rest["data_collator"] = tiny.collator(edit)
    if rows:
        rest["train_dataset"] = rows(source)
    trainer = tiny.trainer(folder, net, source, steps=steps, **rest | {"args": {"seed": seed, **rest.get("args", {})}})
    before = check(trainer, source)
    with watch(net, source) as run:
        trainer.train()
    return before, run.report(), check(trainer, source)


def expected_codes(name):
    """For each of the three `reports` of a case."""
    if name == "gradient-misscaled":  # The Trainer also logs the loss that it misscales, which only `check` sees.
        return [[name, "loss-misreported"], [name], [name, "loss-misreported"]]
    return [[name] if name in FAULTS else []] * 3


FAULTS = {
    "non-finite": {"plant": lambda net: net.get_output_embeddings().weight.data[3].fill_(torch.nan)},
    "eval-not-repeatable": {"plant": on_embeddings(lambda h, _: F.dropout(h, 0.1))},
    "sees-future": {"plant": on_embeddings(lambda h, training: h + 0.01 * h.flip(1) * training)},
    "rows-leak": {"plant": on_embeddings(lambda h, _: h + 0.1 * h.mean(0))},
    "padding-leaks": {"edit": left_padded, "plant": on_arguments(lambda _: {"attention_mask": None})},
    "documents-leak": {"source": PACKED, "edit": lambda batch: {"attention_mask": torch.ones_like(batch["labels"])}},
    "ignores-context": {"config": {"num_hidden_layers": 0}},
    "ignores-order": {"source": FULL, "plant": lambda net: net.base_model.rotary_emb.inv_freq.zero_()},
    "cache-differs": {"plant": restarting_in_the_cache},
    "labels-not-shifted": {"compute_loss_func": tiny.unshifted_loss},
    "labels-shifted-twice": {"edit": lambda batch: {"labels": tiny.shifted(batch["labels"])}},
    "padding-scored": {"edit": lambda batch: {"labels": batch["input_ids"]}},
    "labels-dropped": {
        "source": WITH_EOS,
        "edit": lambda b: {"labels": b["labels"].masked_fill(b["labels"] == 0, -100)},
    },
    "accumulation-biased": {"kind": LosingTheCount, "args": accumulating(4)},
    "gradient-misscaled": {"source": FULL, "kind": IgnoringTheCount, "args": accumulating(4)},
    "loss-misreported": {"kind": CountingPadding},
    "gradient-not-cleared": {"plant": lambda net: setattr(net, "zero_grad", lambda: None)},
    "weights-not-trained": {"plant": checkpointed(reentrant=True)},
    "clipping-misplaced": {"kind": ClippingEachBatch, "args": accumulating(2)},
    "trains-in-eval-mode": {"kind": LeavingTrainingMode, "config": {"attention_dropout": 0.1}},
    "weights-untied": {"plant": untied, "config": {"tie_word_embeddings": True}},
    "data-repeated": {
        "rows": lambda source: Subset(TorchDataset(source), [*range(160)] * 2),
        "args": {"max_steps": 10},
    },
    "eval-data-trained": {"rows": lambda s: ConcatDataset([TorchDataset(s), *[TorchDataset(s, "test")] * 2])},
}

HONEST = {
    "plain": {},
    "packed": {"source": PACKED, "args": accumulating(2)},
    "with EOS": {"source": WITH_EOS, "args": accumulating(4)},
    "left padding": {"edit": left_padded},
    "tied": {"config": {"tie_word_embeddings": True}},
    "wide, tied and barely learning": {
        "config": {"tie_word_embeddings": True, "hidden_size": 256},
        "args": {"learning_rate": 1e-7, "max_steps": 5},
    },
    "dropout": {"architecture": "neox", "config": {"hidden_dropout": 0.3, "attention_dropout": 0.3}},
    "bf16": {"args": {"bf16": True, **accumulating(2)}},
    "weights in bf16": {"plant": lambda net: net.bfloat16()},
    "label smoothing": {"args": {"label_smoothing_factor": 0.2}},
    "z-loss": {"compute_loss_func": with_z_loss},
    "soft cap": {"architecture": "gemma2", "config": {"head_dim": 16, "final_logit_softcapping": 5.0}},
    "router loss": {"architecture": "mixtral", "config": {"router_aux_loss_coef": 0.1}},
    "router loss in bf16": {"architecture": "mixtral", "args": {"bf16": True, **accumulating(2)}},
    "state space": {"architecture": "mamba", "config": {"state_size": 4}},
    "padded vocabulary": {"config": {"vocab_size": 128}},
    "checkpointing": {"plant": checkpointed(reentrant=False)},
    "warm-up": {"args": {"warmup_steps": 10}},
    "NEFTune": {"args": {"neftune_noise_alpha": 5}},
    "an epoch's short last step": {"source": PADDED.replace(num_samples=43), "args": accumulating(4)},
    "epochs over a subset": {"rows": lambda source: Subset(TorchDataset(source), range(80))},
}
