"""`halve --format html`: each tensor's bound and peak against the type's limit."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

import htpy as h

from nanlint_server.advice import advice, option
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.jobs.halve.ranges import MARGIN
from nanlint_server.jobs.halve.reasons import Reason
from nanlint_server.jobs.halve.result import HalveResult, TensorSize
from nanlint_server.name_patterns import by_pattern
from nanlint_server.reports.halve_text import plan_facts
from nanlint_server.reports.pages.document import (
    Tone,
    bullets,
    capitalised,
    document,
    legend,
    prose,
    table,
    titled,
)
from nanlint_server.reports.pages.parity import outcome_part
from nanlint_server.reports.pages.plot import LogScale, Mark, Plot, Series, Stems, svg_of
from nanlint_server.reports.pages.source_map import SourceMap, layer_of
from nanlint_server.reports.pages.spots import Spots, cut, link
from nanlint_server.reports.python_lines import by_frame
from nanlint_server.rules.describe import limit_text
from nanlint_server.words import counted

_WHY = {
    Reason.ASKED: "a `keep` pattern or comment asks for it",
    Reason.UPCAST: "the model casts to float32 here itself",
    Reason.NO_HALF_FORM: "the op does not run in the half type",
    Reason.POSITIONS: "half precision cannot count far enough",
    Reason.NORM: "a norm's sum of squares overflows easily",
    Reason.TINY: "a small constant would be rounded away",
    Reason.POLE: "rounding could push an operand out of the op's domain",
    Reason.LONG_SUM: "a sum of many terms loses digits or overflows",
    Reason.MASK: "a mask's fill does not fit",
    Reason.RANGE: "an operand or the result is not proven to fit, and scaling cannot mend that cheaply",
    Reason.ACCURACY: "rounding here moved the outputs too far",
    Reason.CASTS: "between float32 ops, half precision would only add casts",
}
_KINDS = ("half", "wide", "scaled", "unproven")
_SMALLEST_POWER = -2
_POWERS_ABOVE_LIMIT = 7
_NO_BOUND = 1e30  # past this, a bound only repeats the range of float32


def write_halve_html(result: HalveResult, stream: TextIO) -> None:
    stream.write(page(result))


def page(result: HalveResult) -> str:
    plan = _PlanView(result)
    outcome = result.parity.outcomes[0]
    content = plan.spots.section(_shares(result), plan.figure(), plan.kept(), list(plan.lists()))
    if not result.passed:
        verdict = f"Nothing was written: the model fails its parity check in {result.type_name}"
        failure = outcome_part(outcome, is_alone=False)
        return document("halve", result.source, "bad", "Fail", verdict, failure, titled("The plan", content))
    is_doubted = not result.half_tensors or result.unproven or result.near_poles or outcome.caveats
    tone: Tone = "doubt" if is_doubted else "good"
    poles = f"; {counted(len(result.near_poles), 'op')} may still give NaN or Inf" * bool(result.near_poles)
    return document(
        "halve",
        result.source,
        tone,
        "Written" if result.written else "Plan",
        capitalised(result.bounded_verdict()) + poles,
        content,
        titled("What this rests on", bullets(_basis(result))),
    )


def _basis(result: HalveResult) -> Iterator[str]:
    yield from list(plan_facts(result))[1:]
    yield from (f"repaired: {each}" for each in result.repairs)
    yield from (*result.notes, *result.warnings)
    if result.written:
        yield f"wrote {' and '.join(f'`{path}`' for path in result.written)}"
    else:
        yield "nothing was written; " + advice(
            "name an output file for that", "save in half precision for that"
        )


def _shares(result: HalveResult) -> h.Node:
    shares = result.shares
    parts = (("weights", shares.weights), ("multiply-adds", shares.multiply_adds), ("float ops", shares.ops))
    figures = [
        h.li[h.b[f"{math.floor(100 * float(share))}%"], f" of the {noun} in {result.type_name}"]
        for noun, share in parts
        if share.total
    ]
    return h.ul(".figures")[figures, h.li[h.b[f"{shares.casts:,}"], " cast" + "s" * (shares.casts != 1)]]


def _size(value: float | None) -> str:
    return "not measured" if value is None else f"{value:.3g}" if value < _NO_BOUND else "over 1e30"


class _PlanView:
    def __init__(self, result: HalveResult) -> None:
        self.result, self.spots = result, Spots()
        self.source_map = SourceMap(result.sources)
        self.tensors = {each.value: each for each in result.tensors}
        self.unproven = {each.value for each in result.unproven}
        self.numbers: dict[str, int] = {}

    def kind(self, tensor: TensorSize) -> str:
        if tensor.value in self.unproven:
            return "unproven"
        return "wide" if not tensor.is_half else "scaled" if tensor.power else "half"

    def spot(self, value: str) -> int:
        if value not in self.numbers:
            site, tensor = self.source_map.site(value), self.tensors.get(value)
            facts = self.facts(tensor) if tensor else ()
            self.numbers[value] = self.spots.at(self.result.source, self.result.sources, site, value, facts)
        return self.numbers[value]

    def facts(self, tensor: TensorSize) -> Iterator[str]:
        held = f"in {self.result.type_name if tensor.is_half else 'float32'}"
        held += f", divided by 2^{tensor.power}" * bool(tensor.power)
        yield f"{tensor.op or 'input'}: {held}" + (f" ({tensor.reason.value})" if tensor.reason else "")
        yield f"bound {_size(tensor.bound)}, peak on the samples {_size(tensor.peak)}"
        if tensor.value in self.unproven:
            yield f"not proven to fit; it has room for {MARGIN} times its peak"

    def figure(self) -> h.Node:
        result = self.result
        if not result.tensors:
            return None
        limit = dtypes.FLOATS[result.dtype].largest
        groups = {
            kind: [(at, each) for at, each in enumerate(result.tensors) if self.kind(each) == kind]
            for kind in _KINDS
        }

        def marks(kind: str, read: Callable[[TensorSize], float | None]) -> list[Mark]:
            values = ((at, read(each), each.value) for at, each in groups[kind])
            return [Mark(at, value, self.spot(name)) for at, value, name in values if value is not None]

        series = [Series(f"peak {kind}", marks(kind, _held_peak), "_", 1) for kind in _KINDS]
        series.append(Series("unscaled", marks("scaled", lambda each: each.bound), size=1.1))
        series += (Series(f"bound {kind}", marks(kind, _held_bound)) for kind in _KINDS)
        stems = [
            Stems(kind, [(at, _held_peak(each) or 0, _held_bound(each)) for at, each in group if each.peak])
            for kind, group in groups.items()
        ]
        stems.append(
            Stems("unscaled", [(at, _held_bound(each), each.bound) for at, each in groups["scaled"]])
        )
        title = "How large each tensor can get"
        words = f"{result.type_name} ends at {limit_text(result.dtype)}"
        plot = Plot(title, self.layers(), self.scale(limit), series, (limit, words), stems=stems, height=380)
        meanings = {
            "half": f"in {result.type_name}, proven to fit",
            "scaled": "scaled down to fit",
            "unproven": "not proven: rests on its peak",
            "wide": "stays in float32",
        }
        colours = [
            (kind, f"{text} ({len(groups[kind]):,})") for kind, text in meanings.items() if groups[kind]
        ]
        shapes = [("bound", "bound, for every input"), ("peak", "peak on the samples")]
        shapes += [("unscaled", "bound before scaling")] * bool(groups["scaled"])
        heading = h.h3[title, h.span(".dim")[", in the order computed"]]
        return h.figure[heading, legend(colours), svg_of(plot), h.figcaption[legend(shapes)]]

    def layers(self) -> list[str]:
        def layer(tensor: TensorSize) -> str:
            site = self.source_map.site(tensor.value)
            node = site.item if site and isinstance(site.item, Node) else Node("", (), (tensor.value,))
            return layer_of(self.source_map.module(node))

        return list(map(layer, self.result.tensors))

    def scale(self, limit: float) -> LogScale:
        sizes = [size for each in self.result.tensors for size in (each.bound, each.peak or 0)]
        most = limit * 10**_POWERS_ABOVE_LIMIT
        high = math.floor(math.log10(max([3 * limit, *(size for size in sizes if size <= most)]))) + 1
        above = f"> 1e{high}" * any(not size <= most for size in sizes)
        return LogScale(_SMALLEST_POWER, high, f"< {10.0**_SMALLEST_POWER:g}", above)

    def kept(self) -> h.Node:
        groups = [(reason, [op for op in self.result.kept if op.reason is reason]) for reason in Reason]
        entries = [
            h.details(".group")[
                h.summary[
                    h.b[capitalised(reason.value)],
                    f" ({len(ops):,})",
                    h.span(".dim")[": ", prose(_WHY[reason])],
                ],
                self.table([op.value for op in ops]),
            ]
            for reason, ops in sorted(groups, key=lambda group: -len(group[1]))
            if ops
        ]
        return titled(f"Why {counted(len(self.result.kept), 'op stays', 'ops stay')} in float32", entries)

    def lists(self) -> Iterator[h.Node]:
        result = self.result
        made_up = f" The inputs were made up; give real ones with {option('--inputs')}."
        parts = (
            (
                f"{counted(len(result.unproven), 'tensor is', 'tensors are')} not proven to fit",
                f"Each has room for {MARGIN} times its peak." + made_up * bool(result.parity.generated),
                result.unproven,
            ),
            (
                f"{counted(len(result.near_poles), 'op')} may still give NaN or Inf",
                "Their operands are not proven to stay in their domains, in float32 either, and rounding can "
                "push one out. Probe the result to look for such an input.",
                result.near_poles,
            ),
            (
                f"{counted(len(result.scaled), 'tensor is', 'tensors are')} scaled down to fit",
                "Each is held divided by a power of two, and multiplied back where that is needed.",
                result.scaled,
            ),
        )
        for title, words, items in parts:
            if items:
                yield titled(title, [h.p(".dim")[prose(words)], self.table([each.value for each in items])])

    def table(self, values: Sequence[str]) -> h.Node:
        """Under each Python line, a row for each pattern of layers."""
        rows: list[h.Node] = []
        groups = by_frame(self.result.sources, values, str)
        for frame in sorted(groups, key=bool):
            if frame:
                rows.append(h.tr[h.td(colspan=4)[self.spots.python_line(frame, self.result.source)]])
            rows += (self.row(*each) for each in by_pattern(groups[frame], str).items())
        is_scaled = any(self.tensors[value].power for value in values if value in self.tensors)
        return table(["Value", "Bound", "Peak", "Divided by" * is_scaled], rows)

    def row(self, pattern: str, group: list[str]) -> h.Node:
        tensors = [self.tensors[value] for value in group if value in self.tensors]
        links = [[link(self.spot(value), cut(value, 200)), " "] for value in group]
        summary = h.summary[h.code[cut(pattern, 200)], f" ({len(group):,})"]
        peaks = [each.peak for each in tensors if each.peak is not None]
        powers = sorted({each.power for each in tensors if each.power})
        return h.tr[
            h.td(".wide")[h.details[summary, h.p(".places")[links]] if len(group) > 1 else links],
            h.td[_size(max(each.bound for each in tensors)) if tensors else ""],
            h.td[_size(max(peaks, default=None)) if tensors else ""],
            h.td[" to ".join(f"2^{power}" for power in dict.fromkeys(powers[:1] + powers[-1:]))],
        ]


def _held_bound(tensor: TensorSize) -> float:
    return math.ldexp(tensor.bound, -tensor.power)


def _held_peak(tensor: TensorSize) -> float | None:
    return None if tensor.peak is None else math.ldexp(tensor.peak, -tensor.power)
