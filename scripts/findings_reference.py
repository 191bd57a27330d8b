"""Builds docs/findings.md from the probes. scripts/refresh_docs.py writes it."""

import textwrap

from synthetic_zipf.checking.probes import PROBES

_HEAD = """\
# Findings

<!-- Generated from synthetic_zipf/checking/probes by scripts/refresh_docs.py. -->

The faults that [`watch` and `check`](training.md) can name, in the order in which they are probed. After `non-finite`,
every other probe is skipped.
"""


def page() -> str:
    sections = [_HEAD]
    for probe in PROBES:
        items = {
            "Cure": probe.cure,
            "Method": " ".join(probe.decide.__doc__.split()),
            "Not a finding": probe.honest,
            "Skipped after": ", ".join(f"[`{code}`](#{code})" for code in probe.unless),
        }
        lines = [_wrapped(f"- **{name}:** {text}") for name, text in items.items() if text]
        sections.append("\n".join([f"## {probe.code}\n", f"{probe.fault}\n", *lines, ""]))
    return "\n".join(sections)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
