"""What every source is: frozen parameters that are also a distribution over rows."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from synthetic_zipf.foundations.refusals import unknown
from synthetic_zipf.foundations.threads import run_each, thread_count
from synthetic_zipf.foundations.user_arrays import integer_array
from synthetic_zipf.parameters.declared import Parameters
from synthetic_zipf.sampling.draws import Indices, Stream
from synthetic_zipf.sources.identity import fingerprint

SPLITS = ("train", "validation", "test")
MAX_SPLIT_TOKENS = 10**13

_BLOCK_TOKENS = 1 << 17
_THREADS_FROM_TOKENS = 1 << 20

# glibc returns free memory to the kernel above twice the largest allocation it has seen freed (mallopt(3)). Left low,
# that limit makes every block fault its temporaries in again, at half the speed. These pages are never touched.
bytes(1 << 24)

Rows = dict[str, NDArray[Any]]
RowNumbers = range | Sequence[int] | NDArray[Any]


@dataclass(frozen=True)
class Column:
    """One column of a source's rows. `dtype` is an Arrow type name."""

    dtype: str
    description: str
    per_token: bool = False
    class_names: tuple[str, ...] = ()


class Source(Parameters):
    """A dataset in which each row is a pure function of (parameters, split, index)."""

    config_name: ClassVar[str]
    data_version: ClassVar[int] = 1
    """Names the mapping from parameters to rows. A config raises its own whenever any of its rows changes."""
    summary: ClassVar[str]
    task: ClassVar[str]
    """The Hub's task category."""

    seed: int = Field(default=42, ge=0, le=2**64 - 1, description="Selects the rows.")
    num_samples: int = Field(default=10_000, ge=1, le=MAX_SPLIT_TOKENS, description="Rows in `train`.")
    num_eval_samples: int = Field(
        default=1_000,
        ge=0,
        le=MAX_SPLIT_TOKENS,
        description="Rows in each of `validation` and `test`; 0 leaves those splits out.",
    )

    @model_validator(mode="after")
    def _check_is_ours(self) -> Self:
        if not type(self).__module__.startswith(f"{__package__}."):
            raise ValueError(
                f"{type(self).__name__} is a subclass of a source, and caches and exports could not tell its rows from "
                "its parent's: build a config from a function of your own, and change rows with Dataset.map."
            )
        return self

    @model_validator(mode="after")
    def _check_split_sizes(self) -> Self:
        most = MAX_SPLIT_TOKENS // self.row_tokens
        for name in ("num_samples", "num_eval_samples"):
            if (rows := getattr(self, name)) > most:
                raise ValueError(
                    f"{name}={rows} is too many: a split holds at most 10^13 tokens, so use at most {most:,} rows."
                )
        return self

    @property
    @abstractmethod
    def row_tokens(self) -> int:
        """The tokens in one row, padding included. Sizes blocks and shards."""

    @abstractmethod
    def columns(self) -> dict[str, Column]:
        """The columns of `rows`, in order."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Exact figures of the distribution, with units in their names."""

    @abstractmethod
    def _block(self, split: str, rows: Indices) -> Rows:
        """Draws a few rows. The caller copies the columns, so they may be views of each other."""

    def fingerprint(self) -> str:
        """A digest of everything that the rows depend on."""
        return fingerprint(self.config_name, self.data_version, self.params(), self.changed())

    @property
    def split_sizes(self) -> dict[str, int]:
        """The rows in each split that has any."""
        sizes = zip(SPLITS, (self.num_samples, self.num_eval_samples, self.num_eval_samples), strict=True)
        return {split: size for split, size in sizes if size}

    def split_size(self, split: str) -> int:
        """The rows in `split`, which must exist."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if split not in self.split_sizes:
            raise ValueError(f"There is no {split} split with num_eval_samples=0: set num_eval_samples to 1 or more.")
        return self.split_sizes[split]

    def rows(self, split: str, indices: RowNumbers) -> Rows:
        """The rows at `indices`, in that order, as one fresh array per column."""
        return self.arrays(split, indices, {name: column.dtype for name, column in self.columns().items()})

    def arrays(self, split: str, indices: RowNumbers, dtypes: Mapping[str, str]) -> Rows:
        """Like `rows`, with only the columns in `dtypes`, written straight into arrays of those types."""
        return self._assemble(split, _checked(indices, split, self.split_size(split)), dtypes)

    def _assemble(self, split: str, indices: range | Indices, dtypes: Mapping[str, str]) -> Rows:
        columns = self.columns()
        count = len(indices)
        result = {
            name: np.empty(
                (count, self.row_tokens) if columns[name].per_token else count,
                object if dtype == "string" else dtype,
            )
            for name, dtype in dtypes.items()
        }
        tokens = count * self.row_tokens
        threads = min(count, thread_count()) if tokens >= _THREADS_FROM_TOKENS else 1
        # Small blocks stay in the processor's cache; threads gain more from large ones, which pass the GIL less often.
        block_tokens = _BLOCK_TOKENS if threads == 1 else min(2 * _BLOCK_TOKENS, tokens // threads)
        step = max(1, block_tokens // self.row_tokens)

        def fill(start: int) -> None:
            part = indices[start : start + step]
            block = self._block(split, np.arange(part.start, part.stop, part.step) if isinstance(part, range) else part)
            for name, array in result.items():
                array[start : start + step] = block[name]

        run_each(fill, range(0, count, step), threads)
        return result

    def _stream(self, split: str, purpose: str) -> Stream:
        return Stream(self.seed, split, purpose)


def _checked(indices: RowNumbers, split: str, size: int) -> range | Indices:
    if isinstance(indices, range):
        checked: range | Indices = indices
        ends = [indices[0], indices[-1]] if indices else []
    else:
        array = integer_array(indices, "indices")
        if array.ndim != 1 or array.dtype == np.bool_:
            raise ValueError("indices must be a range or a flat sequence of row numbers, such as [7] or range(8).")
        checked = array.astype(np.int64, copy=False)
        ends = [array.min(), array.max()] if array.size else []
    for index in ends:
        if not 0 <= index < size:
            raise IndexError(f"Row {index} is out of range: {split} has rows 0 to {size - 1}.")
    return checked
