"""`Source`, the base class of every config: frozen parameters that define a distribution over rows."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field, model_validator

from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.parameters.declared import Parameters
from synthetic_zipf.sampling.draws import MAX_SEED, Streams
from synthetic_zipf.sources.identity import fingerprint
from synthetic_zipf.sources.reader import Reader, RowNumbers, Sampler, checked_rows
from synthetic_zipf.sources.reader import Rows as Rows

SPLITS = ("train", "validation", "test")
MAX_SPLIT_TOKENS = 10**13


@dataclass(frozen=True)
class Column:
    """One column of a source's rows. `dtype` is an Arrow type name, or "messages" for a list of role and content."""

    dtype: str
    description: str
    per_token: bool = False
    class_names: tuple[str, ...] = ()
    marks_padding: bool = False
    """Whether a model or a loss can tell from this column which positions are padding."""
    roles: tuple[str, ...] = ()
    """Who speaks in each of the messages. Read as the type "contents", the column has a string for each of them."""


class Source(Parameters):
    """A dataset in which each row is a pure function of (parameters, split, index)."""

    config_name: ClassVar[str]
    data_version: ClassVar[int] = 1
    """The version of the mapping from parameters to rows. Increase it in a config whenever any of its rows changes."""
    summary: ClassVar[str]
    task: ClassVar[str]
    """The Hub's task category."""

    seed: int = Field(default=42, ge=0, le=MAX_SEED, description="Selects the rows.")
    num_samples: int = Field(default=10_000, ge=1, le=MAX_SPLIT_TOKENS, description="Rows in `train`.")
    num_eval_samples: int = Field(
        default=1_000,
        ge=0,
        le=MAX_SPLIT_TOKENS,
        description="Rows in each of `validation` and `test`; 0 leaves those splits out.",
    )

    @model_validator(mode="after")
    def _refuse_user_subclass(self) -> Self:
        if not type(self).__module__.startswith(f"{__package__}."):
            raise ValueError(
                f"{type(self).__name__} is a subclass of a source, so caches and exports would confuse its rows with "
                "its parent's: use a function to preset parameters, and Dataset.map to change rows."
            )
        return self

    @model_validator(mode="after")
    def _check_split_sizes(self) -> Self:
        max_rows = MAX_SPLIT_TOKENS // self.row_tokens
        for name in ("num_samples", "num_eval_samples"):
            if (rows := getattr(self, name)) > max_rows:
                raise ValueError(
                    f"{name}={rows} is too many: a split holds at most 10^13 tokens, so use at most {max_rows:,} rows."
                )
        return self

    @property
    @abstractmethod
    def row_tokens(self) -> int:
        """The number of tokens in one row, padding included. Block and shard sizes are computed from it."""

    @property
    def has_padding(self) -> bool:
        """Whether some rows end in padding, which is then 0 in their `attention_mask`."""
        return False

    @abstractmethod
    def columns(self) -> dict[str, Column]:
        """The columns of `rows`, in order."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """The distribution's metrics, with units in their names. Each is exact, unless a standard error is given."""

    @abstractmethod
    def _sampler(self) -> Sampler:
        """The function that draws this source's rows. The seed reaches it through its `Streams` argument."""

    def fingerprint(self) -> str:
        """A digest of everything that the rows depend on."""
        return fingerprint(self.config_name, self.data_version, self.params(), self.changed())

    @property
    def split_sizes(self) -> dict[str, int]:
        """The number of rows in each split. Empty splits are left out."""
        sizes = zip(SPLITS, (self.num_samples, self.num_eval_samples, self.num_eval_samples), strict=True)
        return {split: size for split, size in sizes if size}

    def split_size(self, split: str) -> int:
        """The number of rows in `split`. Raises `ValueError` if there is no such split."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if split not in self.split_sizes:
            raise ValueError(f"There is no {split} split with num_eval_samples=0: set num_eval_samples to 1 or more.")
        return self.split_sizes[split]

    def rows(self, split: str, indices: RowNumbers) -> Rows:
        """The rows at `indices`, in that order, as one new array per column."""
        return self.arrays(split, indices)

    def arrays(self, split: str, indices: RowNumbers, dtypes: Mapping[str, str] | None = None) -> Rows:
        """Like `rows`, with only the columns in `dtypes`, written straight into arrays of those types."""
        rows = checked_rows(indices, split, self.split_size(split))
        return self.reader(dtypes).read(Streams(self.seed, split), rows)

    def reader(self, dtypes: Mapping[str, str] | None = None) -> Reader:
        """A reader of the columns in `dtypes`, as those types. By default it reads every column as declared."""
        columns = self.columns()
        dtypes = {name: column.dtype for name, column in columns.items()} if dtypes is None else dtypes
        shapes = {name: (self._cell_shape(columns[name], dtype), dtype) for name, dtype in dtypes.items()}
        return Reader(self._sampler(), self.row_tokens, shapes)

    def _cell_shape(self, column: Column, dtype: str) -> tuple[int, ...]:
        if column.per_token:
            return (self.row_tokens,)
        return (len(column.roles),) if dtype == "contents" else ()
