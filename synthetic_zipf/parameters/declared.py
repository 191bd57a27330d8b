"""Parameters are declared once, as pydantic fields. Error messages, flags, the card and the docs derive from those."""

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
        """How many values follow the flag on a command line: "none", "one" or "many"."""
        if self.compound:
            return self.compound.flag_words
        return "none" if isinstance(self.default, bool) else "one"

    def from_flag(self, given: Any) -> Any:
        """Converts the flag's command-line arguments to the parameter's Python value."""
        if self.compound:
            return self.compound.from_flag(given)
        if not isinstance(given, str):
            return given
        if given in ("none", "None"):
            return None
        for read in (int, float):
            with suppress(ValueError):
                return read(given)
        return given

    def to_flag(self, value: Any) -> list[str]:
        """The command-line arguments that give `value`, without the flag itself."""
        if self.compound:
            return self.compound.to_flag(value)
        return [] if isinstance(value, bool) else ["none" if value is None else str(value)]


class Parameters(BaseModel):
    """Frozen, validated values. An invalid one raises one short `ValueError`.

    Defaults are not validated, so declare each in its canonical form.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    if not TYPE_CHECKING:  # Type checkers keep the signature that pydantic derives from the fields.

        def __init__(self, /, **params: Any) -> None:
            try:
                super().__init__(**{name: plain(value) for name, value in params.items()})
            except ValidationError as error:
                raise self._short_error(error.errors()[0], params) from None

    @classmethod
    def _short_error(cls, error: Mapping[str, Any], params: Mapping[str, Any]) -> ValueError:
        """Turns one pydantic error into a one-line `ValueError`. An error from our own validators is kept as it is."""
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
