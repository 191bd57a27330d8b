"""A run's figures, step by step, and the JSON file that holds them."""

import os
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from synthetic_zipf.foundations.atomic_files import replacing
from synthetic_zipf.foundations.user_paths import output_path, user_path
from synthetic_zipf.foundations.versioned_json import parse_versioned

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1

Column = list[float | None]
"""None stands for a figure that could not be read. One that was not finite is infinite."""


class Columns(BaseModel):
    """In the order in which a step gives rise to them. So the first that differs points to the cause."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    rows: list[int]
    rows_digest: list[str]
    weight_norm: Column
    learning_rate: Column
    loss_nats: Column
    gradient_norm: Column
    update_norm: Column


class StepTable(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    format_version: int = FORMAT_VERSION
    floor_nats: float | None
    """None for `chat`, whose floor is not on the same tokens as the training loss."""
    step_count: int
    """Of the whole run. The columns may hold only its first steps."""
    rounding: float = Field(gt=0, lt=1)
    """The epsilon of the run's coarsest arithmetic."""
    loss_from: Literal["logits", "model"]
    """Without logits, `loss_nats` is the loss that the model returns, which may hold further terms."""
    steps: Columns
    gradient_sums: Column
    """The sums of the gradients' absolute values. Gradients that are clipped to the same norm still differ in these."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(len(column) != len(self.gradient_sums) for _, column in self.steps):
            raise ValueError("The columns differ in length.")
        return self

    def figures_at(self, step: int) -> dict[str, Any]:
        """Those that could be read."""
        columns = {**dict(self.steps), "gradient_sum": self.gradient_sums}
        return {name: column[step] for name, column in columns.items() if column[step] is not None}

    def __len__(self) -> int:
        return len(self.steps.rows)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        types = dict.fromkeys(Columns.model_fields, np.float64) | {"rows": np.int64, "rows_digest": str}
        return pd.DataFrame(dict(self.steps)).astype(types).rename_axis("step")

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(output_path(path)) as temporary:
            temporary.write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "StepTable":
        content = user_path(path).read_bytes()
        otherwise = "is not a saved run: give a file from run.save() or from watch --save."
        return parse_versioned(cls, content, str(path), newest_format=FORMAT_VERSION, otherwise=otherwise)
