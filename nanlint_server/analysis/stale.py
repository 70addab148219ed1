"""Declared types that disagree with the inferred ones, in the places where onnxruntime runs the model anyway.

Where a shape disagrees, onnxruntime forgets the sizes in dispute. It takes a constant's type from its
elements, and never reads what a function declares. The tests hold all this against it.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.facts.fact import Fact
from nanlint_server.ir.dims import differ
from nanlint_server.ir.graph import Node, Site, Value
from nanlint_server.ir.types import DeclaredDim, Type
from nanlint_server.ops.events import Refusal, Tolerated
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.ops.schemas import opset_of

_BRANCHES_MAY_DIFFER = 11


class Enforced(Enum):
    """What onnxruntime holds the values of one graph to."""

    NOTHING = auto()
    TYPES = auto()
    OUTPUT_RANKS = auto()  # and types
    EVERYTHING = auto()


def enforced_in(scope: Scope) -> Enforced:
    if scope.is_call or (scope.path and scope.path[0][0] < 0):
        return Enforced.NOTHING
    if scope.function:
        return Enforced.EVERYTHING
    if scope.parent is None:
        return Enforced.TYPES
    holder = scope.parent.graph.nodes[scope.holder]
    control = entry_of(holder, scope.opsets).control
    # A scan sets its results aside before it runs, in the rank that its body declares.
    takes_tensors = any(not scope.parent.fact(name).container for name in holder.inputs[:1])
    scans = control and control.first_passed == 0 and takes_tensors
    return Enforced.OUTPUT_RANKS if scans else Enforced.TYPES


def judged(
    refusal: Refusal, scope: Scope, maker: Node | None, note: Value, known: Fact
) -> Refusal | Tolerated:
    """The event for a declaration that conflicts with a fact. `maker` is None for an input."""
    enforced = enforced_in(scope)
    if enforced in (Enforced.NOTHING, Enforced.EVERYTHING):
        refused = enforced is Enforced.EVERYTHING
    elif is_constant(maker) if maker else scope.parent is None:
        refused = False
    elif refusal.rule == "type-mismatch":
        refused = True
    else:
        ranks = {len(known.shape or ()), len((note.type or Type()).dims or ())}
        refused = enforced is Enforced.OUTPUT_RANKS and len(ranks) > 1 and note in scope.graph.outputs
    return refusal if refused else Tolerated(refusal._replace(rule="shape-mismatch"))


class Stale(NamedTuple):
    scope: Scope
    site: Site  # of the node that gives the value, or else of the declaration
    position: int
    refusal: Refusal
    name: str
    corrections: list[tuple[Site, Type]]  # for each wrong declaration of it


def stale_declarations(analysis: Analysis) -> Iterator[Stale]:
    """In the order of each graph's nodes."""
    inputs = (value.type.dims or () for value in analysis.model.graph.inputs if value.type)
    named = {dim for sizes in inputs for dim in sizes if isinstance(dim, str)}
    for scope in analysis.scopes:
        declarations: dict[str, list[tuple[Site, Type]]] = {}
        for site, index, event in scope.events:
            if isinstance(event, Tolerated) and event.refusal.rule == "shape-mismatch":
                item = site.item
                name = item.outputs[event.refusal.output or 0] if isinstance(item, Node) else item.name
                declarations = declarations or _declarations(scope)
                corrections = [
                    (place, new)
                    for place, old in declarations[name]
                    if (new := _corrected(old, scope.fact(name), named, bool(scope.function))) != old
                ]
                if _hides_a_difference(scope, name):
                    corrections = []
                yield Stale(scope, site, index, event.refusal, name, corrections)


def _hides_a_difference(scope: Scope, name: str) -> bool:
    """Old opsets want one shape from all branches. Others load only while one is declared wrongly."""
    outputs = [value.name for value in scope.graph.outputs]
    if scope.parent is None or opset_of(scope.opsets) >= _BRANCHES_MAY_DIFFER or name not in outputs:
        return False
    slot = outputs.index(name)
    branches = (child for child in scope.parent.children if child.holder == scope.holder)
    return len({child.fact(v.name).shape for child in branches for v in child.graph.outputs[slot:][:1]}) > 1


def _declarations(scope: Scope) -> dict[str, list[tuple[Site, Type]]]:
    found: dict[str, list[tuple[Site, Type]]] = {}
    for block in (scope.graph.inputs, scope.graph.outputs, scope.graph.values):
        for index, value in enumerate(block):
            if value.type and not value.tensor:
                found.setdefault(value.name, []).append(
                    (Site(value, block.start(index, scope.base)), value.type)
                )
    return found


def _corrected(stated: Type, known: Fact, named: set[str], varies: bool) -> Type:
    """Changes only what is wrong. With `varies`, the value may have other sizes in another call."""
    declared, container = stated.unwrapped()
    dims, shape = declared.dims, known.shape

    def size(axis: int, old: DeclaredDim) -> DeclaredDim:
        new = (shape or ())[axis]
        if old is not None and not (isinstance(old, int) and old >= 0 and differ(new, old)):
            return old
        return None if varies else new if isinstance(new, int) else str(new) if str(new) in named else None

    if known.container:
        dims = dims if container == known.container else None
    elif dims is not None and shape is not None and len(dims) == len(shape):
        dims = tuple(old if old is None else size(axis, old) for axis, old in enumerate(dims))
    elif dims is not None and shape is not None:
        dims = None if varies else tuple(size(axis, None) for axis in range(len(shape)))
    found = Type(known.dtype or declared.dtype, dims)
    for kind in reversed(known.container if known.dtype else container):
        found = Type(kind="seq" if kind == "seq" else "optional", element=found)
    return stated if "map" in known.container else found
