"""A training script that knows nothing of this package. It reads flat files, and saves its whole model."""

import argparse
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed import destroy_process_group, init_process_group


class Bigrams(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.table = nn.Embedding(size, size)
        nn.init.zeros_(self.table.weight)

    def forward(self, *, tokens):
        return self.table(tokens)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--label_shift", type=int, default=1)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--shard", action="store_true")
    options = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    size = pickle.loads((options.folder / "meta.pkl").read_bytes())["vocab_size"]
    rows = torch.from_numpy(np.fromfile(options.folder / "train.bin", np.uint16).astype(np.int64)).view(-1, 32)

    with torch.device("meta"):
        Bigrams(size)(tokens=torch.zeros(2, 4, dtype=torch.long))
    model = net = Bigrams(size)
    if ranks > 1:
        init_process_group("gloo")
        model = sharded(net, ranks) if options.shard else nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.Adam(model.parameters(), 0.2)
    for batch in rows[: 40 * 32].split(32):
        ids = batch[rank::ranks]
        labels = ids[:, options.label_shift : 30 + options.label_shift]
        F.cross_entropy(model(tokens=ids[:, :30]).mT, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    if options.save:
        torch.save({"model": net, "argv": sys.argv, "file": __file__, "random": torch.get_rng_state()}, options.save)
    print("Trained.")
    if ranks > 1:
        destroy_process_group()


def sharded(model, ranks):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model, mesh=init_device_mesh("cpu", (ranks,)))


if __name__ == "__main__":
    torch.manual_seed(0)
    sys.exit(main())
