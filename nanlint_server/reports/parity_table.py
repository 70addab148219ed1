"""The table of ops in the text report of `parity`.

It is laid out here: `tabulate` takes 50 ms to import, and cannot drop or cut columns to fit a width.
"""

from collections.abc import Iterator

from nanlint_server.advice import advice
from nanlint_server.jobs.parity.compare import badness, cosine_text, error_text, length_text
from nanlint_server.jobs.parity.result import ParityOutcome, Row
from nanlint_server.reports.terminal import Paint
from nanlint_server.words import counted, plain

_ROWS_OF_A_PASS, _ROWS_OF_A_FAILURE = 5, 8
_OUTPUT_ROWS = 2
INDENT = "  "


def _chosen(outcome: ParityOutcome) -> list[int]:
    """The rows to show: the worst outputs, the culprit, and where the error starts and grows."""
    rows, room = outcome.rows, _ROWS_OF_A_PASS if outcome.passed else _ROWS_OF_A_FAILURE
    room -= 2 * bool(outcome.wrong_output)  # for the lines on the culprit
    if len(rows) <= room:
        return list(range(len(rows)))
    scores = [badness(row.comparison) for row in rows]
    outputs = sorted((i for i, row in enumerate(rows) if row.is_output), key=scores.__getitem__)
    chosen = {*outputs[-_OUTPUT_ROWS:], rows.index(outcome.worst or rows[0])}
    start = next(i for i, row in enumerate(rows) if row.comparison.bits_different != 0)
    if not outcome.passed:
        _, _, blamed = outcome.verdict()
        before = outcome.blame.last_agreed if outcome.blame and outcome.blame.row is blamed else None
        place = rows.index(blamed)
        chosen |= {rows.index(before) if before else max(place - 1, 0), place}
        start = place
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


def table(outcome: ParityOutcome, width: int, paint: Paint) -> Iterator[str]:
    if outcome.worst is None:
        return
    chosen = _chosen(outcome)
    rows = [outcome.rows[index] for index in chosen]
    by_length = outcome.tolerance.max_gain is not None
    cells = [
        ["", "line", "value", "op", "cosine", "max abs", "length" if by_length else "max rel", "bits differ"]
    ]
    cells += (_cells(row, outcome) for row in rows)
    # A binary has no lines, and a narrow terminal no room for every metric.
    dropped = {1} if not any(line[1] for line in cells[1:]) else set()
    unjudged = 5 if by_length else 6
    dropped |= {unjudged, 7} if width < 80 else {unjudged} if width < 100 else set()
    widths = {i: max(len(line[i]) for line in cells) for i in range(len(cells[0])) if i not in dropped}
    widths[2] = max(12, min(widths[2], width - sum(size + 2 for size in widths.values()) + widths[2]))

    def laid_out(line: list[str]) -> str:
        line[2] = line[2] if len(line[2]) <= widths[2] else "..." + line[2][3 - widths[2] :]
        parts = (line[i].ljust(size) if i in (0, 2, 3) else line[i].rjust(size) for i, size in widths.items())
        return (INDENT + "  ".join(parts)).rstrip()

    yield paint(laid_out(cells[0]), "dim")
    for line in cells[1:]:
        yield paint(laid_out(line), *(("red",) if line[0] == "FAIL" else ()))
    if hidden := len(outcome.rows) - len(rows):
        yield paint(f"{INDENT}({counted(hidden, 'more op')}{advice(' in --format json')})", "dim")


def _cells(row: Row, outcome: ParityOutcome) -> list[str]:
    found = row.comparison
    is_measured = found.is_measured
    return [
        "ok" if found else "FAIL" if row.is_output or outcome.judge == "ops" else "off",
        str(outcome.first.line(row.site) or ""),
        plain(row.value) + (" (culprit)" if row is outcome.culprit else " (output)" * row.is_output),
        shortened(plain(row.op), 18),
        cosine_text(found.cosine) if is_measured else "-",
        error_text(found.max_abs),
        error_text(found.max_rel) if outcome.tolerance.max_gain is None else length_text(found),
        f"{found.bits_different}/{found.total}" if is_measured else "-",
    ]


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
