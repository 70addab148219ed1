"""Each layer of a transformer has a mask of its own. One layer's steps serve the rest, under other origins.

That is sound for a step that read no name: it cannot have made an origin, or told two apart by their names.
"""

from collections.abc import Mapping

from nanlint_server.facts.fact import Fact, origins_of
from nanlint_server.facts.taints import Origin, Taint
from nanlint_server.ops.events import Contact, Event, Inferred, LostOrigins


def without_names(operands: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """The operands, with numbers in place of their origins' names."""
    numbered = {each: Origin("\0", str(at), each.intended) for at, each in enumerate(origins_of(operands))}
    return tuple([_renamed(known, numbered) for known in operands])


def step_for(operands: tuple[Fact, ...], alike: Inferred) -> Inferred:
    """The step for these operands, made from one whose operands are the same `without_names`."""
    origins = dict(zip(origins_of(alike.operands), origins_of(operands), strict=True))
    results = tuple([_renamed(known, origins) for known in alike.results])
    events = tuple([_event(event, origins) for event in alike.events])
    return Inferred(operands, results, events, cost=alike.cost, broadcast=alike.broadcast)


def _renamed(known: Fact, origins: Mapping[Origin, Origin]) -> Fact:
    taints = [Taint(origins[each.origin], each.kinds, each.proven, each.cells) for each in known.taints]
    return known.replace(taints=tuple(taints)) if taints else known


def _event(event: Event, origins: Mapping[Origin, Origin]) -> Event:
    if isinstance(event, Contact):
        return Contact(origins[event.origin], event.kind)
    if isinstance(event, LostOrigins):
        return LostOrigins(tuple(origins[each] for each in event.origins))
    return event
