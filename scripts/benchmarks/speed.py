"""Prints each kind of work's speed beside its peers. An argument keeps the cases whose names hold it."""

import sys
from itertools import chain

import drawing
import feeding
import storing
from timing import report

if __name__ == "__main__":
    print("| Work | Millions a second | Beside | Times as fast | Target |\n|---|---|---|---|---|")
    for case in chain(drawing.cases(), feeding.cases(), storing.cases()):
        if " ".join(sys.argv[1:]) in case.name:
            report(case)
