"""A set of token ids as a parameter."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from synthetic_zipf.foundations.refusals import not_allowed
from synthetic_zipf.parameters.compound import Compound, split_at_commas
from synthetic_zipf.parameters.numbers import check_whole

MAX_TOKEN_ID = 2**22 - 1


class IdSet(Compound):
    """Kept sorted and unique. As a flag: `5 7`, `5,7` or `100-103`."""

    allowed = "a list of token ids"
    json_schema: ClassVar = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": MAX_TOKEN_ID}}

    def check(self, value: Any, name: str) -> tuple[int, ...]:
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is None:
            return ()
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise not_allowed(name, value, self.allowed)
        return tuple(sorted({check_whole(f"{name}[{i}]", item, 0, MAX_TOKEN_ID) for i, item in enumerate(value)}))

    def to_json(self, value: tuple[int, ...]) -> list[int]:
        return list(value)

    def from_flag(self, given: list[str]) -> Any:
        ids: list[int] = []
        for word in split_at_commas(given):
            first, dash, last = word.partition("-")
            last = last if dash else first
            if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) <= MAX_TOKEN_ID):
                return word  # `check` refuses it, with the usual message.
            ids += range(int(first), int(last) + 1)
        return ids

    def to_flag(self, value: tuple[int, ...]) -> list[str]:
        runs = np.split(np.array(value), np.flatnonzero(np.diff(value) != 1) + 1)
        return [",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)]
