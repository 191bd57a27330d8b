"""`watch` and `check`: is this training pipeline right?"""

from typing import Any, Self

import torch

from synthetic_zipf.checking.judge import judge
from synthetic_zipf.checking.model.refusals import causal_model, language_source
from synthetic_zipf.checking.model.weights import device_of
from synthetic_zipf.checking.recording.processes import shared_record
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.recording.recorder import Recorder
from synthetic_zipf.checking.report import Report
from synthetic_zipf.checking.tolerances import MIN_GAP_CLOSED
from synthetic_zipf.parameters.numbers import check_real
from synthetic_zipf.sources.base import Source
from synthetic_zipf.training.dataset import TorchDataset


class Run:
    """What `watch` returns: it records while its `with` block runs, and can be entered again to go on."""

    def __init__(self, model: torch.nn.Module, source: Source) -> None:
        self._source = language_source(source)
        self._model = causal_model(model, self._source)
        self._recorder = Recorder(model, self._source)
        self._record: Record | None = None

    def __enter__(self) -> Self:
        self._recorder.__enter__()
        self._record = None
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._recorder.__exit__()
        # After an error, the other processes may never get here.
        self._record = self._recorder.record() if error else self._shared_record()

    def report(self, *, trained: bool | None = None, min_gap_closed: float = MIN_GAP_CLOSED) -> Report:
        """Judges the recorded steps, and the model as it is now. The keywords are those of `check`."""
        min_gap_closed = check_real("min_gap_closed", min_gap_closed, 0, 1)
        record = self._record or self._shared_record()
        return judge(self._model, self._source, record, trained=trained, min_gap_closed=min_gap_closed)

    def _shared_record(self) -> Record:
        return shared_record(self._recorder.record(), device_of(self._model))


def watch(model: torch.nn.Module, source: Source) -> Run:
    """Records any loop that trains `model` on rows of `source`, so that `report()` can name its faults.

    It only listens, through torch's hooks: the run stays bit-identical, and the memory that it takes is bounded.
    In a distributed run, every process must enter the block, and all get the same report.

    >>> import torch, transformers
    >>> source = sz.Recall.tiny()
    >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    >>> optimizer = torch.optim.AdamW(model.parameters())
    >>> with sz.training.watch(model, source) as run:
    ...     for start in (0, 8):
    ...         model(**sz.training.TorchDataset(source)[start : start + 8]).loss.backward()
    ...         optimizer.step()
    >>> [finding.code for finding in run.report().findings]
    ['gradient-not-cleared']
    """
    if is_trainer(model):
        raise ValueError("watch takes the model, not its Trainer: pass trainer.model.")
    if isinstance(model, torch.jit.ScriptModule):
        raise ValueError("A TorchScript module takes no hooks: watch the module that it was made from.")
    return Run(model, source)


def check(
    trainer_or_model: Any, source: Source, *, trained: bool | None = None, min_gap_closed: float = MIN_GAP_CLOSED
) -> Report:
    """Scores a model on rows that no split of `source` holds, and probes it for the usual faults of a pipeline.

    Takes any torch module that maps ids to logits, or a `Trainer`. A Trainer runs three real steps without its
    callbacks, which are recorded and then undone. The model, the Trainer and the random state are left as
    they were.

    The verdict is `ok` if there is no finding and the model has closed `min_gap_closed` of the gap from the unigram
    loss to the floor. Where no loss was seen, a trained model's predictions count as evidence. `trained` says whether
    the model is trained; by default, it is once it has visibly learnt.

    >>> import transformers
    >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    >>> report = sz.training.check(model, sz.Recall.tiny())
    >>> report.verdict, "sees-future" in report.passed
    ('undertrained', True)
    """
    source = language_source(source)
    min_gap_closed = check_real("min_gap_closed", min_gap_closed, 0, 1)
    if is_trainer(trainer := trainer_or_model):
        from synthetic_zipf.checking.dry_run.trainer import record_trainer  # Needs transformers.

        model = causal_model(trainer.model, source)
        dataset = TorchDataset(source) if trainer.train_dataset is None else trainer.train_dataset
        record = record_trainer(trainer, source, dataset)
    else:
        model = trainer_or_model
        record = Record(why_no_steps="a model alone has no steps, so watch its training or check its Trainer")
    return judge(model, source, record, trained=trained, min_gap_closed=min_gap_closed)


def is_trainer(thing: Any) -> bool:
    return hasattr(thing, "compute_loss") and hasattr(thing, "data_collator")
