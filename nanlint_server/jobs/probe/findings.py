"""Words a fault as a finding."""

import math
from collections.abc import Iterator, Sequence

from nanlint_server import limits
from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.source import Span
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.probe.judge import Fault
from nanlint_server.jobs.probe.origins import Sample, SeenBirth
from nanlint_server.jobs.probe.risks import ScopePath, only_overflows
from nanlint_server.jobs.probe.search import statement_of
from nanlint_server.ops.hazards import MaskedRow, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import Finding, Fix, PathStep, Severity
from nanlint_server.rules.literal_fixes import made_finite
from nanlint_server.rules.stable_forms import remedy

RULE = "reachable-non-finite"
_ECHO_REACH = 3


def with_echoes(faults: Sequence[Fault]) -> Iterator[tuple[Fault, list[Site]]]:
    """Each fault, and the sums just after it that overflow too. They grow for one reason, so they are one."""
    overflows = {statement_of(fault.birth.site): fault for fault in faults if fault.birth.overflows}
    taken: set[object] = set()
    for fault in faults:
        if statement_of(fault.birth.site) in taken:
            continue
        near = fault.trail.sites()[1 : 1 + _ECHO_REACH] if fault.birth.overflows else []
        echoes = {
            key: site
            for site in near
            if (key := statement_of(site)) in overflows and overflows[key] is not fault
            if isinstance(site.item, Node) and only_overflows(entry_of(site.item).hazards)
        }
        taken.update(echoes)
        yield fault, list(echoes.values())


def finding_of(
    fault: Fault,
    echoes: list[Site],
    side: Side,
    scopes: dict[ScopePath, Scope],
    severity: Severity,
    stand_ins: bool,
) -> Finding:
    birth = fault.birth
    item, start = birth.site
    output = side.model.graph.outputs[fault.output].name
    message = f"{_event(birth, side)}; {_effect(fault, output)}"
    if echoes:
        message += f"; {', '.join(f'`{site.item.value}`' for site in echoes)} can overflow after it too"
    if stand_ins:
        message += " (the witness rests on stand-in weights)"
    statement = None if start is None else Span(start, start + side.parsed.layout(item, start).length)
    scope = scopes.get(birth.place[0]) if birth.place else None
    hint, fixes = _remedy(birth, scope or scopes[()], scope is not None)
    where = f"`{item.value}`" + (f" in `{scope.graph.name}`" if scope and scope.parent else "")
    path = _path(fault, side, output)
    return Finding(
        RULE, severity, side.span(birth.site), item.value, message, hint, path, fixes, "", where, statement
    )


def _is_literal(site: Site) -> bool:
    return not isinstance(site.item, Node) or entry_of(site.item).literal is not None


def _is_input(site: Site) -> bool:
    return not isinstance(site.item, Node) and site.item.tensor is None


def _extent(sample: Sample) -> str:
    if sample.total == 1:
        return ""
    return f" at [{','.join(map(str, sample.index))}] ({sample.bad:,} of {sample.total:,} elements)"


def _event(birth: SeenBirth, side: Side) -> str:
    item, sample = birth.site.item, birth.sample
    kind = number_text(sample.value)
    if not isinstance(item, Node) or (_is_literal(birth.site) and not item.is_inner):
        name = f"`{item.value}`" if isinstance(item, Node) else f"`{item.public_name}`"
        narrowed = f" as {side.parsed.syntax.spell_dtype(sample.dtype)}" if birth.overflows else ""
        return f"{'the input ' * _is_input(birth.site)}{name} holds {kind}{narrowed}{_extent(sample)}"
    if birth.overflows and not math.isnan(sample.value):
        text = f"`{item.spelling}` overflows {side.parsed.syntax.spell_dtype(sample.dtype)} to {kind}"
    else:
        text = f"`{item.spelling}` gives {kind}"
    text += _extent(sample)
    # The steps inside an RLX statement have names that the file does not show.
    named = [
        (name, value) for name, value in birth.operands if not item.lowering or name in item.lowering.operands
    ]
    if named:
        return text + " when " + " and ".join(f"`{name}` is {number_text(value)}" for name, value in named)
    if birth.cause and hazard_in(entry_of(item), MaskedRow):
        return text + " when a row has no finite peak, as one that is fully masked"
    return text


def _effect(fault: Fault, output: str) -> str:
    found = number_text(fault.sample.value)
    if fault.expected is None:
        return f"the output `{output}` then holds {found}"
    return (
        f"the overflow vanishes, but the output `{output}` is then {found}{_extent(fault.sample)} "
        f"where float64 gives {number_text(fault.expected)}"
    )


def _remedy(birth: SeenBirth, scope: Scope, is_own: bool) -> tuple[str, tuple[Fix, ...]]:
    """`scope` is the culprit's own, or else the main graph's."""
    if _is_input(birth.site):
        return "the fault lies before this graph: mend what produces the input", ()
    largest = dtypes.FLOATS[birth.sample.dtype].largest
    if _is_literal(birth.site):
        return "give it a finite value, or drop it before it reaches an output", _finite(
            scope, birth.site, largest
        )
    hint, fixes = remedy(scope, birth.place[1]) if birth.place and is_own else ("", ())
    if birth.cause and not fixes:
        # The run knows of an Inf that the analysis lost, or that only the chosen precision made.
        source = birth.cause.sites()[0]
        hint = (
            f"the Inf comes from `{source.item.value}`: give that a large value which is finite in this type"
        )
        # Half the type's range leaves room for what is added to a mask.
        return hint, _finite(scope, source, largest / 2)
    return hint, fixes


def _finite(scope: Scope, literal: Site, limit: float) -> tuple[Fix, ...]:
    written = scope.definition(literal.item.value)
    if written is None or written[1].item is not literal.item:
        return ()
    return made_finite(scope, literal, f"Make `{literal.item.value}` finite", limit)


def _path(fault: Fault, side: Side, output: str) -> tuple[PathStep, ...]:
    birth = fault.birth
    steps: dict[object, PathStep] = {}
    for position, site in enumerate(birth.cause.sites() if birth.cause else ()):
        note = "passes the Inf on" if position else "holds the Inf"
        steps[statement_of(site)] = PathStep(site.item.value, side.span(site), "cause", note)
    born = f"{number_text(birth.sample.value)} is born here"
    steps.pop(statement_of(birth.site), None)
    steps[statement_of(birth.site)] = PathStep(birth.site.item.value, side.span(birth.site), "culprit", born)
    for site in fault.trail.sites():
        steps.setdefault(
            statement_of(site), PathStep(site.item.value, side.span(site), "carrier", "passes it on")
        )
    path = list(steps.values())
    carriers = [index for index, step in enumerate(path) if step.role == "carrier"]
    if len(carriers) > limits.PATH_STEPS:
        del path[carriers[limits.PATH_STEPS // 2] : carriers[-limits.PATH_STEPS // 2]]
    if fault.expected is not None and path[-1].role == "carrier":
        path[-1] = path[-1]._replace(note="makes it finite, and wrong")
    if path[-1].value != output:
        outputs = side.model.graph.outputs
        span = side.span(Site(outputs[fault.output], outputs.start(fault.output)))
        return *path, PathStep(output, span, "output", "the output")
    if path[-1].role == "carrier":
        note = "the output" if fault.expected is None else f"{path[-1].note}: the output"
        path[-1] = path[-1]._replace(role="output", note=note)
    return tuple(path)
