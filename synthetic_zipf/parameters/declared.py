"""Parameters, declared once as pydantic fields. Refusals, flags, the card and the docs are read off the fields."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from synthetic_zipf.foundations.refusals import not_allowed, unknown
from synthetic_zipf.parameters.compound import Compound
from synthetic_zipf.parameters.numbers import allowed_by, plain


@dataclass(frozen=True)
class Parameter:
    """One parameter's declaration."""

    name: str
    default: Any
    description: str
    allowed: str
    compound: Compound | None

    @classmethod
    def of(cls, name: str, field: FieldInfo) -> "Parameter":
        compound = next((item for item in field.metadata if isinstance(item, Compound)), None)
        allowed = compound.allowed if compound else allowed_by(TypeAdapter(field.rebuild_annotation()).json_schema())
        return cls(name, field.default, field.description or "", allowed, compound)

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def flag_words(self) -> str:
        """How many words follow the flag on a command line: "none", "one" or "many"."""
        if self.compound:
            return self.compound.flag_words
        return "none" if isinstance(self.default, bool) else "one"

    def from_flag(self, given: Any) -> Any:
        """What the command line gave, as a keyword's value."""
        if self.compound:
            return self.compound.from_flag(given)
        for read in (int, float) if isinstance(given, str) else ():
            with suppress(ValueError):
                return read(given)
        return given

    def to_flag(self, value: Any) -> list[str]:
        """The words after the flag that give `value`."""
        if self.compound:
            return self.compound.to_flag(value)
        return [] if isinstance(value, bool) else [str(value)]


class Parameters(BaseModel):
    """Frozen, checked values. A wrong one raises one short `ValueError`. Each default is in its canonical form."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    if not TYPE_CHECKING:  # Type checkers keep the signature that pydantic derives from the fields.

        def __init__(self, /, **params: Any) -> None:
            try:
                super().__init__(**{name: plain(value) for name, value in params.items()})
            except ValidationError as error:
                raise self._refusal(error.errors()[0], params) from None

    @classmethod
    def _refusal(cls, error: Mapping[str, Any], params: Mapping[str, Any]) -> ValueError:
        if isinstance(ours := error.get("ctx", {}).get("error"), ValueError):
            return ours
        name = error["loc"][0]
        if name not in cls.model_fields:
            return unknown(f"{getattr(cls, 'config_name', cls.__name__)} parameter", name, cls.model_fields)
        return not_allowed(name, params.get(name, error["input"]), Parameter.of(name, cls.model_fields[name]).allowed)

    @classmethod
    def parameters(cls) -> list[Parameter]:
        """The declarations, in order."""
        return [Parameter.of(name, field) for name, field in cls.model_fields.items()]

    def params(self) -> dict[str, Any]:
        """Every parameter's value as plain JSON data, from which the same object can be built."""
        return self.model_dump()

    def changed(self) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        fields = type(self).model_fields
        return {name: value for name, value in self if value != fields[name].default}

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed, checked like a new one."""
        return type(self)(**{**self.changed(), **changes})

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """The same as `replace`; pydantic's own would skip validation."""
        return self.replace(**(update or {}))
