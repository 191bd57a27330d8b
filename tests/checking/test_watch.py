"""`watch` on a hand-written loop."""

import loops
import pytest


def codes(report):
    return " ".join(finding.code for finding in report.findings)


@pytest.mark.parametrize("name", loops.FAULTS)
def test_each_planted_fault_is_named(name):
    expected, options = loops.FAULTS[name]
    assert codes(loops.report(**options)) == expected


@pytest.mark.parametrize("name", loops.HONEST)
def test_no_honest_loop_is_broken(name):
    assert codes(loops.report(**loops.HONEST[name])) == ""
