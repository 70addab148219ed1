"""The statements on the way of a NaN or Inf."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.classes import INF
from nanlint_server.facts.taints import Origin
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.events import Birth
from nanlint_server.ops.hazards import StoredVariance, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.describe import kinds_text, number_text
from nanlint_server.rules.fates import Fate
from nanlint_server.rules.findings import PathStep
from nanlint_server.rules.paths import Waypoint, build_path
from nanlint_server.rules.review import Review

_CAUSES = 6


class Definition(NamedTuple):
    scope: Scope
    site: Site
    name: str


def trail(scope: Scope, name: str, origin: Origin) -> Iterator[Definition]:
    """From a value back to where its NaN or Inf is born, by the shortest hops."""
    seen = set()
    while (found := scope.definition(name)) and (found[0], name) not in seen:
        scope, site = found
        seen.add((scope, name))
        node = site.item
        if not isinstance(node, Node) and origin[:2] != (scope.id, name) and scope.parent:
            node = scope.parent.graph.nodes[scope.holder]
            scope = scope.parent
        else:
            yield Definition(scope, site, name)
            if not isinstance(node, Node) or (origin.scope == scope.id and origin.name in node.outputs):
                return
        following = _spoiled_operand(scope, node, origin)
        if following is None:
            return
        scope, name = following


def _spoiled_operand(scope: Scope, node: Node, origin: Origin) -> tuple[Scope, str] | None:
    choices = [(scope, name) for name in node.reads()]
    for child in scope.children if node.attributes.graphs or node.domain else ():
        if scope.graph.nodes[child.holder] is node:
            choices += [(child, value.name) for value in child.graph.outputs]
    spoiled = [
        (owner, name, taint) for owner, name in choices if (taint := owner.fact(name).taint_from(origin))
    ]
    if not spoiled:
        return None
    return min(spoiled, key=lambda c: (not c[2].proven, c[0] is not scope, c[0].producers.get(c[1], -1)))[:2]


def _causes(scope: Scope, node: Node) -> list[Definition]:
    """The constants and the intended Infs that a culprit's operands come from, the furthest first."""
    places: dict[tuple[Scope, str], Definition] = {}
    variance = hazard_in(entry_of(node), StoredVariance)
    pending = [(scope, name) for name in ([node.inputs[variance.operand]] if variance else node.inputs)]
    for owner, name in pending:
        known, found = owner.fact(name), owner.definition(name)
        meant = [taint.origin for taint in known.taints if taint.origin.intended and taint.proven]
        if meant:
            steps = list(trail(owner, name, meant[0]))
            places.update(((place.scope, place.name), place) for place in steps[: _CAUSES - 1] + steps[-1:])
        elif found and known.is_constant and len(places) < _CAUSES and (found[0], name) not in places:
            places[found[0], name] = Definition(*found, name)
            pending += [(found[0], source) for source in getattr(found[1].item, "inputs", ())]
    furthest_first = reversed(places.values())
    return sorted(furthest_first, key=lambda p: (p.scope is scope, p.scope.producers.get(p.name, -1)))


def _note(place: Definition) -> str:
    known = place.scope.fact(place.name)
    if known.is_constant and known.bounds.low == known.bounds.high and not known.bounds.nan:
        return f"is {number_text(known.bounds.low)}"
    if known.taints:
        return f"holds {kinds_text(known.taints[0].proven or known.taints[0].kinds)}"
    if (
        known.bounds.low < 0
        and known.dtype in dtypes.FLOATS
        and known.value is not None
        and known.value.all()
    ):
        return f"holds {number_text(known.bounds.low)}"
    return "holds 0" if known.value is not None and not known.value.all() else "is a constant"


def way_of(review: Review, origin: Origin, fate: Fate) -> list[Definition]:
    """From a culprit to the output that it spoils, or to the operand of the op that swallows it."""
    end = (review.analysis.root, fate.output) if fate.output else None
    if fate.swallower:
        scope, index = fate.swallower
        end = _spoiled_operand(scope, scope.graph.nodes[index], origin)
    return list(trail(*end, origin))[::-1] if end else []


def path_of(review: Review, scope: Scope, site: Site, birth: Birth, fate: Fate) -> tuple[PathStep, ...]:
    item = site.item
    # Constant operands have no part in a fault that an attribute holds.
    causes = [
        Waypoint(p.site, p.site.item.value, _note(p))
        for p in (_causes(scope, item) if isinstance(item, Node) and not birth.attribute else [])
        if _named(p)
    ]
    culprit = Waypoint(
        site, item.value, f"{'holds' if birth.cause == 'literal' else 'gives'} {kinds_text(birth.kinds)}"
    )
    places = way_of(review, birth.origin, fate)
    passed = [place for place in places if _named(place) and place.site.item.value != item.value]
    carriers = list(_carriers(passed, birth, scope.fact(birth.origin.name).is_constant))
    output = None
    if fate.swallower:
        end = fate.swallower[0].site(fate.swallower[1])
        note = f"`{getattr(end.item, 'spelling', '')}` makes it finite again"
        carriers.append(Waypoint(end, end.item.value, note, notable=True))
    elif passed and passed[-1] is places[-1]:
        output = carriers.pop()._replace(
            note=f"this output {'is' if fate.verdict == 'reaches' else 'may be'} spoiled"
        )
    return build_path(partial(review.span, part="name"), causes, culprit, carriers, output)


def _carriers(places: list[Definition], birth: Birth, is_constant: bool) -> Iterator[Waypoint]:
    """Notable are the first to meet runtime data, and the first at which it is of a new kind."""
    seen = {_without_sign(birth.kinds)}
    for place in places:
        known, events = place.scope.fact(place.name), []
        if is_constant and not known.is_constant:
            is_constant = False
            events.append("brings it into runtime data")
        if (taint := known.taint_from(birth.origin)) and _without_sign(taint.kinds) not in seen:
            seen.add(_without_sign(taint.kinds))
            events.append(f"{'passes it on ' * (not events)}as {kinds_text(taint.kinds)}")
        op = getattr(place.site.item, "spelling", "")
        yield Waypoint(place.site, place.name, f"`{op}` {' '.join(events) or 'passes it on'}", bool(events))


def _without_sign(kinds: int) -> int:
    return kinds | INF if kinds & INF else kinds


def _named(place: Definition) -> bool:
    return not (isinstance(place.site.item, Node) and place.site.item.is_inner)
