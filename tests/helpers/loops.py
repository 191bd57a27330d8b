"""A hand-written decoder and training loop, each with switches that plant a fault or an honest oddity."""

import copy
import math
from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import synthetic_zipf as sz

FULL = sz.Recall.tiny()
PADDED = sz.Recall.tiny(min_seq_len=12)
PACKED = sz.Recall.tiny(min_seq_len=8, packed=True)
WITH_EOS = sz.Recall.tiny(min_seq_len=12, eos_token_id=0)


class Switch(str):
    """The name of a quirk or a habit. It knows whether any code asked for it, so that a misspelt one fails."""

    was_matched = False
    __hash__ = str.__hash__

    def __eq__(self, other):
        is_equal = str(self) == other
        self.was_matched |= is_equal
        return is_equal

    def __ne__(self, other):
        return not self == other

    def assert_matched(self):
        assert self.was_matched or not self, f"Nothing is planted under the name {self!r}."


class Decoder(nn.Module):
    """One block with learnt positions. `quirk` names what is odd about it."""

    def __init__(self, quirk=None, vocab_size=32, width=32):
        super().__init__()
        self.quirk = quirk = Switch(quirk or "")
        self.tokens, self.places = nn.Embedding(vocab_size, width), nn.Embedding(128, width)
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(4 if quirk in EXPERTS else 1))
        self.head = nn.Linear(width, vocab_size)
        if quirk in EXPERTS:
            self.router = nn.Linear(width, 4)
            self.router.bias.data[3] = -100
        if quirk == "a layer in a plain list":
            self.experts = [self._modules.pop("experts")[0]]
        if quirk == "batch norm":
            self.batch_norm = nn.BatchNorm1d(width)
        if quirk == "zero-initialised":
            for tensor in (self.out.weight, self.head.weight, self.qkv.weight[:width], self.qkv.bias):
                tensor.data.zero_()
        if quirk == "drops gradients":
            self.tokens.requires_grad_(False), self.places.requires_grad_(False)

    def forward(self, idx, targets=None, attention_mask=None, position_ids=None, past_key_values=None):
        quirk, start = self.quirk, past_key_values[0].shape[2] if past_key_values else 0
        columns = torch.arange(start + idx.shape[1], device=idx.device)
        if position_ids is None:
            position_ids = (columns[start:] - start * (quirk == "cache forgets positions"))[None]
        h = self.tokens(idx) + self.places(position_ids * (quirk != "no positions"))
        allowed = (columns <= columns[start:, None])[None]
        if quirk == "one position peeks" and len(columns) > 18 > start + 1:
            allowed[0, 17 - start, 18] = True
        if quirk == "short window":
            allowed = allowed & (columns > columns[start:, None] - 3)
        if quirk == "causal in evaluation only" and self.training:
            allowed = torch.ones_like(allowed)
        if not start and quirk != "ignores boundaries":
            document = ((position_ids == 0) & position_ids.any()).cumsum(1)
            allowed = allowed & (document[:, None] == document[..., None])
        if quirk != "ignores the mask" and attention_mask is not None:
            allowed = allowed & attention_mask.bool()[:, None] | (columns == columns[:, None])
        if quirk == "batch norm":
            h = self.batch_norm(h.transpose(1, 2)).transpose(1, 2)
        if quirk == "positions down the batch":
            h = h + self.places.weight[: len(h), None]
        if quirk == "rows mix":
            h = h + 0.01 * h.roll(1, 0)
        if quirk == "faint leak":
            h = h + 1e-3 * h.mean(1, keepdim=True)
        if quirk == "peeks at ids":
            h = h + 0.1 * (idx.roll(-1, 1) % 2 * (columns[start:] < columns[-1]))[..., None]
        if quirk == "drops gradients":
            h, cache = checkpoint(lambda h: self.attend(h, allowed, None)[0], h, use_reentrant=True), None
        else:
            h, cache = self.attend(h, allowed, past_key_values)
        h = h + self.feed(F.dropout(h, 0.1, quirk == "dropout always" or self.training))
        logits = self.head(h)
        logits = 5 * torch.tanh(logits / 5) if quirk == "soft cap" else logits
        loss = None if targets is None else F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
        result = loss if quirk == "returns only the loss" and targets is not None else (logits, loss, cache)
        quirk.assert_matched()
        return result

    def attend(self, h, allowed, past):
        q, k, v = self.qkv(self.norm(h)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        k, v = (torch.cat(pair, 2) for pair in zip(past, (k, v), strict=True)) if past else (k, v)
        mixed = F.scaled_dot_product_attention(q, k, v, allowed[:, None]).transpose(1, 2).flatten(2)
        mixed = self.out(mixed.detach() if self.quirk == "detaches" else mixed)
        return h + mixed * (self.quirk != "no attention"), (k, v)

    def feed(self, h):
        if self.quirk not in EXPERTS:
            return F.gelu(self.experts[0](h))
        flat = h.flatten(0, 1)
        gates, choices = self.router(flat).softmax(-1).max(-1)
        fed = torch.zeros_like(flat)
        for number, expert in enumerate(self.experts):
            chosen = (choices == number).nonzero()[: len(flat) // 4 if self.quirk == "expert capacity" else None, 0]
            if len(chosen):
                fed[chosen] = (F.dropout(expert(flat[chosen]), 0.1, self.training) * gates[chosen, None]).to(fed)
        return fed.view_as(h)


EXPERTS = ("idle expert", "expert capacity")


class Recurrent(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.tokens, self.head = nn.Embedding(32, 32), nn.Linear(32, 32)
        self.cell = nn.LSTM(32, 32, batch_first=batch_first)

    def forward(self, idx, **unused):
        return self.head(self.cell(self.tokens(idx))[0]), None


class LossOnly(Decoder):
    def __init__(self):
        super().__init__("returns only the loss")

    def forward(self, idx, targets, **extras):
        return super().forward(idx, targets, **extras)


CONVENTIONS = ("states first", "vocabulary first", "cuts", "only the loss", "cuts, and only the loss")


class Conventions(Decoder):
    """Honest ways to take ids and give logits."""

    def __init__(self, convention):
        super().__init__()
        assert convention in CONVENTIONS
        self.convention = convention
        self.turn = nn.Parameter(torch.ones((), dtype=torch.cfloat))

    def forward(self, ids):
        states = []
        with self.head.register_forward_pre_hook(lambda _, args: states.extend(args)):
            logits = super().forward(ids[:, :-1] if "cuts" in self.convention else ids)[0]
        loss = F.cross_entropy(logits[:, : ids.shape[1] - 1].flatten(0, 1), ids[:, 1:].flatten())
        loss = loss + self.turn.abs() / 100
        if self.convention == "vocabulary first":
            return loss, logits.transpose(1, 2).contiguous()
        return loss if "only the loss" in self.convention else (loss, *states, logits)


def row_numbers(habit, source, number, size):
    """The rows of the `number`-th batch."""
    in_order = np.arange(number * size, (number + 1) * size)
    epoch = number // 4
    return {
        "shuffled epochs": np.random.default_rng(epoch).permutation(4 * size)[in_order % (4 * size)],
        "each batch twice": in_order - (number + 1) // 2 * size,
        "one batch forever": in_order % size,
        "starts again": in_order - 3 * size * (number >= 3),
        "each row twice": in_order // 2,
        "one row a batch": in_order // size,
        "with replacement": np.random.default_rng([source.seed, number]).integers(source.num_samples, size=size),
        "with replacement from a subset": np.random.default_rng([source.seed, number]).integers(200, size=size),
        "epochs over a subset": np.random.default_rng(number // 2).permutation(2 * size)[in_order % (2 * size)],
    }.get(habit, in_order) % source.num_samples


def batch_of(habit, source, number, size, device):
    split = "validation" if habit == "trains on validation" and number == 1 else "train"
    numbers = row_numbers(habit, source, number, size) % source.split_size(split)
    batch = {name: values.to(device) for name, values in sz.training.TorchDataset(source, split)[numbers].items()}
    if habit in ("left padding", "left padding with positions"):
        order = batch["attention_mask"].argsort(dim=1, stable=True)
        batch = {name: values.gather(1, order) for name, values in batch.items()}
        batch["labels"][batch["attention_mask"].cumsum(1) == 1] = -100
        if habit == "left padding with positions":
            batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    if habit == "position ids all 0":
        batch["position_ids"] = torch.zeros_like(batch["labels"])
    ids, labels = batch.pop("input_ids"), batch.pop("labels")
    if habit in ("scores every position", "masks by id"):
        labels = ids.masked_fill((ids == source.pad_token_id) & (habit == "masks by id"), -100)
    if habit == "makes both masks from the ids":
        batch["attention_mask"], labels = (ids != 0).long(), ids.masked_fill(ids == 0, -100)
    if habit == "windows of one stream":
        ids = labels = ids.flatten().roll(7 + number).view_as(ids)
        batch = {}
    if habit == "drops words":
        ids, batch = ids.masked_fill(torch.rand(ids.shape, device=device) < 0.3, 0), {}
    if habit == "masks by the input":
        labels, batch = ids.masked_fill(F.pad(batch["attention_mask"], (1, -1), value=1) == 0, -100), {}
    if habit == "drops one id":
        labels = labels.masked_fill(ids == 7, -100)
    if habit == "masks the prompt":
        labels[:, : 3 + number % 5] = -100
    if habit == "scores one token a row":
        labels[:, :-1] = -100
    if habit == "labels of other rows":
        labels = labels.roll(1, 0)
    shift = {"no shift": 0, "two shifts": 2}.get(habit, 1)
    targets = F.pad(labels, (0, 2), value=-100)[:, shift : shift + ids.shape[1] - 1]
    if habit == "rolls the labels":
        targets = labels[:, :-1].roll(-1, 1)
    extras = {} if habit == "passes only ids" else {name: values[:, :-1] for name, values in batch.items()}
    return ids[:, :-1], targets.contiguous(), extras


def loss_of(habit, model, idx, targets, extras, tokens, batches):
    count = (targets != -100).sum()
    if getattr(model, "quirk", None) == "returns only the loss":
        return model(idx, targets, **extras) * count / tokens
    if habit == "the model's own loss":
        return model(idx, targets, **extras)[1] * count / tokens
    logits = model(idx, **extras)[0].float()
    logits = {"caps the logits": 5 * torch.tanh(logits / 5), "a temperature": logits / 0.7}.get(habit, logits)
    if habit == "a temperature in place":
        logits.div_(2)
    smoothing = 0.1 * (habit == "label smoothing")
    losses = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none", label_smoothing=smoothing)
    if habit == "z-loss":
        losses = losses + 1e-2 * logits.logsumexp(-1).square() * (targets != -100)
    return {
        "mean of means": losses.sum() / count / batches,
        "not divided": losses.sum() / tokens * batches,
        "clears undivided batches": losses.sum() / tokens * batches,
        "divides the gradients": losses.sum() / tokens * batches,
        "divided twice": losses.sum() / tokens / batches,
        "counts padding": losses.mean() / batches,
        "doubled": 2 * losses.sum() / tokens,
        "a share of the loss": 0.9 * losses.sum() / tokens + 0.1 * model.head.weight.square().mean(),
        "counts first tokens": losses.sum() / (tokens + batches * len(idx)),
        "penalises all logits": losses.sum() / tokens + 1e-3 * logits.square().mean(),
        "summed": losses.sum(),
        "summed by row": losses.sum(1).mean(),
        "mean by row": (losses.sum(1) / (targets != -100).sum(1)).mean() / batches,
        "focal": (losses * (1 - (-losses).exp()).detach()).sum() / tokens,
    }.get(habit, losses.sum() / tokens)


def rate_of(habit, step, steps):
    if habit == "a schedule that ends early":
        return 0.01 * max(0, 1 - 4 * step / steps)
    if habit == "a long warm-up":
        return 1e-5 * max(0, step - 20)
    return (1e-4 if habit == "a low rate" else 0.01) * (1 - step / steps)


EVALUATIONS = {
    "evaluates": ["validation"],
    "evaluates on both": ["train", "validation"],
    "evaluates on train": ["train"],
    "stays in eval mode": ["validation"],
}


def evaluate(habit, model, source, device):
    with torch.no_grad():
        for split in EVALUATIONS[habit]:
            model.eval()(sz.training.TorchDataset(source, split)[:16]["input_ids"][:, :-1].to(device))
    model.train(habit != "stays in eval mode")


def train(model, source, habit=None, steps=4, batches=1, rows=16, autocast=None, first=0):
    """`habit` names what is odd about the loop."""
    habit = Switch(habit or "")
    device = next(model.parameters()).device
    weights = [tensor for tensor in model.parameters() if tensor.requires_grad]
    groups = {"two optimizers": [weights[:2], weights[2:]], "leaves a tensor out": [weights[1:]]}.get(habit, [weights])
    optimizers = [torch.optim.AdamW(group, lr=0.01) for group in groups]
    scaler = torch.GradScaler(
        device.type, enabled=habit in ("gradient scaler", "clips before unscaling") or autocast == torch.float16
    )
    saved = None
    for step in range(first, first + steps):
        if habit in ("resume replays", "resume goes back") and step == steps // 4 * (1 + (habit == "resume replays")):
            saved = copy.deepcopy((model.state_dict(), optimizers[0].state_dict()))
        if saved and step == steps // 2:
            model.load_state_dict(saved[0]), optimizers[0].load_state_dict(saved[1])
        back = {"resume replays": steps // 2, "resume goes back": steps // 2 - steps // 4}.get(habit, 0)
        number = (step - back * (step >= steps // 2)) * batches
        data = [batch_of(habit, source, number + i, rows // batches, device) for i in range(batches)]
        tokens = sum((targets != -100).sum() for _, targets, _ in data)
        is_short = habit == "short last step" and step % 3 == 2
        if habit == "a trial pass" and step == 0:
            loss_of(habit, model, *data[0], tokens, batches).backward()
        for batch in data[:1] if is_short else data:
            with torch.autocast(device.type, autocast) if autocast else nullcontext():
                loss = loss_of(habit, model, *batch, tokens, batches)
            if habit in ("clears for each batch", "clears undivided batches", "clears after the forward pass"):
                model.zero_grad(set_to_none=False)
            if habit != "one backward for all batches" or batch is data[-1]:
                scaler.scale(loss).backward()
            if habit == "clips each batch":
                nn.utils.clip_grad_norm_(weights, 0.01)
        if habit == "clips before unscaling":
            nn.utils.clip_grad_norm_(weights, 1)
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
            optimizer.param_groups[0]["lr"] = rate_of(habit, step - first, steps)
        for tensor in weights if habit == "divides the gradients" else ():
            tensor.grad = tensor.grad / batches
        if habit == "diverges":
            weights[-1].grad[0] = math.nan
        if habit == "clears before the step":
            model.zero_grad(set_to_none=False)
        nn.utils.clip_grad_norm_(weights, 1)
        for optimizer in optimizers:
            scaler.step(optimizer)
            if habit in ("clips after the step", "measures after the step"):
                nn.utils.clip_grad_norm_(weights, 0.01 if habit == "clips after the step" else math.inf)
            forgets = habit == "once forgets to clear" and step == 8
            if not forgets and habit not in ("never clears", "clears after the forward pass"):
                optimizer.zero_grad()
        scaler.update()
        if habit in EVALUATIONS and step == 1:
            evaluate(habit, model, source, device)
    habit.assert_matched()


def report(source=FULL, quirk=None, habit=None, *, seed=0, device="cpu", dtype=None, model=None, **options):
    torch.manual_seed(seed)
    source = source.replace(seed=seed)
    model = (model() if model else Decoder(quirk, source.vocab_size)).to(device, dtype)
    with sz.training.watch(model, source) as run:
        train(model, source, habit, **options)
    return run.report()


FAULTS = {
    "one position peeks": ("sees-future", {"quirk": "one position peeks"}),
    "causal in evaluation only": ("sees-future", {"quirk": "causal in evaluation only"}),
    "peeks at ids": ("sees-future", {"quirk": "peeks at ids"}),
    "batch norm": ("sees-future rows-leak", {"quirk": "batch norm"}),
    "positions down the batch": ("rows-leak", {"quirk": "positions down the batch"}),
    "rows mix": ("rows-leak", {"quirk": "rows mix"}),
    "expert capacity": ("rows-leak", {"quirk": "expert capacity"}),
    "time first by mistake": ("rows-leak ignores-context", {"model": lambda: Recurrent(batch_first=False)}),
    "left padding": ("padding-leaks", {"source": PADDED, "habit": "left padding"}),
    "mask ignored": ("padding-leaks", {"source": PADDED, "habit": "left padding", "quirk": "ignores the mask"}),
    "boundaries ignored": ("documents-leak", {"source": PACKED, "quirk": "ignores boundaries"}),
    "boundaries not passed": ("documents-leak", {"source": PACKED, "habit": "passes only ids"}),
    "starts scored": ("documents-leak", {"source": PACKED, "habit": "scores every position"}),
    "no attention": ("ignores-context", {"quirk": "no attention"}),
    "no positions": ("ignores-order", {"quirk": "no positions"}),
    "cache forgets positions": ("cache-differs", {"quirk": "cache forgets positions"}),
    "dropout always": ("eval-not-repeatable", {"quirk": "dropout always"}),
    "no shift": ("labels-not-shifted", {"source": PADDED, "habit": "no shift"}),
    "no shift, out of sight": ("labels-not-shifted", {"habit": "no shift", "quirk": "returns only the loss"}),
    "two shifts, and never any logits": ("labels-shifted-twice", {"habit": "two shifts", "model": LossOnly}),
    "position ids all 0": ("ignores-order", {"habit": "position ids all 0"}),
    "clears before the step": ("weights-not-trained", {"habit": "clears before the step"}),
    "labels of other rows": ("labels-not-shifted", {"habit": "labels of other rows"}),
    "two shifts": ("labels-shifted-twice", {"source": PACKED, "habit": "two shifts"}),
    "padding scored": ("padding-scored", {"source": PADDED, "habit": "scores every position"}),
    "pad equals EOS": ("labels-dropped", {"source": WITH_EOS, "habit": "masks by id"}),
    "EOS masked as padding": ("labels-dropped", {"source": WITH_EOS, "habit": "makes both masks from the ids"}),
    "one id dropped": ("labels-dropped", {"habit": "drops one id"}),
    "mean of means": ("accumulation-biased", {"source": PADDED, "habit": "mean of means", "batches": 4}),
    "not divided": ("gradient-misscaled", {"habit": "not divided", "batches": 2}),
    "divided twice": ("gradient-misscaled", {"source": PADDED, "habit": "divided twice", "batches": 4}),
    "clears for each batch": ("gradient-misscaled", {"habit": "clears for each batch", "batches": 4}),
    "counts padding": ("loss-misreported", {"source": PADDED, "habit": "counts padding"}),
    "counts first tokens": ("loss-misreported", {"habit": "counts first tokens"}),
    "one backward for all batches": ("loss-misreported", {"habit": "one backward for all batches", "batches": 4}),
    "a trial pass": ("gradient-not-cleared", {"habit": "a trial pass"}),
    "a schedule that ends early": ("updates-lost", {"habit": "a schedule that ends early", "steps": 24}),
    "a low rate in bf16": ("updates-lost", {"habit": "a low rate", "steps": 50, "dtype": torch.bfloat16, "rows": 4}),
    "clips before unscaling": ("clipping-misplaced", {"habit": "clips before unscaling"}),
    "clips each batch": ("clipping-misplaced", {"habit": "clips each batch", "batches": 2}),
    "clips after the step": ("clipping-misplaced", {"habit": "clips after the step"}),
    "stays in eval mode": ("trains-in-eval-mode", {"habit": "stays in eval mode"}),
    "never clears": ("gradient-not-cleared", {"habit": "never clears"}),
    "detaches": ("weights-not-trained", {"quirk": "detaches"}),
    "re-entrant checkpoint": ("weights-not-trained", {"quirk": "drops gradients"}),
    "leaves a tensor out": ("weights-not-trained", {"habit": "leaves a tensor out"}),
    "each batch twice": ("data-repeated", {"habit": "each batch twice"}),
    "each row twice": ("data-repeated", {"habit": "each row twice"}),
    "one row a batch": ("data-repeated", {"habit": "one row a batch"}),
    "starts again": ("data-repeated", {"habit": "starts again"}),
    "a faint leak in bf16": ("sees-future", {"quirk": "faint leak", "autocast": torch.bfloat16}),
    "resume replays": ("data-repeated", {"habit": "resume replays"}),
    "trains on validation": ("eval-data-trained", {"source": PADDED, "habit": "trains on validation"}),
    "rolls the labels": ("labels-not-shifted", {"habit": "rolls the labels"}),
    "masks by the input": ("padding-scored", {"source": PADDED, "habit": "masks by the input"}),
    "a layer in a plain list": ("weights-not-trained", {"quirk": "a layer in a plain list", "device": "cpu"}),
    "clears undivided batches": ("gradient-misscaled", {"habit": "clears undivided batches", "batches": 4}),
    "once forgets to clear": ("gradient-not-cleared", {"habit": "once forgets to clear", "steps": 11}),
    "EOS, and boundaries not passed": (
        "documents-leak",
        {"source": PACKED.replace(eos_token_id=0), "habit": "passes only ids"},
    ),
    "no shift on a steep law": (
        "labels-not-shifted",
        {"source": sz.Zipf(vocab_size=32, seq_len=32, zipf_param=3), "habit": "no shift"},
    ),
    "diverges": ("non-finite", {"habit": "diverges"}),
}

NOTES = {
    "doubled": ("loss-misreported", {"habit": "doubled"}),
    "a share of the loss": ("loss-misreported", {"habit": "a share of the loss", "source": PADDED, "batches": 1}),
    "measures after the step": ("clipping-misplaced", {"habit": "measures after the step"}),
    "eval mode throughout": ("trains-in-eval-mode", {"model": lambda: Decoder().eval()}),
    "one batch forever": ("data-repeated", {"habit": "one batch forever"}),
    "epochs over a subset": ("data-repeated", {"habit": "epochs over a subset"}),
    "with replacement from a subset": ("data-repeated", {"habit": "with replacement from a subset", "steps": 12}),
    "epochs in one order": ("epochs-alike", {"source": FULL.replace(num_samples=40)}),
    "evaluates on train": ("evaluates-on-train", {"habit": "evaluates on train"}),
}

HONEST = {
    "plain": {},
    "evaluates": {"habit": "evaluates"},
    "evaluates on both": {"habit": "evaluates on both"},
    "eval mode without dropout": {"model": lambda: Recurrent().eval()},
    "a low rate": {"habit": "a low rate", "steps": 50, "rows": 4},
    "a long warm-up in bf16": {"habit": "a long warm-up", "steps": 50, "rows": 4, "dtype": torch.bfloat16},
    "packed": {"source": PACKED, "batches": 2},
    "with EOS": {"source": WITH_EOS, "habit": "the model's own loss", "batches": 4},
    "with EOS and no mask": {"source": WITH_EOS, "habit": "passes only ids"},
    "the pad id is a token": {"source": PADDED.replace(min_token_id=0), "habit": "passes only ids"},
    "short rows": {"source": sz.Markov(vocab_size=4, seq_len=6, min_seq_len=2), "rows": 64},
    "several epochs": {"source": FULL.replace(num_samples=64), "habit": "shuffled epochs", "steps": 8},
    "windows of one stream": {"source": PACKED.replace(eos_token_id=0), "habit": "windows of one stream"},
    "drops words": {"habit": "drops words"},
    "float64": {"dtype": torch.float64},
    "recurrent": {"source": PADDED, "model": Recurrent},
    "left padding with positions": {"source": PADDED, "habit": "left padding with positions"},
    **{quirk: {"quirk": quirk} for quirk in ("zero-initialised", "idle expert", "soft cap", "returns only the loss")},
    **{
        habit: {"source": PADDED, "habit": habit, "batches": 2}
        for habit in (
            "label smoothing",
            "z-loss",
            "caps the logits",
            "a temperature",
            "masks the prompt",
            "focal",
            "summed",
            "summed by row",
            "mean by row",
            "penalises all logits",
            "gradient scaler",
            "divides the gradients",
            "short last step",
        )
    },
    **{
        habit: {"habit": habit}
        for habit in (
            "a temperature in place",
            "scores one token a row",
            "two optimizers",
            "clears after the forward pass",
            "resume goes back",
            "with replacement",
        )
    },
}

SCALE = {"accumulation-biased", "gradient-misscaled", "loss-misreported"}
UNDECIDABLE = {
    "the pad id is a token": {"padding-leaks", "padding-scored"},
    "short rows": {"data-repeated", "eval-data-trained"},
    "windows of one stream": {"documents-leak"},
    "recurrent": {"cache-differs"},
    **dict.fromkeys(("caps the logits", "a temperature", "focal", "mean by row", "penalises all logits"), SCALE),
    **dict.fromkeys(("summed", "summed by row"), frozenset({"loss-misreported"})),
    "a temperature in place": SCALE - {"accumulation-biased"},
    "scores one token a row": {"labels-not-shifted", "labels-shifted-twice", "labels-dropped", "loss-misreported"},
    "eval mode without dropout": {"cache-differs"},
}
"""What some honest loops leave undecided, besides the faults that their batches give no occasion for."""

OCCASIONS = {
    "evaluates": {"evaluates-on-train"},
    "evaluates on both": {"evaluates-on-train"},
    "a low rate": {"updates-lost"},
    "several epochs": {"epochs-alike"},
}
"""What some honest loops give an occasion for, that a short one does not."""
