"""Lets a Trainer train for real, as one process that writes nothing, and then puts everything back."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate import DistributedType, PartialState

from synthetic_zipf.checking.model.isolation import restoring_model, seed_everything
from synthetic_zipf.checking.model.snapshot import Snapshot

_OUTPUT_METHODS = (
    "log",
    "save_model",
    "save_state",
    "save_metrics",
    "_save",
    "_save_checkpoint",
    "create_model_card",
    "push_to_hub",
)
"""A subclass may override these, or call them from its steps. They do nothing in the sandbox."""

_QUIET_ARGUMENTS = {
    "eval_on_start": False,
    "load_best_model_at_end": False,
    "push_to_hub": False,
    "dataloader_persistent_workers": False,
}


@contextmanager
def sandboxed(trainer: Any) -> Iterator[None]:
    """Inside the block the Trainer has no callbacks, so it does not log, evaluate or save. Any attribute may be set.

    The weights, the optimizer's state and the Trainer's other tensors are copied to the CPU, and back at the end.
    """
    model, args = trainer.model, trainer.args
    with TemporaryDirectory() as folder, restoring_model(model, args.device), _snapshot(trainer):
        vars(args).update(_QUIET_ARGUMENTS, output_dir=folder)
        vars(trainer).update(dict.fromkeys(_OUTPUT_METHODS, _do_nothing))
        trainer.callback_handler.callbacks = []
        trainer.model_init = None  # Or train() would build another model.
        if trainer.lr_scheduler is not None:  # After training, it may have no step left. No probe needs it to move.
            trainer.lr_scheduler.step = _do_nothing
        _make_single_process(trainer)
        seed_everything(args.device, args.seed)
        with torch.enable_grad():
            yield


def _snapshot(trainer: Any) -> Snapshot:
    # The callbacks do not run, and some have threads of their own, whose work must not be undone.
    leave = [trainer.train_dataset, trainer.eval_dataset, *trainer.callback_handler.callbacks]
    return Snapshot([trainer, PartialState()], deep=True, leave=leave)


def _make_single_process(trainer: Any) -> None:
    """One process of a distributed run may call `check` alone, so its steps must wait for no other."""
    for state in (PartialState(), trainer.accelerator.state):
        vars(state).update(distributed_type=DistributedType.NO, num_processes=1, process_index=0)
    vars(trainer.args).update(local_rank=-1, _n_gpu=min(trainer.args.n_gpu, 1))
    trainer.model_wrapped = trainer.model
    trainer.is_fsdp_enabled = False


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
