"""The result of `parity` as text. It leads with the first divergence, and fits one screen."""

from collections.abc import Iterator
from typing import TextIO

from nanlint_server.ir.graph import Site
from nanlint_server.jobs.parity.compare import badness, cosine_text, error_text
from nanlint_server.jobs.parity.result import ParityOutcome, ParityResult, Row
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.reports.terminal import LOG_COLUMNS, Paint, columns
from nanlint_server.words import counted, plain, wrapped

_TABLE_ROWS = {False: 8, True: 5}  # by whether the comparison passed
_OUTPUT_ROWS = 2
_INDENT = "  "


def write_parity_text(result: ParityResult, stream: TextIO) -> None:
    print(parity_report(result, stream), file=stream)


def parity_report(result: ParityResult, stream: TextIO | None = None) -> str:
    """Without a stream to lay it out for, the report has no colour and the width of a log."""
    width, paint = columns(stream) if stream else LOG_COLUMNS, Paint(stream)
    lines: list[str] = []
    for outcome in sorted(result.outcomes, key=lambda outcome: outcome.passed):
        lines += _headline(outcome, paint)
        lines += _divergence(outcome, width)
        if not outcome.passed:
            lines += ["", *wrapped(f"{outcome.name}:", width, 2)]
        lines += wrapped(_tally(outcome), width, 2)
        if result.passed or not outcome.passed:
            lines += _table(outcome, width, paint)
        for note in outcome.notes:
            lines += (paint(line, "dim") for line in wrapped(f"note: {note}", width, 2))
        lines.append("")
    for note in result.notes:
        lines += (paint(line, "yellow") for line in wrapped(f"note: {note}", width))
    return "\n".join([*lines, f"Reproduce with {plain(result.reproduce)}"])


def _headline(outcome: ParityOutcome, paint: Paint) -> Iterator[str]:
    if row := outcome.first_divergence:
        rounds = f", in round {'.'.join(map(str, row.rounds))}" if row.rounds else ""
        op = f" ({row.op}{rounds})" if row.op else ""
        place = f"{outcome.first.where(row.site)}: first divergence at `{row.value}`{op}"
        yield f"{paint('FAIL', 'error')} {paint(plain(place), 'bold')}"
    else:
        verdict = paint("PASS", "warning") if outcome.tells_nothing else paint("PASS", "bold", "green")
        yield f"{verdict} {plain(outcome.name)}{', but it tells nothing' * outcome.tells_nothing}"


def _statement(side: Side, site: Site | None, width: int) -> Iterator[str]:
    """The statement's source line. One that is too long is shown from its op, skipping the result's name."""
    line, op = side.line(site), side.span(site)
    if line and op:
        whole = side.parsed.lines.span_of(line - 1)
        is_cut = whole.end - whole.start > width - 10 and whole.start <= op.start < whole.end
        start = op.start if is_cut else whole.start
        code = side.parsed.text[start : min(whole.end, start + width)].expandtabs(1).strip()
        yield _shortened(f"{_INDENT}{line} | {'... ' * is_cut}{plain(code)}", width)


def _divergence(outcome: ParityOutcome, width: int) -> Iterator[str]:
    row, first, second = outcome.first_divergence, outcome.first, outcome.second
    if row is None:
        return
    yield from _statement(first, row.site, width)
    other = second.line(row.other_site)
    if other and (second.parsed is not first.parsed or other != first.line(row.site)):
        yield from wrapped(f"against {second.where(row.other_site)}", width, 2)
        yield from _statement(second, row.other_site, width)
    element = row.comparison.worst_element
    yield from wrapped(row.comparison.reason + f"; {element}" * bool(element), width, 2)
    yield from wrapped(row.cause, width, 2)
    earliest = next(found for found in outcome.rows if found.comparison.bits_different != 0)
    if earliest is not row:
        yield from wrapped(
            f"the bits first differ, within the tolerance, at {earliest.mention(first)}", width, 2
        )
    if outcome.worst and outcome.worst is not row:
        yield from wrapped(f"the worst op is {outcome.worst.mention(first)}", width, 2)


