"""Finds where the documents of a packed source begin, also in a call that hides that from the model."""

from functools import cached_property

import numpy as np

from synthetic_zipf.checking.calls.call import Call
from synthetic_zipf.checking.calls.layout import Layout
from synthetic_zipf.checking.rows.row_finder import RowFinder
from synthetic_zipf.sources.language import LanguageSource


class LayoutFinder:
    """Gives the true layout of a call.

    With `is_one_stream`, the loop means its documents to run into each other, so only what a call marks counts.
    """

    def __init__(self, source: LanguageSource, *, is_one_stream: bool) -> None:
        self._source = source
        self._looks_up_rows = source.packed and not is_one_stream

    def of(self, call: Call) -> Layout:
        if not self._looks_up_rows:
            return Layout.of_call(self._source, call)
        positions = self._training_rows.position_ids(call.ids)
        if call.positions_name:  # A document also begins wherever the call says so.
            positions = np.where(call.per_token[call.positions_name] == 0, 0, positions)
        return Layout.of_call(self._source, call, positions)

    @cached_property
    def _training_rows(self) -> RowFinder:
        return RowFinder(self._source, "train")
