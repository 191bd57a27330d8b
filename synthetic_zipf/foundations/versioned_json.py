"""Reads a JSON file that has a `format_version`."""

import json
from typing import TypeVar

from pydantic import BaseModel

from synthetic_zipf.foundations.refusals import brief

Model = TypeVar("Model", bound=BaseModel)


def parse_versioned(model: type[Model], content: bytes, where: str, *, newest_format: int, otherwise: str) -> Model:
    """`where` names the file. If it cannot be read, the error says that it is damaged, "or" `otherwise`."""
    try:
        data = json.loads(content)
        if (version := data["format_version"]) <= newest_format:
            return model.model_validate(data)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        at = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"{where} is damaged{at}, or {otherwise}") from None
    raise ValueError(f"{where} has format version {brief(version)}: upgrade synthetic-zipf to open it.")
