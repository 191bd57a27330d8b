"""Builds docs/findings.md from the probes. scripts/refresh_docs.py writes it."""

import textwrap

from synthetic_zipf.checking.probes import FAULTS, SILENCES

_HEAD = """\
# Findings

<!-- Generated from synthetic_zipf/checking/probes by scripts/refresh_docs.py. -->

The faults that [`watch` and `check`](training.md) can name, in the order in which they are probed. After `non-finite`,
every other probe is skipped. A note is listed in a report, and does not change its verdict.
"""


def page() -> str:
    sections = [_HEAD]
    for fault in FAULTS:
        probes = filter(None, (fault.main, fault.extra, fault.fallback))
        silenced_by = [code for code, silenced in SILENCES.items() if fault.code in silenced and code != "non-finite"]
        items = {
            "Cure": fault.cure,
            "Method": " ".join(word for probe in probes for word in probe.look.__doc__.split()),
            "Not a finding": fault.not_reported,
            "Skipped after": ", ".join(f"[`{code}`](#{code})" for code in silenced_by),
        }
        lines = [_wrapped(f"- **{name}:** {text}") for name, text in items.items() if text]
        sections.append("\n".join([f"## {fault.code}\n", f"{fault.summary}\n", *lines, ""]))
    return "\n".join(sections)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
