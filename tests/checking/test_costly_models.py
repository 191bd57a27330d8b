"""A costly model is probed on a few rows of each batch. These tests make every model count as costly."""

import loops
import pytest
import torch
from loops import FULL, PADDED
from tiny import codes

from synthetic_zipf.checking.model import batches
from synthetic_zipf.checking.probes import FAULTS, leaks
from synthetic_zipf.checking.views.model import ModelView

OF_THE_MODEL = {fault.code for fault in FAULTS if fault.main.view is ModelView} - {"weights-untied"}


@pytest.fixture(autouse=True)
def every_model_is_costly(monkeypatch):
    monkeypatch.setattr(batches, "_PASS_COST", 0)
    monkeypatch.setattr(leaks, "_CUT_MULTIPLICATIONS", 0)


@pytest.mark.parametrize(
    "name", [name for name, (found, _) in loops.FAULTS.items() if found.split()[0] in OF_THE_MODEL]
)
def test_each_fault_of_a_model_is_still_named(name):
    expected, options = loops.FAULTS[name]
    assert codes(loops.report(**{"rows": 32} | options)) == expected.split()


def counting(model, rows_seen):
    model.register_forward_pre_hook(lambda _, args: None if torch.is_grad_enabled() else rows_seen.append(len(args[0])))
    return model


def test_a_report_takes_fewer_rows_through_the_model_than_a_dozen_batches_hold():
    rows_seen = []
    report = loops.report(PADDED, model=lambda: counting(loops.Recurrent(), rows_seen))
    scored_rows = (1 << 14) // PADDED.seq_len
    assert set(report.passed) >= OF_THE_MODEL - {"documents-leak", "cache-differs"}
    assert sum(rows_seen) - scored_rows < 12 * 16


def test_a_model_that_takes_only_one_batch_size_is_probed_on_whole_batches():
    class FixedSize(loops.Recurrent):
        def forward(self, idx, **unused):
            return super().forward(idx.view(16, idx.shape[1]))

    assert set(loops.report(model=FixedSize).passed) >= {"sees-future", "rows-leak", "ignores-order"}


@pytest.mark.parametrize("training", [False, True])
def test_a_leak_that_needs_the_whole_batch_is_named(training):
    def mix_rows(module, args, states):
        return states + 0.1 * states.roll(1, 0) * (len(states) > 8 and module.training == training)

    model = loops.Recurrent()
    model.tokens.register_forward_hook(mix_rows)
    assert codes(loops.report(FULL, model=lambda: model)) == ["rows-leak"]
