"""A rank-frequency curve as a parameter."""

import math
from itertools import pairwise
from typing import Any, ClassVar

from synthetic_zipf.foundations.refusals import not_allowed
from synthetic_zipf.parameters.compound import Compound, split_at_commas
from synthetic_zipf.parameters.numbers import plain

Points = tuple[tuple[float, float], ...]

_MAX_POINTS = 32


class Curve(Compound):
    """(rank, weight) points. As a flag: `1:0.05,100:1e-3,30000:1e-7`."""

    allowed = (
        f"2 to {_MAX_POINTS} (rank, weight) points: increasing ranks of 1 or more, "
        "with positive weights that never increase"
    )
    json_schema: ClassVar = {"type": ["array", "null"], "items": {"type": "array", "items": {"type": "number"}}}

    def check(self, value: Any, name: str) -> Points | None:
        if value is None:
            return None
        try:
            points = tuple((_positive_number(rank), _positive_number(weight)) for rank, weight in value)
        except (TypeError, ValueError, OverflowError):
            raise not_allowed(name, value, self.allowed) from None
        # Ranks are compared as logarithms, because the interpolation divides by the difference of those.
        in_order = all(math.log(a[0]) < math.log(b[0]) and a[1] >= b[1] for a, b in pairwise(points))
        if not (2 <= len(points) <= _MAX_POINTS and in_order and points[0][0] >= 1):
            raise not_allowed(name, value, self.allowed)
        return points

    def to_json(self, value: Points | None) -> list[list[float]] | None:
        return None if value is None else [list(point) for point in value]

    def from_flag(self, given: list[str]) -> Any:
        try:
            return [[float(number) for number in point.split(":")] for point in split_at_commas(given)]
        except ValueError:
            return " ".join(given)  # `check` refuses it, with the usual message.

    def to_flag(self, value: Points) -> list[str]:
        return [",".join(f"{plain(rank)}:{weight}" for rank, weight in value)]


def _positive_number(value: Any) -> float:
    value = plain(value)
    if isinstance(value, bool) or not 0 < value < math.inf:
        raise ValueError
    return float(value)
