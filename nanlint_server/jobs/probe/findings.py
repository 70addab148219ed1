"""Words a fault as a finding."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.recent import Recent
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.probe.candidates import hint_for, is_input, is_literal
from nanlint_server.jobs.probe.judge import Fault, statement_of
from nanlint_server.jobs.probe.origins import Sample, SeenBirth
from nanlint_server.jobs.probe.risks import only_overflows
from nanlint_server.jobs.probe.subject import Subject
from nanlint_server.ops.hazards import MaskedRow, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.causes import masks_behind
from nanlint_server.rules.describe import extent_text, number_text, sum_type_text
from nanlint_server.rules.findings import Finding, PathStep
from nanlint_server.rules.paths import Waypoint, build_path
from nanlint_server.rules.reachable_non_finite import RULE
from nanlint_server.rules.review import Review
from nanlint_server.words import listed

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


def finding_of(fault: Fault, echoes: list[Site], subject: Subject, shown_by: Sequence[str] = ()) -> Finding:
    """It has no fixes yet: those are run first. `shown_by` names the given inputs that show it."""
    side = subject.side
    birth = fault.birth
    item = birth.site.item
    output = side.model.graph.outputs[fault.output].name
    why = [sum_type_text(subject.half_sums)] * birth.in_sum
    message = "; ".join([_event(birth, side), *why, _effect(fault, output)])
    if echoes:
        message += f"; {', '.join(f'`{site.item.value}`' for site in echoes)} can overflow after it too"
    if shown_by:
        message += f"; shown by {listed(shown_by)}"
    if subject.stand_ins.names:
        message += " (the witness rests on stand-in weights)"
    scope = subject.scopes.get(birth.place[0]) if birth.place else None
    finding = Review(side.parsed, subject.analysis, Recent(), ()).finding(
        RULE.name,
        subject.severity or RULE.severity,
        scope or subject.analysis.root,
        birth.site,
        side.span(birth.site),
        message,
        hint=hint_for(subject, birth),
        path=_path(fault, side, output, scope),
        group=f"{number_text(birth.sample.value)} from {item.spelling}" if isinstance(item, Node) else "",
    )
    # A finding in a text has a line, and the JSON names its value as well.
    named = f"`{item.value}`" + (f" in `{scope.graph.name}`" if scope and scope.parent else "")
    return finding._replace(where=finding.where or named)


def _extent(sample: Sample) -> str:
    return extent_text(sample.index, sample.bad, sample.total)


def _event(birth: SeenBirth, side: Side) -> str:
    item, sample = birth.site.item, birth.sample
    kind = number_text(sample.value)
    if not isinstance(item, Node) or (is_literal(birth.site) and not item.is_inner):
        name = f"`{item.value}`" if isinstance(item, Node) else f"`{item.public_name}`"
        narrowed = f" as {side.parsed.syntax.spell_dtype(sample.dtype)}" if birth.overflows else ""
        return f"{'the input ' * is_input(birth.site)}{name} holds {kind}{narrowed}{_extent(sample)}"
    if birth.in_sum:
        wrong = "a wrong " * math.isfinite(sample.value)
        return f"the sum inside `{item.spelling}` overflows, and gives {wrong}{kind}{_extent(sample)}"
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
    extent = _extent(fault.sample)
    is_all = 1 < fault.sample.total == fault.sample.bad
    state = f"wrong{extent}, the first being {found}" if is_all else found + extent
    return (
        f"the overflow vanishes, but the output `{output}` is then {state} "
        f"where float64 gives {number_text(fault.expected)}"
    )


def _path(fault: Fault, side: Side, output: str, scope: Scope | None) -> tuple[PathStep, ...]:
    birth, own = fault.birth, statement_of(fault.birth.site)
    causes = {
        statement_of(site): Waypoint(
            site, site.item.value, "passes the Inf on" if position else "holds the Inf"
        )
        for position, site in enumerate(birth.cause.sites() if birth.cause else ())
        if statement_of(site) != own
    }
    if scope:
        readers = [birth.site, *(step.site for step in causes.values())]
        masks = masks_behind((scope, site.item) for site in readers)
        steps = {statement_of(step.site): step for place, step in masks.items() if place.is_named}
        # The Inf comes first, then the mask that places it, then the ops that pass it on.
        inf = dict(islice(causes.items(), 1))
        causes = inf | {key: step for key, step in steps.items() if key not in causes} | causes
        causes |= {key: step for key, step in steps.items() if step.notable and key not in inf}
    born = "its sum overflows" if birth.in_sum else f"{number_text(birth.sample.value)} is born here"
    culprit = Waypoint(birth.site, birth.site.item.value, born)
    passed = {statement_of(site): site for site in fault.trail.sites()}
    carriers = [
        Waypoint(site, site.item.value, "passes it on")
        for key, site in passed.items()
        if key != own and key not in causes
    ]
    if carriers and fault.expected is not None:
        carriers[-1] = carriers[-1]._replace(note="makes it finite, and wrong", notable=True)
    end = None
    if (carriers[-1] if carriers else culprit).value != output:
        outputs = side.model.graph.outputs
        end = Waypoint(Site(outputs[fault.output], outputs.start(fault.output)), output, "the output")
    elif carriers:
        last = carriers.pop()
        end = last._replace(note="the output" if fault.expected is None else f"{last.note}: the output")
    return build_path(side.span, list(causes.values()), culprit, carriers, end)
