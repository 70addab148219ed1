"""The result of `halve` as text: the verdict, then the plan, with each pattern of layers shown once."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO, TypeVar

from nanlint_server.advice import advice, option
from nanlint_server.jobs.halve.ranges import MARGIN
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.result import ExposedOp, HalveResult, KeptOp, MeasuredValue, ScaledValue
from nanlint_server.jobs.reproducing import sums_flag
from nanlint_server.name_patterns import by_pattern
from nanlint_server.reports.parity_text import parity_report
from nanlint_server.reports.python_lines import by_frame, line_text
from nanlint_server.reports.terminal import LOG_COLUMNS, Paint, columns
from nanlint_server.words import counted, listed, plain, wrapped

_PATTERNS = 3  # shown for each reason
_Item = TypeVar("_Item", KeptOp, ScaledValue, MeasuredValue, ExposedOp)


class _Heading(NamedTuple):
    pattern: str
    python_line: str


def write_halve_text(result: HalveResult, stream: TextIO) -> None:
    print(halve_report(result, stream), file=stream)


def halve_report(result: HalveResult, stream: TextIO | None = None) -> str:
    width, paint = columns(stream) if stream else LOG_COLUMNS, Paint(stream)
    if not result.passed:
        heading = f"Nothing was written: {result.source} fails its parity check in {result.type_name}"
        cause = "Keeping every op in float32 does not mend it: an input or an output cannot be half."
        lines = [paint(plain(heading), "error"), *wrapped(cause, width) * _has_half_ends(result), ""]
        return "\n".join([*lines, parity_report(result.parity, stream)])
    colour = "green" if result.half_tensors and not (result.unproven or result.near_poles) else "yellow"
    done = (
        f"Wrote {' and '.join(map(str, result.written))}" if result.written else f"Plan for {result.source}"
    )
    lines = [f"{paint(plain(done), 'bold')}: {paint(result.verdict(), 'bold', colour)}"]
    lines += (line for fact in plan_facts(result) for line in wrapped(fact, width, 2))
    for title, rows in _sections(result, width):
        lines += ["", paint(title, "bold"), *rows]
    notes = [*(f"repaired: {each}" for each in result.repairs), *(f"note: {each}" for each in result.notes)]
    lines += [""] * bool(notes) + [line for note in notes for line in wrapped(note, width)]
    if not result.written:
        hint = advice(
            "Name an output file to write it. `--format json` lists every node that stays in float32.",
            "This is only the plan. Save the model in half precision to write it.",
        )
        lines += ["", *wrapped(hint, width)]
    return "\n".join(lines)


def _has_half_ends(result: HalveResult) -> bool:
    graph = result.parity.outcomes[0].second.model.graph
    return any(value.type and value.type.dtype == result.dtype for value in (*graph.inputs, *graph.outputs))


def _percent(share: float) -> str:
    """Only the whole is 100%."""
    return f"{math.floor(100 * share)}%"


def plan_facts(result: HalveResult) -> Iterator[str]:
    shares, outcome = result.shares, result.parity.outcomes[0]
    parts = (("weights", shares.weights), ("multiply-adds", shares.multiply_adds), ("float ops", shares.ops))
    shown = [f"{_percent(float(share))} of the {noun}" for noun, share in parts if share.total]
    yield f"in {result.type_name}: {', '.join(shown) or 'nothing'}; {counted(shares.casts, 'cast')}"
    if result.half_tensors > len(result.unproven):
        subject = "the others are proven" if result.unproven else "proven"
        yield f"{subject} for every input, with {', '.join(result.assumed)}"
    elif result.half_sums:
        yield f"the sums inside an op are in float16, since {result.half_sums}"
    cosines = [row.comparison.cosine for row in outcome.outputs if row.comparison.cosine is not None]
    labels = [label for label, _ in outcome.attempts]
    inputs = (
        "made-up inputs"
        if result.parity.generated
        else listed(list(filter(None, labels))) or "the given inputs"
    )
    cosine = f": cosine {math.floor(1e7 * min(cosines)) / 1e7:.7f}" if cosines else ""
    sums = " and every addition inside one" * bool(result.half_sums)
    yield f"parity holds on {inputs}, rounding after every op{sums}{cosine}" + "".join(
        f", but {each}" for each in outcome.caveats
    )


def _sections(result: HalveResult, width: int) -> Iterator[tuple[str, list[str]]]:
    if result.kept:
        reasons = ((each, [op for op in result.kept if op.reason is each]) for each in Reason)
        rows = [row for reason, ops in reasons if ops for row in _kept_rows(result, reason, ops, width)]
        yield f"Kept in float32: {counted(len(result.kept), 'op')}", rows
    if result.scaled:
        groups = _grouped(result, result.scaled, lambda each: each.node or each.value)
        rows = list(_rows(groups, lambda group: _span("by 2^", [each.power for each in group]), width))
        yield f"Divided by a power of two, to fit: {counted(len(result.scaled), 'value')}", rows
    if result.unproven:
        peaks = _grouped(result, result.unproven, lambda each: each.value)
        highest = dict(sorted(peaks.items(), key=lambda item: -max(each.peak or 0 for each in item[1])))
        rows = list(_rows(highest, lambda group: f"peak {max(each.peak or 0 for each in group):.3g}", width))
        made_up = f" on made-up inputs; give real ones with {option('--inputs')}" * bool(
            result.parity.generated
        )
        yield f"Not proven, and given room for {MARGIN} times the peak that was measured{made_up}", rows
    if result.near_poles:
        poles = _grouped(result, result.near_poles, lambda each: each.value)
        remedy = advice(
            f"`nanlint probe OUT --witness W.npz{sums_flag(result.half_sums)}` looks for such an input; "
            "halve again with "
            "`--inputs W.npz` to mend it.",
            "Probe the result, with `witness` in the setting `nanlint.probeOptions`, to look for such an "
            f"input; name that file as {option('--inputs')} and save again to mend it.",
        )
        caution = (
            "Their operands are not proven to stay in their domains, in float32 either, and rounding can "
            f"push one out. {remedy}"
        )
        rows = [*_rows(poles, lambda group: group[0].op, width), *wrapped(caution, width, 2)]
        yield f"May still give NaN or Inf: {counted(len(result.near_poles), 'op')}", rows


def _span(prefix: str, numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{prefix}{low}" + f" to 2^{high}" * (high > low)


def _by_python_line(result: HalveResult, items: Iterable[_Item]) -> dict[str, list[_Item]]:
    """Those without a stack trace are under the empty line."""
    lines: dict[str, list[_Item]] = {}
    for frame, group in by_frame(result.sources, items, lambda item: item.value).items():
        lines.setdefault(line_text(frame, result.source) if frame else "", []).extend(group)
    return lines


def _grouped(
    result: HalveResult, items: Iterable[_Item], name_of: Callable[[_Item], str]
) -> dict[_Heading, list[_Item]]:
    return {
        _Heading(pattern, line): group
        for line, alike in _by_python_line(result, items).items()
        for pattern, group in by_pattern(alike, name_of).items()
    }


def _rows(
    groups: dict[_Heading, list[_Item]], detail: Callable[[list[_Item]], str], width: int
) -> Iterator[str]:
    for (pattern, line), group in list(groups.items())[: 2 * _PATTERNS]:
        yield from wrapped(f"{pattern}{f' ({len(group):,})' * (len(group) > 1)}: {detail(group)}", width, 2)
        yield from [plain(f"    {line}")] * bool(line)
    if rest := list(groups.values())[2 * _PATTERNS :]:
        yield f"  and {sum(map(len, rest)):,} more"


def _kept_rows(result: HalveResult, reason: Reason, ops: list[KeptOp], width: int) -> Iterator[str]:
    bound = max(op.bound for op in ops)
    reach = (f", up to {bound:.2g}" if bound < 1e30 else ", with no bound") * (reason is Reason.RANGE)
    yield f"  {reason.value}{reach}: {len(ops):,}"
    lines = _by_python_line(result, ops)
    places = [(wrapped(text, width, 4), count) for text, count in _modules(lines.pop("", []))]
    for line, group in lines.items():
        kinds = listed(list(dict.fromkeys(op.op for op in group)), 8)
        places.append(([*wrapped(f"{kinds} ({len(group):,})", width, 4), plain(f"      {line}")], len(group)))
    places.sort(key=lambda place: -place[1])
    yield from (row for rows, _ in places[:_PATTERNS] for row in rows)
    if rest := places[_PATTERNS:]:
        yield f"    and {sum(count for _, count in rest):,} more"


def _modules(ops: list[KeptOp]) -> Iterable[tuple[str, int]]:
    """The ops of one module share a line, as in `block.*/norm/ Pow, Sqrt`."""
    for module, group in by_pattern(
        ops, lambda op: "".join((op.node or op.value).rpartition("/")[:2])
    ).items():
        names = by_pattern(group, lambda op: (op.node or op.value).rpartition("/")[2])
        inner = listed(list(names), 8)
        yield (f"{module}{{{inner}}}" if module and len(names) > 1 else module + inner), len(group)
