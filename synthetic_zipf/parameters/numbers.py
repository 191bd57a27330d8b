"""Checks the numbers that users give. pydantic enforces the bounds, and this module writes the error message."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from synthetic_zipf.foundations.refusals import not_allowed

_MAX_UINT64 = 2**64 - 1
_POWER_NOTATION_FROM = 10**9


def plain(value: Any) -> Any:
    """Converts a NumPy scalar to a Python one, and a whole float to an int, so that 1e6 is accepted as a count."""
    if isinstance(value, np.generic):
        # Convert a float through its string, so that np.float32(0.3) becomes 0.3 and not 0.30000001192.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def allowed_by(schema: Mapping[str, Any]) -> str:
    """Describes the values that a plain parameter's JSON schema allows. Messages put it after "use"."""
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return " or ".join(f'"{choice}"' for choice in schema["enum"])
    if schema["type"] == "boolean":
        return "True or False"
    noun = "a whole number" if schema["type"] == "integer" else "a number"
    if "exclusiveMinimum" in schema:
        return f"{noun} above {_format_bound(schema['exclusiveMinimum'])}"
    return f"{noun} from {_format_bound(schema['minimum'])} to {_format_bound(schema['maximum'])}"


def check_whole(name: str, value: Any, low: int, high: int) -> int:
    """Validates a function's integer argument, with the same rules and message as for a parameter."""
    return int(_checked(name, value, _adapter(int, low, high)))


def check_real(name: str, value: Any, low: float, high: float) -> float:
    return float(_checked(name, value, _adapter(float, low, high)))


def _checked(name: str, value: Any, adapter: TypeAdapter[Any]) -> Any:
    try:
        return adapter.validate_python(plain(value))
    except ValidationError:
        raise not_allowed(name, value, allowed_by(adapter.json_schema())) from None


@cache
def _adapter(kind: type, low: float, high: float) -> TypeAdapter[Any]:
    bounded: Any = Annotated[kind, Field(strict=True, ge=low, le=high)]
    return TypeAdapter(bounded)


def _format_bound(bound: float) -> str:
    if bound == _MAX_UINT64:
        return "2^64 - 1"
    return f"{plain(bound):,}" if bound < _POWER_NOTATION_FROM else f"10^{math.log10(bound):g}"
