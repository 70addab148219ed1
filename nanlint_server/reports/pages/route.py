"""A finding's path as statements of the analysed graph, whole, and with the operands that join it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.graph import Node
from nanlint_server.lint.report import Report
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import Finding, PathStep
from nanlint_server.rules.trails import Definition

_SIDE_OPERANDS = 3  # of one statement

StopRole = Literal["cause", "culprit", "carrier", "output", "operand"]


@dataclass(eq=False)
class Stop:
    """A statement in the picture."""

    at: Definition
    role: StopRole
    step: PathStep | None = None  # None for an operand, and where the finding's path has a gap
    operands: "list[Stop]" = field(default_factory=list)  # those that are drawn
    left_out: int = 0  # the other operands
    fed_by: "Stop | None" = None  # of an operand: the last stop whose result reaches it through other ops


class Route(NamedTuple):
    causes: list[Stop]
    way: list[Stop]  # the culprit first
    operands: list[Stop]


def route_of(report: Report, finding: Finding) -> Route | None:
    """A finding without a path is its own culprit. None if its statement cannot be found."""
    steps = finding.path or (PathStep(finding.value, finding.span, "culprit", ""),)
    scopes = [scope for analysis in report.analyses for scope in analysis.scopes]
    way = _way([step for step in steps if step.role != "cause"], scopes)
    if not way or way[0].role != "culprit":
        return None
    on_way = {stop.at.statement for stop in way}
    causes: dict[object, Stop] = {}
    for step in (step for step in steps if step.role == "cause"):
        found = next(iter(_back(way[0].at, step, lambda _: True)), None) or _anywhere(step, scopes)
        if found and found.statement not in on_way:
            causes[found.statement] = Stop(found, "cause", step)
    route = Route(list(causes.values()), way, [])
    _add_operands(route)
    _add_branches(route)
    return route


def _way(steps: Sequence[PathStep], scopes: Sequence[Scope]) -> list[Stop]:
    """Goes backwards, since a function's body has the same names in each call."""
    way: list[Stop] = []
    for step in reversed(steps):
        if way and way[-1].role == "output" and _is_step(way[-1].at, step):  # another result of one node
            way[-1].role, way[-1].step = step.role, step
            continue
        tests = _tests(way[-1].at, steps[0]) if way else ()
        chain = next(filter(None, (_back(way[-1].at, step, test) for test in tests)), [])
        if found := next(iter(chain), None) or _anywhere(step, scopes):
            way += (Stop(each, "carrier") for each in reversed(chain[1:]))
            way.append(Stop(found, step.role, step))
    return way[::-1]


def _tests(start: Definition, culprit: PathStep) -> Iterator[Callable[[Definition], bool]]:
    """What the values in a gap of the path should be like, the strictest first."""
    origins: list[Origin] = [taint.origin for taint in start.fact.taints]
    own = [origin for origin in origins if origin.name == culprit.value] or origins
    yield lambda at: any(taint.proven and taint.origin in own for taint in at.fact.taints)
    yield lambda at: any(taint.origin in own for taint in at.fact.taints)
    yield lambda at: not _reads_sizes(at.site.item)


def _reads_sizes(item: object) -> bool:
    return isinstance(item, Node) and entry_of(item).reads_sizes


def _back(start: Definition, step: PathStep, may_pass: Callable[[Definition], bool]) -> list[Definition]:
    """The step's statement, and then the fewest that lead from it to `start`. Empty if none do."""
    readers: dict[Definition, Definition] = {start: start}
    pending = [start]
    for reader in pending:
        for at in _sources(reader):
            if _is_step(at, step):
                chain = [at]
                while reader != start:
                    chain.append(reader)
                    reader = readers[reader]
                return chain
            if at not in readers and may_pass(at):
                readers[at] = reader
                pending.append(at)
    return []


def _is_step(at: Definition, step: PathStep) -> bool:
    return step.value in (at.name, at.site.item.value)


def _anywhere(step: PathStep, scopes: Sequence[Scope]) -> Definition | None:
    """Of the statements with the step's name: the last to start before its span, and a spoiled one."""
    owners = (scope for scope in scopes if step.value in scope.producers or step.value in scope.declarations)
    found = [Definition(*each, step.value) for scope in owners if (each := scope.definition(step.value))]

    def fitness(at: Definition) -> tuple[bool, int, bool, bool]:
        distance = step.span.start - at.site.start if step.span and at.site.start is not None else 0
        return distance >= 0, -abs(distance), bool(at.fact.taints), at.scope.taken

    return max(found, key=fitness, default=None)


def _defined(scope: Scope, name: str) -> Iterator[Definition]:
    """What a name stands for in the file: not a function's parameter, nor a step inside an RLX statement."""
    if not (found := scope.definition(name)):
        return
    owner, site = found
    if isinstance(site.item, Node) and site.item.is_inner:
        for operand in site.item.inputs:
            yield from _defined(owner, operand)
    elif owner.is_call and owner.parent and site.item in owner.graph.inputs:
        arguments = owner.parent.graph.nodes[owner.holder].inputs
        for parameter, argument in zip(owner.graph.inputs, arguments, strict=False):
            if parameter is site.item:
                yield from _defined(owner.parent, argument)
    else:
        yield Definition(owner, site, name)


def _operands(at: Definition) -> list[Definition]:
    names = getattr(at.site.item, "inputs", ())
    return list(dict.fromkeys(each for name in names for each in _defined(at.scope, name)))


def _sources(at: Definition) -> Iterator[Definition]:
    """The operands, and what comes across the edge of a subgraph or a call."""
    scope, item = at.scope, at.site.item
    if isinstance(item, Node):
        names = [(scope, name) for name in item.reads()]
        children = scope.children if item.attributes.graphs or item.domain else ()
        held = (child for child in children if scope.graph.nodes[child.holder] is item)
        names += ((child, value.name) for child in held for value in child.graph.outputs)
    elif scope.parent and not item.tensor:
        names = [(scope.parent, name) for name in scope.parent.graph.nodes[scope.holder].inputs]
        names += ((scope, value.name) for value in scope.graph.outputs)
    else:
        names = []
    return (each for owner, name in names for each in _defined(owner, name))


def _add_operands(route: Route) -> None:
    stops = {stop.at.statement: stop for stop in (*route.causes, *route.way)}
    for stop in (*route.causes, *route.way):
        room = _SIDE_OPERANDS
        for at in _operands(stop.at):
            if at.statement not in stops:
                if not room:
                    stop.left_out += 1
                    continue
                room -= 1
                route.operands.append(stops.setdefault(at.statement, Stop(at, "operand")))
            stop.operands.append(stops[at.statement])


def _add_branches(route: Route) -> None:
    """Finds the operands that leave the way and join it again, as the body of a residual block does."""
    for scope in {stop.at.scope for stop in route.operands}:
        own = {stop.at.site.item: index for index, stop in enumerate(route.way) if stop.at.scope is scope}
        latest = {item.value: index for item, index in own.items()}
        for node in scope.graph.nodes:
            reached = [latest[name] for name in node.reads() if name in latest]
            if node in own or (reached and not _reads_sizes(node)):
                latest |= dict.fromkeys(
                    filter(None, node.outputs), own[node] if node in own else max(reached)
                )
        for stop in route.operands:
            if stop.at.scope is scope and stop.at.name in latest:
                stop.fed_by = route.way[latest[stop.at.name]]
