"""Records a few steps of a Trainer's own loop, with an optimizer that changes nothing, and undoes the rest."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import RandomSampler
from transformers import DefaultFlowCallback

from synthetic_zipf.checking.calls import Call
from synthetic_zipf.checking.isolation import restored, seed, untouched
from synthetic_zipf.checking.ledger import Ledger, Sightings
from synthetic_zipf.checking.record import Record
from synthetic_zipf.checking.recorder import Recorder
from synthetic_zipf.checking.replay import MODEL_ERRORS
from synthetic_zipf.checking.weights import sharded_modules
from synthetic_zipf.sources.language import LanguageSource

_STEPS = 3
_FP16_SCALE = 1024.0
_READ_BATCHES, _READ_TOKENS = 1 << 11, 1 << 19

_QUIET: dict[str, Any] = {
    "max_steps": _STEPS,
    "max_grad_norm": 0,
    **dict.fromkeys(("eval_strategy", "save_strategy", "logging_strategy", "include_num_input_tokens_seen"), "no"),
    **dict.fromkeys(("eval_on_start", "load_best_model_at_end", "push_to_hub", "logging_first_step"), False),
    **dict.fromkeys(("auto_find_batch_size", "logging_nan_inf_filter", "dataloader_persistent_workers"), False),
    # As one process on one device.
    "average_tokens_across_devices": False,
    "distributed_state": None,
    "local_rank": -1,
    "_n_gpu": 0,
}


class _Frozen(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        """Leaves the weights alone, so that none have to be saved."""


class _Alone:
    """An accelerator that wraps nothing, clips nothing and waits for no other process."""

    num_processes = 1
    optimizer_step_was_skipped = False

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self.differentiated = 0.0
        self.loss_scale = 1.0 if accelerator.scaler is None else _FP16_SCALE

    def __getattr__(self, name: str) -> Any:
        return getattr(self._accelerator, name)

    def prepare(self, *things: Any, **options: Any) -> Any:
        return things[0] if len(things) == 1 else things

    prepare_model = gather = gather_for_metrics = free_memory = prepare

    def no_sync(self, model: Any) -> Any:
        return nullcontext()

    def backward(self, loss: Tensor, **options: Any) -> None:
        loss = loss / self._accelerator.gradient_accumulation_steps
        self.differentiated += loss.item()
        (loss * self.loss_scale).backward()

    def clip_grad_norm_(self, *arguments: Any, **options: Any) -> Tensor:
        return torch.zeros(())


def record_trainer(trainer: Any, source: LanguageSource, dataset: Any) -> Record:
    """Every process of a distributed run records the same steps by itself, so any one of them may ask."""
    log = trainer.state.log_history
    history = [(e["step"], float(e["loss"])) for e in log if "loss" in e]
    history = history or [(e["step"], float(e["train_loss"])) for e in log if "train_loss" in e]
    if trainer.is_deepspeed_enabled or (trainer.is_fsdp_enabled and not sharded_modules(trainer.model)):
        return Record(history=history, why_no_steps="sharding this model could not be undone, so watch the training")
    if hasattr(dataset, "state_dict") and hasattr(dataset, "take"):
        dataset = copy.deepcopy(dataset)
    elif isinstance(dataset, torch.utils.data.IterableDataset) and not trainer.args.dataloader_num_workers:
        return Record(history=history, why_no_steps="reading this training set might use it up, so watch the training")

    model = trainer.model
    with _rehearsing(trainer, dataset) as accelerator:
        with Recorder(model, source) as recorder:
            logged = trainer.train().training_loss * trainer.state.global_step
        loader = trainer.get_train_dataloader()
        sightings, first = _first_epoch(loader, source, trainer.args.gradient_accumulation_steps)
        with Recorder(model, source) as evaluation, suppress(*MODEL_ERRORS):  # Some have no gradient in this mode.
            trainer.compute_loss(model.eval(), _on_device(first, trainer.args.device)).mean().backward()
    record = recorder.record()
    return replace(
        record,
        steps=[replace(step, loss_scale=accelerator.loss_scale) for step in record.steps],
        sightings=[sightings] if sightings.tokens else record.sightings,
        epoch_rows=len(dataset) if hasattr(dataset, "__len__") else 0,
        logged_share=logged / accelerator.differentiated if accelerator.differentiated else 1.0,
        evaluation=next((batch for step in evaluation.record().steps for batch in step.batches), None),
        is_one_pass=sightings.tokens > 0 and _draws_each_row_once(loader),
        unseen_processes=trainer.accelerator.num_processes - 1,
        history=history,
        collator=getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__),
    )


@contextmanager
def _rehearsing(trainer: Any, dataset: Any) -> Iterator[_Alone]:
    """The trainer without its callbacks, checkpoints, logs or optimizer, until the block ends."""
    model, args, real = trainer.model, trainer.args, trainer.accelerator
    gradients = [(tensor, tensor.grad) for tensor in model.parameters()]
    with (
        TemporaryDirectory() as folder,
        untouched(model, args.device),
        restored([trainer, args, trainer.control, trainer.callback_handler, real.gradient_state]),
        real.autocast(),
        torch.enable_grad(),
    ):
        vars(args).update(_QUIET, output_dir=folder)
        trainer.callback_handler.callbacks = [DefaultFlowCallback()]
        trainer.accelerator = _Alone(real)
        trainer.train_dataset, trainer.model_wrapped = dataset, model
        trainer.model_init, trainer.is_fsdp_enabled = None, False
        if trainer.optimizer is None:
            trainer.create_optimizer()
        trainer.optimizer = _Frozen([{"params": g["params"]} for g in trainer.optimizer.param_groups], {"lr": 0.0})
        trainer.lr_scheduler = None
        trainer.create_scheduler = lambda *_, **__: vars(trainer).update(
            lr_scheduler=torch.optim.lr_scheduler.ConstantLR(trainer.optimizer)
        )
        seed(args.device, args.seed)
        try:
            for tensor, _ in gradients:
                tensor.grad = None
            yield trainer.accelerator
        finally:
            for tensor, gradient in gradients:
                tensor.grad = gradient


def _first_epoch(loader: Any, source: LanguageSource, batches_a_step: int) -> tuple[Sightings, Any]:
    """The rows of the first epoch's first batches, which need no model to be recognised; and the first batch."""
    ledger, first, tokens = Ledger(source), None, 0
    for number, batch in zip(range(_READ_BATCHES), loader, strict=False):
        first = batch if first is None else first
        if not isinstance(batch, Mapping) or (call := Call("", {}, dict(batch))).ids_name is None:
            break
        ledger.add(Ledger.copy_of(call), number // batches_a_step)
        if (tokens := tokens + call.ids.size) >= _READ_TOKENS:
            break
    return ledger.sightings(), first


def _draws_each_row_once(loader: Any) -> bool:
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    return type(sampler) is RandomSampler and not sampler.replacement and len(sampler) <= len(loader.dataset)


def _on_device(batch: Any, device: torch.device) -> Any:
    return Call("", {}, {"batch": batch}).map(lambda _, tensor: tensor.to(device)).keywords["batch"]
