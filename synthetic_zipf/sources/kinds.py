"""The kinds of parameter. A kind checks a value, says what it allows, and reads and writes it as a flag."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic_core import CoreSchema, core_schema

from synthetic_zipf.messages import brief


class Kind(ABC):
    """Goes in a field's `Annotated[...]`, and takes over its validation and its JSON form."""

    flag_words: ClassVar[str]
    """How many words follow the flag on a command line: "none", "one" or "many"."""

    @property
    @abstractmethod
    def allowed(self) -> str:
        """The values that pass, as the end of a sentence that starts with "use"."""

    @abstractmethod
    def check(self, value: Any, name: str) -> Any:
        """The one canonical form of `value`, or a `ValueError`."""

    def to_json(self, value: Any) -> Any:
        return value

    def from_flag(self, given: Any) -> Any:
        """What the command line gave, in a form for `check`."""
        return given

    def to_flag(self, value: Any) -> list[str]:
        """The words after the flag that give `value`."""
        return [str(value)]

    def refusal(self, value: Any, name: str) -> ValueError:
        return ValueError(f"{name}={brief(value)} is not allowed: use {self.allowed}.")

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda value, info: self.check(value, str(info.field_name)),
            serialization=core_schema.plain_serializer_function_ser_schema(self.to_json),
        )


class _Number(Kind):
    flag_words = "one"

    def from_flag(self, given: str) -> Any:
        for read in (int, float):
            try:
                return read(given)
            except ValueError:
                continue
        return given


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _spelt(bound: float) -> str:
    if bound == 2**64 - 1:
        return "2^64 - 1"
    return f"{bound:,}" if bound < 10**9 else f"10^{math.log10(bound):g}"


@dataclass(frozen=True)
class Whole(_Number):
    """An integer from `low` to `high`; 1e6 is one, 2.5 and True are not."""

    low: int
    high: int
    optional: bool = False

    @property
    def allowed(self) -> str:
        return f"a whole number from {_spelt(self.low)} to {_spelt(self.high)}"

    def check(self, value: Any, name: str) -> int | None:
        value = _plain(value)
        if value is None and self.optional:
            return None
        if not (_is_number(value) and value == int(value) and self.low <= value <= self.high):
            raise self.refusal(value, name)
        return int(value)


@dataclass(frozen=True)
class Real(_Number):
    """A finite float from `low` to `high`, or above `low` where there is no `high`."""

    low: float
    high: float | None = None

    @property
    def allowed(self) -> str:
        if self.high is None:
            return f"a number above {_spelt(self.low)}"
        return f"a number from {_spelt(self.low)} to {_spelt(self.high)}"

    def check(self, value: Any, name: str) -> float:
        # By way of its shortest decimal, so that np.float32(0.3) is 0.3.
        value = float(str(value)) if isinstance(value, np.floating) else _plain(value)
        if not (_is_number(value) and (self.low < value if self.high is None else self.low <= value <= self.high)):
            raise self.refusal(value, name)
        return float(value) + 0.0  # -0.0 becomes 0.0


@dataclass(frozen=True)
class Switch(Kind):
    """True or False."""

    flag_words = "none"

    @property
    def allowed(self) -> str:
        return "True or False"

    def check(self, value: Any, name: str) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise self.refusal(value, name)
        return bool(value)

    def to_flag(self, value: bool) -> list[str]:
        return []


@dataclass(frozen=True)
class IdSet(Kind):
    """Token ids up to `high`, kept sorted and unique. As a flag: `5 7`, `5,7` or `100-103`."""

    high: int
    flag_words = "many"

    @property
    def allowed(self) -> str:
        return "a list of token ids"

    def check(self, value: Any, name: str) -> tuple[int, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is None:
            return ()
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise self.refusal(value, name)
        one_id = Whole(0, self.high)
        return tuple(sorted({one_id.check(item, f"{name}[{i}]") or 0 for i, item in enumerate(value)}))

    def to_json(self, value: tuple[int, ...]) -> list[int]:
        return list(value)

    def from_flag(self, given: list[str]) -> Any:
        ids: list[int] = []
        for word in " ".join(given).replace(",", " ").split():
            first, dash, last = word.partition("-")
            last = last if dash else first
            if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) <= self.high):
                return word
            ids += range(int(first), int(last) + 1)
        return ids

    def to_flag(self, value: tuple[int, ...]) -> list[str]:
        runs = np.split(np.array(value), np.flatnonzero(np.diff(value) != 1) + 1)
        return [",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)]
