"""Pairs of runs that ought to be the same, honest or with a planted fault."""

import copy
from contextlib import nullcontext

import tiny
import torch
import torch.nn.functional as F
from loops import Switch
from torch.utils.checkpoint import checkpoint

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, compare, watch

SOURCE = sz.Recall.tiny(vocab_size=64, min_seq_len=12, num_samples=20_000)
ROWS = 16


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, states):
        return states.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 1.1 * gradient


class Training:
    """`way` names what differs from the plain loop."""

    def __init__(
        self,
        way="",
        *,
        steps,
        seed=0,
        architecture="llama",
        layers=1,
        precision=None,
        dropout=0.0,
        rate=0.01,
        max_norm=5,
    ):
        self.way, self.precision, self.source = Switch(way), precision, SOURCE.replace(seed=seed)
        self.max_norm = max_norm
        self.model = tiny.model(architecture, seed, num_hidden_layers=layers, **_dropout(architecture, dropout))
        self.model.to(torch.bfloat16 if precision == "bf16 weights" else torch.float32)
        decay = 0 if self.way == "no weight decay" else 0.01
        self.optimizer = torch.optim.AdamW(self.model.parameters(), rate, weight_decay=decay)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0.1, steps)
        self.scaler = torch.GradScaler("cpu", enabled=self.way in ("a gradient scaler", "clips before unscaling"))
        body = self.model.base_model
        for layer in body.h if architecture == "gpt2" else body.layers:
            if self.way in ("checkpointed", "redraws dropout"):
                layer.forward = _checkpointed(layer.forward, keeps_random_state=self.way == "checkpointed")
            if self.way == "a wrong backward":
                layer.mlp.register_forward_hook(lambda module, args, states: WrongBackward.apply(states))

    def run(self, numbers):
        with watch(self.model, self.source) as run:
            for number in numbers:
                self.step(TorchDataset(self.source)[ROWS * number : ROWS * (number + 1)])
        self.way.assert_matched()
        return run

    def step(self, batch):
        if self.way == "rows reversed":
            batch = {name: values.flip(0) for name, values in batch.items()}
        tokens = (batch["labels"][:, 1:] != -100).sum()
        count = 4 if self.way in ("accumulated", "a mean of means") else 1
        for part in torch.arange(ROWS).chunk(count):
            width = batch["attention_mask"][part].sum(1).max()
            ids, mask, labels = (batch[name][part, :width] for name in ("input_ids", "attention_mask", "labels"))
            with torch.autocast("cpu", torch.bfloat16) if self.precision == "bf16 autocast" else nullcontext():
                logits = self.model(ids, attention_mask=mask, use_cache=False).logits.float()
            total = F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="sum")
            divisor = count * (labels[:, 1:] != -100).sum() if self.way == "a mean of means" else tokens
            self.scaler.scale(total / divisor).backward()
        if self.way != "clips before unscaling":
            self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.max_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update(), self.schedule.step(), self.optimizer.zero_grad()


def _dropout(architecture, rate):
    if architecture == "gpt2":
        return {"resid_pdrop": rate, "embd_pdrop": 0, "attn_pdrop": 0}
    return {"attention_dropout": rate}


def _checkpointed(forward, keeps_random_state):
    return lambda *a, **k: checkpoint(forward, *a, use_reentrant=False, preserve_rng_state=keeps_random_state, **k)


def resumed(loses=None, *, start, steps, **options):
    """The second part of a run that stopped before step `start`."""
    first = Training(steps=steps, **options)
    first.run(range(start))
    random_state = torch.get_rng_state()
    second = Training(steps=steps, **options)
    rate = second.optimizer.param_groups[0]["lr"]
    for name, part in {"weights": "model", "moments": "optimizer", "schedule": "schedule"}.items():
        if loses != name:
            getattr(second, part).load_state_dict(copy.deepcopy(getattr(first, part).state_dict()))
    second.optimizer.param_groups[0]["lr"] = rate if loses == "schedule" else first.optimizer.param_groups[0]["lr"]
    torch.set_rng_state(random_state)
    return second.run(range(steps - start) if loses == "place" else range(start, steps))


def comparison(name, *, steps=8, **options):
    if name in ("checkpointed", "redraws dropout") or name.startswith("resume"):
        options["dropout"] = 0.1
    plain = Training(steps=steps, **options).run(range(steps))
    if name.startswith("resume"):
        loses = name.partition(" without its ")[2]
        return compare(plain, resumed(loses, start=steps // 2, steps=steps, **options), start=steps // 2)
    return compare(plain, Training(name, steps=steps, **options).run(range(steps)))


HONEST = ("resume", "accumulated", "checkpointed", "a gradient scaler", "rows reversed")

FAULTS = {
    "resume without its weights": "weight_norm",
    "resume without its moments": "update_norm",
    "resume without its schedule": "learning_rate",
    "resume without its place": "rows_digest",
    "a wrong backward": "gradient_norm",
    "redraws dropout": "gradient_norm",
    "clips before unscaling": "gradient_norm",
    "a mean of means": "gradient_norm",
}
"""For each, the figure that parts first. A resume does so at its first step, and the others at step 0."""
