"""What a baseline hid, and what is gone from the graphs since it was written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nanlint_server.advice import advice
from nanlint_server.reports.json_output import Json
from nanlint_server.words import counted

if TYPE_CHECKING:
    from nanlint_server.lint.baseline import BaselineSummary
    from nanlint_server.lint.identities import Identity

_LISTED = 10


def baseline_line(summary: BaselineSummary) -> str:
    findings = counted(summary.hidden, "finding")
    if summary.added is None:
        return f"The baseline {summary.file} hides {findings}."
    return f"Wrote the baseline {summary.file}, which accepts {findings} ({summary.added:,} new)."


def gone_lines(summary: BaselineSummary) -> list[str]:
    """A heading and its rows, or nothing."""
    if not summary.gone:
        return []
    count, left = counted(len(summary.gone), "finding is", "findings are"), len(summary.gone) - _LISTED
    then = (
        ", and dropped" if summary.added is not None else advice("; `--update-baseline` drops what is gone")
    )
    rows = [f"{graph}: {_named(entry)}" for graph, entry in summary.gone[:_LISTED]]
    return [f"{count} gone{then}:", *rows, *[f"and {left:,} more"] * (left > 0)]


def _named(entry: Identity) -> str:
    place = f" at `{entry.value}`" * bool(entry.value) + f" in `{entry.module}`" * bool(entry.module)
    return f"{entry.severity}[{entry.rule}]{place}" + f": {entry.code}" * bool(entry.code)


def baseline_json(summary: BaselineSummary) -> Json:
    gone = [
        {
            "file": graph,
            "rule": each.rule,
            "severity": each.severity,
            "value": each.value,
            "module": each.module or None,
        }
        for graph, each in summary.gone
    ]
    return {"file": summary.file, "hidden": summary.hidden, "added": summary.added, "gone": gone}
