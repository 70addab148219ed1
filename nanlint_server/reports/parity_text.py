"""The result of `parity` as text: whether the output is right, then which op is to blame."""

import math
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from nanlint_server.ir.graph import Site
from nanlint_server.jobs.parity.compare import Comparison
from nanlint_server.jobs.parity.result import Blame, ParityOutcome, ParityResult, Row
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.reports.parity_table import INDENT, shortened, table
from nanlint_server.reports.python_lines import source_block
from nanlint_server.reports.terminal import LOG_COLUMNS, Paint, columns
from nanlint_server.words import counted, listed, plain, wrapped

_SHOWN_INPUTS = 4
_SHOWN_ELEMENTS = 32
# Another op's harm is worth a mention from this share of the output's error.
_NOTABLE_HARM = 0.1
_MOST_HARM = 0.5
_FAR_APART = 2  # a ratio of lengths


def write_parity_text(result: ParityResult, stream: TextIO) -> None:
    print(parity_report(result, stream), file=stream)


def parity_report(result: ParityResult, stream: TextIO | None = None) -> str:
    """Without a stream to lay it out for, the report has no colour and the width of a log."""
    width, paint = columns(stream) if stream else LOG_COLUMNS, Paint(stream)
    lines: list[str] = []
    for outcome in sorted(result.outcomes, key=lambda outcome: outcome.passed):
        lines += [_pass(outcome, paint)] if outcome.passed else _failure(outcome, width, paint)
        lines += wrapped(tally_text(outcome), width, 2)
        if result.passed or not outcome.passed:
            lines += table(outcome, width, paint)
        for note in outcome.notes:
            lines += (paint(line, "dim") for line in wrapped(f"note: {note}", width, 2))
        lines.append("")
    for note in result.notes:
        lines += (paint(line, "yellow") for line in wrapped(f"note: {note}", width))
    if not result.passed:
        lines += small_inputs(result, width)
    return "\n".join([*lines, f"Reproduce with {plain(result.reproduce)}"])


def _pass(outcome: ParityOutcome, paint: Paint) -> str:
    verdict = paint("PASS", "warning") if outcome.caveats else paint("PASS", "bold", "green")
    return f"{verdict} {plain(outcome.name)}{''.join(f', but {each}' for each in outcome.caveats)}"


def _failure(outcome: ParityOutcome, width: int, paint: Paint) -> Iterator[str]:
    outputs, blamed, row = outcome.verdict()
    first, second = outcome.first, outcome.second
    yield f"{paint('FAIL', 'error')} {paint(plain(f'{first.where(row.site)}: {outputs}; {blamed}'), 'bold')}"
    yield from _statement(first, row.site, width)
    other = second.line(row.other_site)
    if other and (second.parsed is not first.parsed or other != first.line(row.site)):
        yield from wrapped(f"against {second.where(row.other_site)}", width, 2)
        yield from _statement(second, row.other_site, width)
    elif row.partner not in (None, row.value):
        yield from wrapped(f"against `{row.partner}` in {second.where(None)}", width, 2)
    yield from source_block(outcome.source_of(row), first.file)
    for sentence in explanation(outcome, row):
        yield from wrapped(sentence, width, 2)
    yield ""
    yield from wrapped(f"{outcome.name}:", width, 2)


def _statement(side: Side, site: Site | None, width: int) -> Iterator[str]:
    """The statement's source line. One that is too long is shown from its op, skipping the result's name."""
    line, op = side.line(site), side.span(site)
    if line and op:
        whole = side.parsed.lines.span_of(line - 1)
        is_cut = whole.end - whole.start > width - 10 and whole.start <= op.start < whole.end
        start = op.start if is_cut else whole.start
        code = side.parsed.text[start : min(whole.end, start + width)].expandtabs(1).strip()
        yield shortened(f"{INDENT}{line} | {'... ' * is_cut}{plain(code)}", width)


def _breach(found: Comparison) -> str:
    return "; ".join(filter(None, (found.reason, found.worst_element)))


def explanation(outcome: ParityOutcome, row: Row) -> Iterator[str]:
    side, wrong, blame = outcome.first, outcome.wrong_output, outcome.blame
    if wrong:
        yield f"output: {_breach(wrong.comparison)}"
    if blame and (wrong or outcome.halted):
        yield from _blame(blame, outcome)
    else:
        yield _breach(row.comparison) * (row is not wrong)
        yield row.cause
        earliest = next(found for found in outcome.rows if found.comparison.bits_different != 0)
        if earliest.comparison:
            yield f"the bits first differ, within the tolerance, at {earliest.mention(side)}"
        if outcome.worst and outcome.worst is not row:
            yield f"the worst op is {outcome.worst.mention(side)}"
    failed = [f"({label})" if ", " in label else label for label, passed in outcome.attempts if not passed]
    if len(outcome.attempts) > 1:
        yield f"inputs: {len(failed)} of {len(outcome.attempts)} sets fail: {listed(failed)}"


