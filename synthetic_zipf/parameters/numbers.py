"""Numbers as users give them. pydantic holds them to their bounds; this module words the refusal."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from synthetic_zipf.foundations.refusals import not_allowed


def plain(value: Any) -> Any:
    """A NumPy scalar as a Python one, and a whole float as an int: 1e6 is a count, where 2.5 and True are not."""
    if isinstance(value, np.generic):
        # A float goes by way of its shortest decimal, so that np.float32(0.3) is 0.3.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def allowed_by(schema: Mapping[str, Any]) -> str:
    """The values that a number's or a switch's JSON schema admits, as the end of a sentence that starts with "use"."""
    schema = schema.get("anyOf", [schema])[0]
    if schema["type"] == "boolean":
        return "True or False"
    noun = "a whole number" if schema["type"] == "integer" else "a number"
    if "exclusiveMinimum" in schema:
        return f"{noun} above {_spelt(schema['exclusiveMinimum'])}"
    return f"{noun} from {_spelt(schema['minimum'])} to {_spelt(schema['maximum'])}"


def check_whole(name: str, value: Any, low: int, high: int) -> int:
    """An option of a function, checked and refused like a parameter."""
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


def _spelt(bound: float) -> str:
    if bound == 2**64 - 1:
        return "2^64 - 1"
    return f"{plain(bound):,}" if bound < 10**9 else f"10^{math.log10(bound):g}"
