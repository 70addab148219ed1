"""What a NaN or Inf comes from: the constants, the intended Infs and the masks behind its culprit."""

from collections.abc import Iterable, Iterator

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.hazards import StoredVariance, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.describe import kinds_text, number_text
from nanlint_server.rules.paths import Waypoint
from nanlint_server.rules.trails import Definition, trail

_CAUSES = 6
# Of the statements that build a culprit's masks: how many are looked at, and how many are listed.
_MASK_SEARCH, _MASK_STEPS = 64, 5


def causes_of(scope: Scope, node: Node) -> list[Waypoint]:
    """The furthest first, but an Inf before the mask that places it."""
    variance = hazard_in(entry_of(node), StoredVariance)
    places, trails = _constants_and_infs(scope, [node.inputs[variance.operand]] if variance else node.inputs)
    masks = masks_behind([(scope, node), *((p.scope, p.site.item) for steps in trails for p in steps)])
    # Beside a mask, the Inf that it puts in stands out. So does the op that gives a constant Inf its pattern.
    infs = {steps[-1] for steps in trails if steps and masks}
    fills = infs | {made[-1] for steps in trails if (made := [p for p in steps if _varies(p.fact)])}
    found = {p: Waypoint(p.site, p.site.item.value, _note(p.fact), p in fills) for p in places}
    found |= {place: step for place, step in masks.items() if step.notable or place not in found}
    order = sorted(found, key=lambda p: (p not in infs, p.scope is scope, p.scope.producers.get(p.name, -1)))
    return [found[place] for place in order if place.is_named]


def _constants_and_infs(
    scope: Scope, operands: Iterable[str]
) -> tuple[list[Definition], list[list[Definition]]]:
    """The statements to list, and the whole trail of each Inf."""
    places: dict[tuple[Scope, str], Definition] = {}
    trails = []
    pending = [(scope, name) for name in operands]
    for owner, name in pending:
        known, found = owner.fact(name), owner.definition(name)
        # In a mask of dynamic size no element is proven to be Inf, only a row.
        meant = [t.origin for t in known.taints if t.origin.intended and (t.proven or known.mask_rows)]
        if meant:
            trails.append(steps := list(trail(owner, name, meant[0])))
            places.update(((place.scope, place.name), place) for place in steps[: _CAUSES - 1] + steps[-1:])
        elif found and known.is_constant and len(places) < _CAUSES and (found[0], name) not in places:
            places[found[0], name] = Definition(*found, name)
            pending += [(found[0], source) for source in getattr(found[1].item, "inputs", ())]
    return [*reversed(places.values())], trails


def _note(known: Fact) -> str:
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


def masks_behind(readers: Iterable[tuple[Scope, object]]) -> dict[Definition, Waypoint]:
    """The masks that these statements read, back to where their pattern is made. The furthest come first."""
    pending = [mask for scope, item in readers for mask in _masks_read(scope, item, in_mask=False)]
    made_from: dict[Definition, list[Definition]] = {}
    for place in pending:
        if place not in made_from and len(made_from) < _MASK_SEARCH:
            made_from[place] = [*_masks_read(place.scope, place.site.item, in_mask=True)]
            pending += made_from[place]
    telling = [place for place, before in made_from.items() if not (before and _only_moves(place.site.item))]
    return {place: _mask_step(place, made_from[place]) for place in reversed(telling[-_MASK_STEPS:])}


def _masks_read(scope: Scope, item: object, in_mask: bool) -> Iterator[Definition]:
    if not isinstance(item, Node):
        return
    entry = entry_of(item)
    # The other operands of most ops are sizes, axes and indices.
    takes_all = entry.elementwise or (entry.move is not None and entry.move.joins)
    for name in item.inputs if takes_all else item.inputs[:1]:
        if _is_mask(scope.fact(name), in_mask) and (found := scope.definition(name)):
            yield Definition(*found, name)


def _is_mask(known: Fact, in_mask: bool) -> bool:
    """`in_mask` says that its reader gives a mask, whose pattern may be this one's 0s or Infs."""
    has_infs = any(taint.origin.intended for taint in known.taints)
    if not known.is_constant:
        has_pattern = bool(known.mask_rows) or known.zeros is not None or known.saturated is not None
        return known.dtype == dtypes.BOOL or has_pattern or (in_mask and has_infs)
    if in_mask:
        return _varies(known) and (has_infs or not np.all(known.value))
    return known.dtype == dtypes.BOOL


def _varies(known: Fact) -> bool:
    return known.value is not None and known.bounds.low < known.bounds.high


def _only_moves(item: object) -> bool:
    if not isinstance(item, Node):
        return False
    entry = entry_of(item)
    return entry.casts or (entry.move is not None and not entry.move.adds_zeros)


def _mask_step(place: Definition, made_from: list[Definition]) -> Waypoint:
    """Notable are where a mask starts, and where positions are compared to give one."""
    known, item = place.fact, place.site.item
    maker = f"`{item.spelling}`" if isinstance(item, Node) and item.inputs else ""
    is_start = not made_from or (not _counts(known) and all(_counts(each.fact) for each in made_from))
    if _counts(known):
        note = "holds positions" + f", from {maker}" * bool(maker)
    elif known.zeros is not None and not known.mask_rows:
        note = "holds 0" + f", from {maker}" * bool(maker and is_start)
    elif is_start and not (known.taints and known.is_constant):
        note = "is the mask" + f" that {maker} makes" * bool(maker)
    else:
        note = _note(known) if known.taints else "passes the mask on"
    return Waypoint(place.site, item.value, note, is_start)


def _counts(known: Fact) -> bool:
    return known.dtype in dtypes.INTEGERS and known.dtype != dtypes.BOOL and known.bounds.high > 1
