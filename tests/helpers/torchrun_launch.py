"""Starts a worker script in two processes."""

import json
import socket

from support import ROOT, python


def launcher():
    """The arguments of `python` that make it torchrun."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]


def torchrun(worker, folder):
    """What each of two processes wrote down."""
    python(*launcher(), ROOT / "tests/helpers" / worker, folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