def _tally(outcome: ParityOutcome) -> str:
    only_outputs = len(outcome.outputs) == len(outcome.rows)
    ops = counted(len(outcome.rows), "output" if only_outputs else "op")
    if outcome.passed:
        verdict = f"{ops} within {outcome.tolerance}" if outcome.worst else f"{ops} with equal bits"
        if outcome.worst and len(outcome.rows) > 1:
            verdict += f", the worst being {outcome.worst.mention(outcome.first)}"
    else:
        failed = [row for row in outcome.rows if not row.comparison]
        spoiled = sum(row.is_output for row in failed)
        verdict = f"{len(failed):,} of {ops} outside {outcome.tolerance}"
        if outcome.outputs and not only_outputs:
            verdict += f", {counted(spoiled, 'output')} among them" if spoiled else "; the outputs pass"
    return verdict + f"; {counted(outcome.unpaired, 'value')} unpaired" * bool(outcome.unpaired)


def _chosen(outcome: ParityOutcome) -> list[int]:
    """The rows to show: where the error starts, where it reaches a new maximum, and the worst outputs."""
    rows, room = outcome.rows, _TABLE_ROWS[outcome.passed]
    if len(rows) <= room:
        return list(range(len(rows)))
    scores = [badness(row.comparison) for row in rows]
    outputs = sorted((i for i, row in enumerate(rows) if row.is_output), key=scores.__getitem__)
    chosen = {*outputs[-_OUTPUT_ROWS:], rows.index(outcome.worst or rows[0])}
    start = next(i for i, row in enumerate(rows) if row.comparison.bits_different != 0)
    if outcome.first_divergence:
        first = rows.index(outcome.first_divergence)
        chosen |= {max(first - 1, 0), first}
    chosen.add(start)
    records = [start]
    for index in range(start, len(rows)):
        if scores[index] > scores[records[-1]]:
            records.append(index)
    later = [i for i in range(start, len(rows)) if rows[i].comparison.bits_different != 0]
    for pool in (records, later):
        spare = [index for index in pool if index not in chosen]
        count = min(room - len(chosen), len(spare))
        chosen.update(spare[step * len(spare) // count] for step in range(count))
    return sorted(chosen)


def _table(outcome: ParityOutcome, width: int, paint: Paint) -> Iterator[str]:
    if outcome.worst is None:
        return
    chosen = _chosen(outcome)
    rows = [outcome.rows[index] for index in chosen]
    cells = [["", "line", "value", "op", "cosine", "max abs", "max rel", "bits differ"]]
    cells += (_cells(row, outcome) for row in rows)
    # A binary has no lines, and a narrow terminal no room for every metric.
    dropped = {1} if not any(line[1] for line in cells[1:]) else set()
    dropped |= {6, 7} if width < 80 else {6} if width < 100 else set()
    widths = {i: max(len(line[i]) for line in cells) for i in range(len(cells[0])) if i not in dropped}
    widths[2] = max(12, min(widths[2], width - sum(size + 2 for size in widths.values()) + widths[2]))

    def laid_out(line: list[str]) -> str:
        line[2] = line[2] if len(line[2]) <= widths[2] else "..." + line[2][3 - widths[2] :]
        parts = (line[i].ljust(size) if i in (0, 2, 3) else line[i].rjust(size) for i, size in widths.items())
        return (_INDENT + "  ".join(parts)).rstrip()

    yield paint(laid_out(cells[0]), "dim")
    for row, line in zip(rows, cells[1:], strict=True):
        yield paint(laid_out(line), *(() if row.comparison else ("red",)))
    if hidden := len(outcome.rows) - len(rows):
        yield paint(f"{_INDENT}({counted(hidden, 'more op')} in --format json)", "dim")


def _cells(row: Row, outcome: ParityOutcome) -> list[str]:
    found = row.comparison
    is_measured = found.bits_different is not None
    return [
        "ok" if found else "FAIL",
        str(outcome.first.line(row.site) or ""),
        plain(row.value) + " (output)" * row.is_output,
        _shortened(plain(row.op), 18),
        cosine_text(found.cosine) if is_measured else "-",
        error_text(found.max_abs),
        error_text(found.max_rel),
        f"{found.bits_different}/{found.total}" if is_measured else "-",
    ]


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
