"""`watch`, `check` and `compare`: is this training pipeline right?"""

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import torch

from synthetic_zipf.checking.figures.comparison import Comparison, compare_tables
from synthetic_zipf.checking.figures.plot import plot_steps
from synthetic_zipf.checking.figures.table import StepTable
from synthetic_zipf.checking.judge import Criteria, judge
from synthetic_zipf.checking.model.refusals import causal_model, language_source
from synthetic_zipf.checking.model.weights import device_of
from synthetic_zipf.checking.recording.processes import Processes, shared_record
from synthetic_zipf.checking.recording.record import Record
from synthetic_zipf.checking.recording.recorder import Recorder
from synthetic_zipf.checking.report import Report
from synthetic_zipf.checking.step_table import step_table
from synthetic_zipf.checking.tolerances import MIN_GAP_CLOSED
from synthetic_zipf.checking.unjudgeable import refuse_failed_record, refuse_first_step
from synthetic_zipf.sources.base import Source
from synthetic_zipf.training.dataset import TorchDataset

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """What `watch` returns: it records while its `with` block runs, and can be entered again to go on.

    In a distributed run, the processes exchange their records as the block ends. After that, one process may use
    it alone, except for `report` on a sharded model. Inside the block, all must call `report` if one does.
    """

    def __init__(self, model: torch.nn.Module, source: Source) -> None:
        self._source = language_source(source)
        self._model = causal_model(model, self._source)
        self._processes = Processes()
        self._recorder = Recorder(model, self._source, self._after_first_step, self._processes.find)
        self._final_record: Record | None = None

    def __enter__(self) -> Self:
        self._recorder.__enter__()
        self._final_record = None
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._recorder.__exit__()
        # After an error, the other processes may never get here.
        self._final_record = self._recorder.record() if error else self._record()

    def report(
        self,
        *,
        trained: bool | None = None,
        min_gap_closed: float = MIN_GAP_CLOSED,
        allow: Iterable[str] = (),
        require: Iterable[str] = (),
    ) -> Report:
        """Judges the recorded steps, and the model as it is now. The keywords are those of `check`."""
        criteria = Criteria.of(trained=trained, min_gap_closed=min_gap_closed, allow=allow, require=require)
        return judge(self._model, self._source, self._record(), criteria)

    @property
    def steps(self) -> "pd.DataFrame":
        """A row for each of the first 4,096 optimizer steps, over all processes. A figure that was not read is NaN."""
        return self._table().frame()

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """Returns a matplotlib figure of the loss beside the floor, the rate and the norms. Saves it to any `path`."""
        return plot_steps(self._table(), path)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `steps` as JSON, for `compare`."""
        self._table().save(path)

    def _after_first_step(self, record: Record) -> None:
        self._processes.call_roll()
        refuse_first_step(self._model, self._source, record)

    def _table(self) -> StepTable:
        if self._final_record is None and self._processes.count > 1:
            raise ValueError("With several processes, use steps, save and plot after the block, and not inside it.")
        record = self._record()
        refuse_failed_record(record)
        return step_table(record, self._source, self._model)

    def _record(self) -> Record:
        return self._final_record or shared_record(self._recorder.record(), self._processes, device_of(self._model))


def compare(a: Run | str | PathLike[str], b: Run | str | PathLike[str], *, start: int = 0) -> Comparison:
    """Finds the first step and figure at which two runs part. Each is a `Run`, or the path that one was saved to.

    They ought to be the same: resumed or unbroken, on one process or two, accumulated or not, with a fused kernel or
    the plain one. The first step of `b` is matched with step `start` of `a`.

    >>> import torch
    >>> source = sz.Recall.tiny()
    >>> def train(rate):
    ...     torch.manual_seed(0)
    ...     model = torch.nn.Sequential(torch.nn.Embedding(32, 8), torch.nn.Linear(8, 32))
    ...     ids = sz.training.TorchDataset(source)[:8]["input_ids"]
    ...     with sz.training.watch(model, source) as run:
    ...         torch.nn.functional.cross_entropy(model(ids)[:, :-1].mT, ids[:, 1:]).backward()
    ...         torch.optim.SGD(model.parameters(), rate).step()
    ...     return run
    >>> sz.training.compare(train(0.1), train(0.2)).figure
    'learning_rate'
    """
    return compare_tables(_table_of(a), _table_of(b), start)


def _table_of(run: Any) -> StepTable:
    if isinstance(run, Run):
        return run._table()  # noqa: SLF001
    if isinstance(run, str | PathLike):
        return StepTable.read(run)
    raise ValueError(f"A {type(run).__name__} cannot be compared: pass what watch returns, or a saved run's path.")


def watch(model: torch.nn.Module, source: Source) -> Run:
    """Records any loop that trains `model` on rows of `source`, so that `report()` can name its faults.

    It only listens, through torch's hooks: the run stays bit-identical, and the memory that it takes is bounded.
    In a distributed run, every process must enter the block, and all get the same findings. A run that cannot be
    judged, such as that of a masked model, gets a `ValueError` in its first step. Rows that are not the source's get
    a warning there.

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
    trainer_or_model: Any,
    source: Source,
    *,
    trained: bool | None = None,
    min_gap_closed: float = MIN_GAP_CLOSED,
    allow: Iterable[str] = (),
    require: Iterable[str] = (),
) -> Report:
    """Scores a model on rows that no split of `source` holds, and probes it for the usual faults of a pipeline.

    Takes any torch module that maps ids to logits, or a `Trainer`. A Trainer runs three real steps without its
    callbacks, which are recorded and then undone. The model, the Trainer and the random state are left as
    they were.

    The verdict is `ok` if there is no finding and the model has closed `min_gap_closed` of the gap from the unigram
    loss to the floor. Where no loss was seen, a trained model's predictions count as evidence. `trained` says whether
    the model is trained; by default, it is once it has visibly learnt. The findings of the codes in `allow` become
    notes. The verdict is `broken` unless each code in `require` passed.

    >>> import transformers
    >>> model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    >>> report = sz.training.check(model, sz.Recall.tiny())
    >>> report.verdict, "sees-future" in report.passed
    ('undertrained', True)
    """
    source = language_source(source)
    criteria = Criteria.of(trained=trained, min_gap_closed=min_gap_closed, allow=allow, require=require)
    if is_trainer(trainer := trainer_or_model):
        from synthetic_zipf.checking.dry_run.trainer import record_trainer  # Needs transformers.

        model = causal_model(trainer.model, source)
        dataset = TorchDataset(source) if trainer.train_dataset is None else trainer.train_dataset
        record = record_trainer(trainer, source, dataset)
    else:
        model = trainer_or_model
        record = Record(why_no_steps="a model alone has no steps, so watch its training or check its Trainer")
    return judge(model, source, record, criteria)


def is_trainer(thing: Any) -> bool:
    return hasattr(thing, "compute_loss") and hasattr(thing, "data_collator")
