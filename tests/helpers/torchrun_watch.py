"""Runs under torchrun: watches loops under DDP and FSDP2, and writes down this rank's reports."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import tiny
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, watch

SOURCE = sz.Recall.tiny(vocab_size=64, num_eval_samples=50)
CASES = {
    "honest": [],
    "wrapped inside the block": [],
    "the same rows": ["data-repeated"],
    "one rank shifts twice": ["labels-shifted-twice"],
    "not divided": ["gradient-misscaled"],
    "leaks": ["sees-future"],
}


def wrapped(model, kind):
    if kind == "DDP":
        return DistributedDataParallel(model)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh)
    return model


def train(model, case):
    optimizer = torch.optim.AdamW(model.parameters())
    for number in range(8):
        first = 8 * (2 * number + dist.get_rank() * (case != "the same rows"))
        batch = TorchDataset(SOURCE)[first : first + 8]
        if case == "one rank shifts twice" and dist.get_rank():
            batch["labels"] = tiny.shifted(batch["labels"])
        if hasattr(model, "set_requires_gradient_sync"):
            model.set_requires_gradient_sync(number % 2 == 1)
        with model.no_sync() if hasattr(model, "no_sync") and number % 2 == 0 else nullcontext():
            (model(**batch).loss / (1 if case == "not divided" else 2)).backward()
        if number % 2:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()


def watched(kind, case):
    model = tiny.see_the_future(tiny.model()) if case == "leaks" else tiny.model()
    is_late = case == "wrapped inside the block"
    model = model if is_late else wrapped(model, kind)
    with watch(model, SOURCE) as run:
        train(wrapped(model, kind) if is_late else model, case)
    return run.report()


def main(folder):
    dist.init_process_group("gloo")
    reports = {f"{kind}: {case}": watched(kind, case) for kind in ("DDP", "FSDP2") for case in CASES}
    reports["FSDP2 alone: honest"] = check(wrapped(tiny.model(), "FSDP2"), SOURCE)
    padded = SOURCE.replace(min_seq_len=8)
    args = {"ddp_backend": "gloo", "gradient_accumulation_steps": 2}
    trainer = tiny.trainer(folder, tiny.model(), padded, steps=3, args=args)
    with watch(trainer.model, padded) as run:
        trainer.train()
    reports |= {"DDP under Trainer: honest": run.report(), "check of a Trainer: honest": check(trainer, padded)}
    sharded = tiny.trainer(folder, wrapped(tiny.model(), "FSDP2"), padded, steps=3, args=args)
    reports["check of a Trainer under FSDP2: honest"] = check(sharded, padded)
    result = {name: [tiny.codes(report), report.passed, str(report)] for name, report in reports.items()}
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
