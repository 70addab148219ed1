"""`probe --format html`."""

import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

import htpy as h

from nanlint_server.jobs.probe.result import ProbeResult, Verdict, Witness
from nanlint_server.reports.pages.document import Tone, bullets, document, prose, table, titled
from nanlint_server.reports.pages.findings import FindingList
from nanlint_server.reports.pages.spots import cut, link
from nanlint_server.reports.probe_groups import finding_groups
from nanlint_server.reports.probe_text import fix_lines, range_text, witness_lines
from nanlint_server.words import counted

_VERDICTS: dict[Verdict, str] = {
    "shown_to_fail": "shown to fail",
    "undecided": "undecided",
    "fine_in_assumed_ranges": "fine in the assumed ranges",
    "proven_safe": "proven safe",
}
_UNWRAPPED = sys.maxsize


def write_probe_html(result: ProbeResult, stream: TextIO) -> None:
    stream.write(page(result))


def page(result: ProbeResult) -> str:
    findings = FindingList(result.file, result.report)

    def place(value: str, op: str, line: int | None, *facts: str) -> h.Node:
        site = findings.source_map.site(value)
        spot = findings.spots.on_line(result.file, result.report.sources, line, site, value, (op, *facts))
        return link(spot, f"{cut(op, 40)} on line {line}" if line else cut(value, 120))

    entries = [
        findings.entry([group.first, *group.others], _witness(group.witness))
        for group in finding_groups(result)
    ]
    hidden = [h.li[place(*each[:3]), ", by ", prose(each.by)] for each in result.hidden]
    limits = [
        h.tr[
            h.td["the float16 sum inside " * limit.in_sum, place(limit.value, limit.op, limit.line)],
            h.td[h.code[limit.input]],
            h.td[f"{limit.magnitude:.3g}"],
        ]
        for limit in result.limits
    ]
    risky = [
        h.details(".group")[
            h.summary[h.b[f"{len(ops):,}"], f" {words}"],
            h.p(".places")[[[place(op.value, op.op, op.line, words), " "] for op in ops]],
        ]
        for verdict, words in _VERDICTS.items()
        if (ops := result.with_verdict(verdict))
    ]
    content = findings.spots.section(
        entries,
        titled("Found, but hidden", h.ul(".bullets")[hidden] if hidden else None),
        titled("Fixes", bullets(_stripped(fix_lines(result, _UNWRAPPED)))),
        titled(
            "Limits", table(["This op fails", "once the input", "reaches about"], limits) if limits else None
        ),
        titled(counted(len(result.risky_ops), "risky op"), risky),
        titled("What this rests on", bullets(_basis(result))),
    )
    return document("probe", result.file, *_label(result), result.summary(), content)


def _label(result: ProbeResult) -> tuple[Tone, str]:
    if result.findings:
        return "bad", "Fault"
    if result.hidden:
        return "doubt", "Hidden"
    if result.with_verdict("undecided") or result.ending != "finished":
        return "doubt", "Undecided"
    return "doubt" if result.limits else "good", "Nothing found"


def _stripped(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines]


def _witness(witness: Witness) -> h.Node:
    head, *inputs = _stripped(witness_lines(witness, _UNWRAPPED))
    return [
        h.p[h.b["Witness: "], head.removeprefix("witness:").strip()],
        h.ul(".bullets")[[h.li[h.code[line]] for line in inputs]] if inputs else None,
    ]


def _basis(result: ProbeResult) -> Iterator[str]:
    if specs := result.inputs.specs:
        yield f"ranges: {'; '.join(map(range_text, specs))}"
    if sizes := result.inputs.dims:
        yield f"sizes: {', '.join(f'{name}={size}' for name, size in sizes.items())}"
    if result.findings:
        yield "shapes and bounds in a picture come from the analysis, and hold for all inputs in those ranges"
    yield from (*result.warnings, *result.notes)
    yield f"reproduce with `{result.reproduce}`"
