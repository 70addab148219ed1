"""The statements on the way of a NaN or Inf."""

from collections.abc import Iterator
from functools import partial

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.classes import INF
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.events import Birth
from nanlint_server.rules.causes import causes_of
from nanlint_server.rules.describe import kinds_text
from nanlint_server.rules.fates import Fate
from nanlint_server.rules.findings import PathStep
from nanlint_server.rules.paths import Waypoint, build_path
from nanlint_server.rules.review import Review
from nanlint_server.rules.trails import Definition, spoiled_operand, trail


def way_of(review: Review, origin: Origin, fate: Fate) -> list[Definition]:
    """From a culprit to the output that it spoils, or to the operand of the op that swallows it."""
    end = (review.analysis.root, fate.output) if fate.output else None
    if fate.swallower:
        scope, index = fate.swallower
        end = spoiled_operand(scope, scope.graph.nodes[index], origin)
    return list(trail(*end, origin))[::-1] if end else []


def path_of(review: Review, scope: Scope, site: Site, birth: Birth, fate: Fate) -> tuple[PathStep, ...]:
    item = site.item
    # Constant operands have no part in a fault that an attribute holds.
    causes = causes_of(scope, item) if isinstance(item, Node) and not birth.attribute else []
    culprit = Waypoint(
        site, item.value, f"{'holds' if birth.cause == 'literal' else 'gives'} {kinds_text(birth.kinds)}"
    )
    places = way_of(review, birth.origin, fate)
    passed = [place for place in places if place.is_named and place.site.item.value != item.value]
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