def _blame(blame: Blame, outcome: ParityOutcome) -> Iterator[str]:
    side, row = outcome.first, blame.row
    start = blame.last_agreed.mention(side) if blame.last_agreed else "the inputs"
    if not blame.is_placed:
        if row.partner is not None:
            yield f"the sides last agree at {start}, and first differ at {row.mention(side)}"
        return
    own = blame.own
    if own is not None and own.is_measured:
        amount = own.reason if own.max_abs in (None, math.inf) else _off_by(own)
        yield f"culprit: on the same operands, {'; '.join(filter(None, (amount, own.worst_element)))}"
    elif row.own_error:
        yield f"culprit: on the same operands, it is off by {_percent(row.own_error)}"
    elif row is not outcome.wrong_output:
        yield f"culprit: {_breach(row.comparison)}"
    yield row.cause
    if len(blame.ops) > 1:
        yield f"the fault may be in any of the {len(blame.ops):,} ops since {start}, as none has a pair"
    if blame.other_ops and blame.other_ops != blame.ops:
        yield f"{outcome.other_side} does this with {listed(list(dict.fromkeys(blame.other_ops)), 5)}"
    yield from _harm(blame, side)


def _off_by(own: Comparison) -> str:
    """The share is of the longer tensor, so it stays near 100% however far apart their lengths are."""
    ratio = own.length_ratio
    if own.gap.size >= 1 - 1 / _FAR_APART and not 1 / _FAR_APART < ratio < _FAR_APART:
        return f"the second side is {ratio:.3g} times as large"
    return f"it is off by {_percent(own.gap.size)}"


def _harm(blame: Blame, side: Side) -> Iterator[str]:
    harms = dict(blame.suspects)
    if blame.row not in harms:
        return
    harm = harms.pop(blame.row)
    others = [
        f"{row.mention(side)} by {_percent(share)}" for row, share in harms.items() if share >= _NOTABLE_HARM
    ]
    yield f"harm: alone, it moves the output by {_percent(harm)} of the whole error" + (
        f"; others: {listed(others, 2)}" if others else ""
    )
    if blame.stands_out:
        rest = ", which makes most of the error" * (harm < _MOST_HARM)
        yield f"its error stands out from the noise of quantisation{rest}"
    elif harm < _MOST_HARM:
        yield "no one op makes most of the error"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def tally_text(outcome: ParityOutcome) -> str:
    outputs, inner = outcome.outputs, len(outcome.rows) > len(outcome.outputs)
    judged = outcome.rows if outcome.judge == "ops" else outputs
    count = counted(len(judged), "op" if inner and judged is outcome.rows else "output")
    if not outcome.passed:
        failed = [row for row in judged if not row.comparison]
        verdict = f"{len(failed):,} of {count} outside {outcome.tolerance}"
        if outputs and inner and judged is outcome.rows:
            spoiled = sum(row.is_output for row in failed)
            verdict += f", {counted(spoiled, 'output')} among them" if spoiled else "; the outputs pass"
    elif any(row.comparison.bits_different for row in judged):
        verdict = f"{count} within {outcome.tolerance}"
        worst = outcome.worst if judged is outcome.rows else outcome.worst_output
        if worst and len(judged) > 1:
            verdict += f", the worst being {worst.mention(outcome.first)}"
    else:
        verdict = f"{count} with equal bits"
    if outcome.passed and len(outcome.attempts) > 1:
        verdict += f", on {len(outcome.attempts):,} sets of inputs"
    if inner and judged is not outcome.rows:
        verdict += f"; {counted(len(outcome.rows), 'op')} compared"
    return verdict + f"; {counted(outcome.unpaired, 'value')} unpaired" * bool(outcome.unpaired)


def small_inputs(result: ParityResult, width: int) -> Iterator[str]:
    """A made-up input may be one that the model never gets, which only its user can tell."""
    small = {
        name: value
        for name, value in result.generated.items()
        if isinstance(value, np.ndarray) and value.size <= _SHOWN_ELEMENTS
    }
    shown = [f"{name} = {_elements(value.tolist())}" for name, value in small.items()][:_SHOWN_INPUTS]
    yield from wrapped(f"Made-up inputs: {'; '.join(shown)}" * bool(shown), width)


def _elements(item: object) -> str:
    if isinstance(item, list):
        return f"[{', '.join(map(_elements, item))}]"
    return f"{item:.4g}" if isinstance(item, float) else str(item).lower()
