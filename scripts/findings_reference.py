"""Builds docs/findings.md from the probes. scripts/refresh_docs.py writes it."""

import textwrap

from synthetic_zipf.checking.probes import FAULTS

_HEAD = """\
# Findings

<!-- Generated from synthetic_zipf/checking/probes by scripts/refresh_docs.py. -->

The faults that [`watch` and `check`](checker.md) can name, in the order in which they are probed. A probe is skipped
if an earlier finding would set it off too. [The probes](../synthetic_zipf/checking/probes) describe their methods.
"""


def page() -> str:
    sections = [_HEAD]
    for fault in FAULTS:
        items = {"Cure": fault.cure, "Not a finding": fault.not_reported}
        lines = [_wrapped(f"- **{name}:** {text}") for name, text in items.items() if text]
        sections.append("\n".join([f"## {fault.code}\n", f"{fault.summary}\n", *lines, ""]))
    return "\n".join(sections)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
