"""The result of `probe` as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TextIO

import numpy as np

from nanlint_server.advice import advice
from nanlint_server.engines.specs import Spec
from nanlint_server.ir.dims import shape_text
from nanlint_server.jobs.probe.result import Limit, ProbeResult, RiskyOp, Verdict, Witness, as_numbers
from nanlint_server.reports.finding_text import concise_line, findings_text
from nanlint_server.reports.probe_groups import FindingGroup, finding_groups, repeats
from nanlint_server.reports.python_lines import line_text, source_block
from nanlint_server.reports.terminal import LOG_COLUMNS, Paint, columns
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import CHANGES
from nanlint_server.words import counted, listed, plain, wrapped

_FINDINGS_IN_FULL = 10
_SHOWN_ELEMENTS = 32
_SHOWN_INPUTS = 8
_NAMED_OPS = 6
_SHOWN_LIMITS = 4
_LISTED_LINES = 8
_LABELS: dict[Verdict, str] = {
    "proven_safe": "proven safe:",
    "fine_in_assumed_ranges": "fine in range:",
    "shown_to_fail": "shown to fail:",
    "undecided": "undecided:",
}
_BASES = {
    "declared": "declared",
    "type": "its type",
    "index": "valid indices",
    "mask": "assumed to be a mask",
    "length": "assumed to be a length",
    "position": "assumed to be positions",
    "assumed": "assumed",
}


def write_probe_text(result: ProbeResult, stream: TextIO) -> None:
    width = columns(stream)
    if result.fixing == "diff":
        # The findings that are left are on lines of a text that was not written.
        print(*fix_lines(result, width), *wrapped(result.summary(), width), sep="\n", file=stream)
        return
    groups = finding_groups(result)
    for group in groups[:_FINDINGS_IN_FULL]:
        report = replace(result.report, findings=[group.first])
        print(findings_text(result.file, report, stream, fix_flags=False).rstrip("\n"), file=stream)
        lines = [*_repeat_lines(result, group, width - 2), *witness_lines(group.witness, width - 2)]
        print(*(f"  {line}" for line in lines), "", sep="\n", file=stream)
    for group in groups[_FINDINGS_IN_FULL:]:
        lines = [f"  {line}" for line in _repeat_lines(result, group, width - 2)]
        print(concise_line(result.file, result.report, group.first, stream), *lines, sep="\n", file=stream)
    for line in fix_lines(result, width):
        print(line, file=stream)
    summary, *rest = _summary_lines(result, width)
    print(Paint(stream)(summary, "bold"), *rest, sep="\n", file=stream)


def probe_report(result: ProbeResult) -> str:
    """The report without source lines or colour, for an editor."""
    lines, width = [], LOG_COLUMNS
    for group in finding_groups(result):
        finding = group.first
        line = f":{result.report.parsed.line_number(finding.span)}" if finding.span else ""
        lines += wrapped(f"{result.file}{line}: {finding.message}", width)
        lines += source_block(result.report.sources.of_finding(finding), result.file)
        lines += wrapped(f"help: {finding.hint}", width, 2) if finding.hint else []
        rows = [*_repeat_lines(result, group, width - 2), *witness_lines(group.witness, width - 2)]
        lines += [*(f"  {row}" for row in rows), ""]
    return "\n".join([*lines, *_summary_lines(result, width)])


def fix_lines(result: ProbeResult, width: int) -> Iterator[str]:
    if not result.fixing:
        if any(finding.fixes for finding in result.findings):
            yield f"Each fix that is shown was run on its witness{advice('; `--fix` applies them')}."
        return
    if result.applied:
        verb = "Would fix" if result.fixing == "diff" else "Fixed"
        yield f"{verb} {counted(len(result.applied), 'fault')}; each fix was run against float64:"
    titles = [
        title.removesuffix(CHANGES) + f", for `{value}`" * (f"`{value}`" not in title)
        for value, title in result.applied
    ]
    groups = repeats(titles, lambda title: title)
    for _, (title, *others) in groups[:_FINDINGS_IN_FULL]:
        yield from wrapped(title + f" (and {len(others):,} more like it)" * bool(others), width, 2)
    if left := sum(len(group) for _, group in groups[_FINDINGS_IN_FULL:]):
        yield f"  and {left:,} more"
    if unfixed := sum(not finding.fixes for finding in result.findings):
        yield f"No fix works for {counted(unfixed, 'fault')}."
    yield from (
        ["The fixed graph was probed again."]
        if result.applied
        else ["Nothing to fix but what is hidden." if result.hidden else "Nothing to fix."]
        * (not result.findings)
    )


def _repeat_lines(result: ProbeResult, group: FindingGroup, width: int) -> list[str]:
    if not group.others:
        return []
    lines = [
        str(line) for finding in group.others if (line := result.report.parsed.line_number(finding.span))
    ]
    places = f", on lines {listed(lines, _LISTED_LINES)}" if lines else ""
    return wrapped(f"the same at {len(group.others):,} more places: `{group.pattern}`{places}", width)


def witness_lines(witness: Witness, width: int) -> list[str]:
    inputs = list(witness.inputs.items())
    lines = [
        plain(f"witness: {witness.file}")
        if witness.file
        else "witness:"
        if inputs
        else "witness: no input is needed"
    ]
    for name, fed in inputs[:_SHOWN_INPUTS]:
        lines += wrapped(f"{name} {_described(fed)}", width, 2)
    if len(inputs) > _SHOWN_INPUTS:
        lines.append(f"  and {counted(len(inputs) - _SHOWN_INPUTS, 'more input')}")
    return lines


def _summary_lines(result: ProbeResult, width: int) -> Iterator[str]:
    """The summary, the risky ops by verdict, and what was assumed."""
    yield from wrapped(result.summary(), width)
    for verdict, label in _LABELS.items():
        # An empty list of safe ops is left out, so that a glance finds no good news where there is none.
        if (ops := result.with_verdict(verdict)) or verdict in ("shown_to_fail", "undecided"):
            yield from wrapped(f"{label:<14} {len(ops):,}{_listed(ops)}", width, 2)
    if specs := result.inputs.specs:
        yield from wrapped(f"{'ranges:':<14} {'; '.join(map(range_text, specs))}", width, 2)
    if sizes := result.inputs.dims:
        yield from wrapped(
            f"{'sizes:':<14} {', '.join(f'{name}={n}' for name, n in sizes.items())}", width, 2
        )
    yield from _limit_lines(result, width)
    for note in result.notes:
        yield from wrapped(f"note: {note}", width)
    yield plain(f"Reproduce with {result.reproduce}")


def _limit_lines(result: ProbeResult, width: int) -> Iterator[str]:
    groups = repeats(result.limits, lambda limit: limit.value, lambda limit: (limit.op, limit.input))
    for pattern, (lowest, *others) in groups[:_SHOWN_LIMITS]:
        about = f"{float(f'{lowest.magnitude:.3g}'):g}"
        text = "the float16 sum inside " * lowest.in_sum
        text += f"{_named(lowest)} fails once `{lowest.input}` reaches a magnitude of about {about}"
        text += f"; so do {len(others):,} more, there or later (`{pattern}`)" * bool(others)
        yield from wrapped(f"{'limit:':<14} {text}", width, 2)
        if frame := result.report.sources.of_result(lowest.value).model_frame:
            yield plain(f"  {'':<14} {line_text(frame, result.file)}")
    if left := sum(len(group) for _, group in groups[_SHOWN_LIMITS:]):
        yield f"  {'':<14} and {left:,} more" + advice("; `--format json` lists them all")


def _listed(ops: list[RiskyOp]) -> str:
    groups = repeats(ops, lambda op: op.value, lambda op: op.op)
    if len(groups) > _NAMED_OPS:
        return f" ({', '.join(f'{count} {op}' for op, count in Counter(op.op for op in ops).most_common())})"
    named = (
        f"{len(group):,} {group[0].op} `{pattern}`" if len(group) > 1 else _named(group[0])
        for pattern, group in groups
    )
    return f" ({', '.join(named)})" if ops else ""


def _named(op: RiskyOp | Limit) -> str:
    return f"{op.op} on line {op.line}" if op.line else f"{op.op} `{op.value}`"


def range_text(spec: Spec) -> str:
    ends = (number_text(end) if spec.is_float else str(int(end)) for end in (spec.low, spec.high))
    return f"{spec.name} {' to '.join(ends)} ({_BASES[spec.basis]})"


def _described(fed: Any) -> str:
    if not isinstance(fed, np.ndarray):
        return f"is a sequence of {len(fed)}" if isinstance(fed, list) else "is not a tensor"
    if fed.size <= _SHOWN_ELEMENTS:
        return f"= {_nested(fed)}"
    shape = shape_text(fed.shape)
    if fed.dtype.kind in "Oc":
        return f"has shape {shape}"
    low, high = (number_text(float(end)) for end in (as_numbers(fed).min(), as_numbers(fed).max()))
    return f"has shape {shape}, " + (f"all {low}" if low == high else f"from {low} to {high}")


def _nested(array: Any) -> str:
    # NumPy prints the fewest digits that tell a value from its neighbours, so a witness can be typed back in.
    return f"[{', '.join(map(_nested, array))}]" if np.ndim(array) else str(array).lower()
