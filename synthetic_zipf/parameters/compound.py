"""Parameters that are more than a number or a switch."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic_core import CoreSchema, core_schema


class Compound(ABC):
    """Goes in a field's `Annotated[...]`, and takes over its validation, its JSON form and its flag."""

    allowed: ClassVar[str]
    """The values that pass, as the end of a sentence that starts with "use"."""
    json_schema: ClassVar[dict[str, Any]]
    flag_words: ClassVar[str] = "many"

    @abstractmethod
    def check(self, value: Any, name: str) -> Any:
        """The one canonical, hashable form of `value`, or a `ValueError`."""

    @abstractmethod
    def to_json(self, value: Any) -> Any: ...

    @abstractmethod
    def from_flag(self, given: Any) -> Any:
        """What the command line gave, in a form for `check`."""

    @abstractmethod
    def to_flag(self, value: Any) -> list[str]:
        """The words after the flag that give `value`."""

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda value, info: self.check(value, str(info.field_name)),
            serialization=core_schema.plain_serializer_function_ser_schema(self.to_json),
        )

    def __get_pydantic_json_schema__(self, _schema: CoreSchema, _handler: Any) -> dict[str, Any]:
        return dict(self.json_schema)

    def __repr__(self) -> str:
        return type(self).__name__
