"""Runs under torchrun: trains, resumes and evaluates, and writes down what this rank saw."""

import json
import os
import sys
from pathlib import Path

import old_trainer
import tiny
import torch

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset, check, track_entropy

SOURCE = tiny.SOURCE.replace(num_samples=48)


def rows_seen(folder, dataset, steps, checkpoint=None):
    seen = []
    net = tiny.model()
    net.register_forward_pre_hook(lambda _, args, kwargs: seen.extend(kwargs["input_ids"].tolist()), with_kwargs=True)
    args = {"per_device_train_batch_size": 4, "save_strategy": "steps", "save_steps": 2, "ddp_backend": "gloo"}
    tiny.trainer(folder, net, steps=steps, train_dataset=dataset, args=args).train(checkpoint)
    return seen


def main(folder):
    late = 2 if old_trainer.IS_VERSION_4 else 8  # That Trainer resumes any dataset's later epoch in another order.
    datasets = {
        "torch": (TorchDataset(SOURCE), 12, late),
        "cached": (sz.load_dataset(SOURCE, split="train"), 12, late),
        "streamed": (sz.load_dataset(SOURCE, split="train", streaming=True), 6, 2),
    }
    result = {}
    for name, (dataset, steps, saved) in datasets.items():
        unbroken = rows_seen(folder / name, dataset, steps)
        torch.distributed.barrier()
        resumed = rows_seen(folder / f"{name}-resumed", dataset, steps, str(folder / name / f"checkpoint-{saved}"))
        result[name] = {"unbroken": unbroken, "resumed": resumed, "skipped": saved * 4}

    trainer = tiny.trainer(
        folder, tiny.model(), eval_dataset=TorchDataset(SOURCE, "validation"), args={"ddp_backend": "gloo"}
    )
    track_entropy(trainer, SOURCE)
    result["metrics"] = trainer.evaluate()
    if os.environ["RANK"] == "0":
        result["verdict"] = check(trainer, SOURCE).verdict
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(result))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    # The oldest Trainer that we support resumes onto "cpu:0", which torch.load does not know.
    torch.serialization.register_package(5, lambda _: None, lambda data, place: data if place == "cpu:0" else None)
    main(Path(sys.argv[1]))
