"""The base class for parameters that are not a plain number or boolean, such as lists."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic_core import CoreSchema, core_schema


class Compound(ABC):
    """Put one in a field's `Annotated[...]` to define that field's validation, JSON form and command-line flag."""

    allowed: ClassVar[str]
    """Describes the valid values. Error messages put it after the word "use"."""
    json_schema: ClassVar[dict[str, Any]]
    flag_words: ClassVar[str] = "many"
    """How many values follow the flag on a command line: "one" or "many"."""

    @abstractmethod
    def check(self, value: Any, name: str) -> Any:
        """Returns the canonical, hashable form of `value`, or raises `ValueError`."""

    @abstractmethod
    def to_json(self, value: Any) -> Any: ...

    @abstractmethod
    def from_flag(self, given: Any) -> Any:
        """Converts the flag's command-line arguments to a value for `check`."""

    @abstractmethod
    def to_flag(self, value: Any) -> list[str]:
        """The command-line arguments that give `value`, without the flag itself."""

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda value, info: self.check(value, str(info.field_name)),
            serialization=core_schema.plain_serializer_function_ser_schema(self.to_json),
        )

    def __get_pydantic_json_schema__(self, _schema: CoreSchema, _handler: Any) -> dict[str, Any]:
        return dict(self.json_schema)

    def __repr__(self) -> str:
        return type(self).__name__


def split_at_commas(words: list[str]) -> list[str]:
    """The items of a list on a command line, which commas or spaces may part."""
    return " ".join(words).replace(",", " ").split()
