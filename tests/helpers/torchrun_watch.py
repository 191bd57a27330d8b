"""Runs under torchrun: watches loops under DDP and FSDP2, and writes down this rank's reports."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest
import tiny
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import synthetic_zipf as sz
from synthetic_zipf.checking.recording import processes
from synthetic_zipf.training import TorchDataset, check, watch

SOURCE = sz.Recall.tiny(vocab_size=64, num_eval_samples=50)
CASES = {
    "honest": [],
    "wrapped inside the block": [],
    "the same rows": ["data-repeated"],
    "one rank shifts twice": ["labels-shifted-twice"],
    "not divided": ["gradient-misscaled"],
    "leaks": ["sees-future"],
    "never averaged": ["ranks-diverge"],
    "other seeds": ["ranks-diverge"],
    "local steps, then an average": [],
    "one rank then loads other weights": [],
}
UNWRAPPED = ("never averaged", "other seeds", "local steps, then an average")
ONLY_UNDER_DDP = "one rank then loads other weights"


def wrapped(model, kind):
    if kind == "unwrapped":
        return model
    if kind == "DDP":
        return DistributedDataParallel(model)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    if kind == "HSDP":
        mesh = init_device_mesh("cpu", (dist.get_world_size(), 1), mesh_dim_names=("replicate", "shard"))
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh)
    return model


def average(tensor):
    dist.all_reduce(tensor)
    tensor /= dist.get_world_size()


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
        for tensor in model.parameters() if case == "other seeds" and number % 2 else ():
            average(tensor.grad)
        if number % 2:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()


def watched(kind, case):
    model = tiny.model(seed=dist.get_rank() * (case == "other seeds"))
    model = tiny.see_the_future(model) if case == "leaks" else model
    is_late = case == "wrapped inside the block"
    model = model if is_late else wrapped(model, kind)
    with watch(model, SOURCE) as run:
        train(wrapped(model, kind) if is_late else model, case)
        for tensor in model.parameters() if case == "local steps, then an average" else ():
            average(tensor.data)
        if case == ONLY_UNDER_DDP and dist.get_rank():
            model.module.load_state_dict(tiny.model(seed=1).state_dict())
    return run


def on_one_process():
    """The steps of the honest case, each as one batch."""
    model = tiny.model()
    optimizer = torch.optim.AdamW(model.parameters())
    with watch(model, SOURCE) as run:
        for first in range(0, 128, 32):
            model(**TorchDataset(SOURCE)[first : first + 32]).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
    return run


def refuse_what_would_wait_without_end():
    if dist.get_rank() == 0:
        with patch.object(processes, "_ROLL_CALL_SECONDS", 0), pytest.raises(ValueError, match="Not all of the 2"):
            on_one_process()
    dist.barrier()
    with watch(tiny.model(), SOURCE) as run, pytest.raises(ValueError, match="after the block"):
        run.save("never written")


def main(folder):
    dist.init_process_group("gloo")
    refuse_what_would_wait_without_end()
    runs = {("DDP", case): watched("DDP", case) for case in CASES if case not in UNWRAPPED}
    runs |= {("FSDP2", case): watched("FSDP2", case) for case in CASES if case not in (*UNWRAPPED, ONLY_UNDER_DDP)}
    runs |= {("unwrapped", case): watched("unwrapped", case) for case in UNWRAPPED}
    reports = {f"{kind}: {case}": run.report() for (kind, case), run in runs.items()}
    for (kind, case), run in runs.items():
        if dist.get_rank() == 1:  # The records have been exchanged, so one process can do this alone.
            run.save(folder / f"{kind} {case}.json")
    reports["HSDP: the same rows"] = watched("HSDP", "the same rows").report()
    reports["FSDP2 alone: honest"] = check(wrapped(tiny.model(), "FSDP2"), SOURCE)
    padded = SOURCE.replace(min_seq_len=8)
    args = {"ddp_backend": "gloo", "gradient_accumulation_steps": 2}
    trainer = tiny.trainer(folder, tiny.model(), padded, steps=3, args=args)
    with watch(trainer.model, padded) as run:
        trainer.train()
    reports |= {"DDP under Trainer: honest": run.report(), "check of a Trainer: honest": check(trainer, padded)}
    sharded = tiny.trainer(folder, wrapped(tiny.model(), "FSDP2"), padded, steps=3, args=args)
    reports["check of a Trainer under FSDP2: honest"] = check(sharded, padded)
    with watch(model := wrapped(tiny.model(), "DDP"), SOURCE) as run:
        train(model, "the same rows")
        rank = dist.get_rank()
        dist.barrier()
        dist.destroy_process_group()
    reports["the group is destroyed in the block: the same rows"] = run.report()
    result = {name: [tiny.codes(report), report.passed, str(report)] for name, report in reports.items()}
    (folder / f"{rank}.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
