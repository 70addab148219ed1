"""The fix that keeps a region in float32: casts around real half tensors, comments under `precision`."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import (
    Convert,
    Converted,
    MarkKept,
    Remove,
    Repair,
    Retype,
    Rewire,
    Several,
    Steps,
)
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import CHANGES, FEW_NODES, Fix
from nanlint_server.rules.literal_fixes import written
from nanlint_server.rules.replacing import type_notes
from nanlint_server.rules.review import shown
from nanlint_server.rules.wide_regions import Fit, Region, narrow_type, region_from, unrounded

# Up to here a half type still tells tenths apart, so a region that is about accuracy can end.
SMALL = 16.0
_CAST_LIKE = 15


def keep_wide(scope: Scope, name: str, limit: float = float("inf")) -> tuple[Fix, ...]:
    """Keeps a value, and what follows from it, in float32 until the bounds are within the type and `limit`.

    There is no fix where a value that is too large would only be narrowed further down, or outgrow float32.
    """

    def find() -> Region | None:
        region = region_from(scope, name, Fit(limit))
        if region is None or (region.fits and region.has_room):
            return region
        # Inputs without a range overflow nearly any graph, which says nothing against this fix.
        usual = region_from(scope, name, Fit(limit, ordinary=True))
        return region if usual and usual.fits and usual.has_room else None

    return region_fix(scope, name, find)


def region_fix(
    scope: Scope, name: str, find: Callable[[], Region | None], starts_before: bool = False
) -> tuple[Fix, ...]:
    """In a large graph, `find` runs only once the fix is asked for, and the fix may then have no edits."""
    found = scope.definition(name)
    if found is None or not narrow_type(scope, name):
        return ()
    remembered = cache(find)

    def steps(fresh: Callable[[str], str]) -> Steps:
        region = remembered()
        return _Widener(scope, region, narrow_type(scope, name), fresh).run() if region else []

    if len(scope.graph.nodes) <= FEW_NODES and not steps(str):
        return ()
    what = shown(scope, name) + " and the ops before it" * starts_before
    title = f"Keep {what} in float32, up to where the values fit again{CHANGES}"
    return (Fix(title, "unsafe", found[1], Several(steps), scope.opsets),)


class _Widener:
    """A value that only the region reads keeps its name and becomes float32. Others get a wide twin."""

    def __init__(self, scope: Scope, region: Region, narrow: int, fresh: Callable[[str], str]) -> None:
        self.scope, self.narrow, self.fresh = scope, narrow, fresh
        self.nodes, self.order, self.members = scope.graph.nodes, region.nodes, set(region.nodes)
        self.outputs = {value.name for value in scope.graph.outputs}
        self.notes = type_notes(scope)
        self.wide: dict[str, str] = {}  # where to read each value in float32
        self.changed: set[str] = set()  # the values that have another type now, or are gone
        self.steps: list[tuple[Site, Repair]] = []
        self.before: list[Converted] = []  # for the statement at hand
        self.names: dict[str, str] = {}
        self.like = ""

    def run(self) -> Steps:
        if not self.suits_every_call():
            return []
        for index in self.order:
            node = self.nodes[index]
            if self.only_changes_width(node):
                self.cast(index)
            else:
                self.compute(index)
        changes = (step for step in self.steps if not (isinstance(step[1], Rewire) and not any(step[1])))
        return [*changes, *((site, MarkKept()) for site in dict.fromkeys(self.rounded_statements()))]

    def is_half(self, name: str) -> bool:
        return self.scope.fact(name).dtype == self.narrow

    def is_rounded(self, name: str) -> bool:
        """Whether only the declared precision makes a value narrow."""
        return self.scope.fact(name).dtype == dtypes.FLOAT and self.scope.rounding(name) == self.narrow

    def is_read_outside(self, name: str) -> bool:
        return name in self.outputs or not self.members.issuperset(self.scope.readers.get(name, ()))

    def is_inner(self, name: str) -> bool:
        source = self.scope.producer(name)
        return source is not None and source.is_inner

    def suits_every_call(self) -> bool:
        """A function that is called with other types too must narrow its results to each caller's."""
        scope = root = self.scope
        while scope.function and root.parent:
            root = root.parent
        calls = [each for each in root.walk() if each.graph is scope.graph] if scope.function else []
        read = (name for index in self.order for name in self.nodes[index].inputs if self.is_half(name))
        for name in (name for name in read if scope.producers.get(name) not in self.members):
            types = {call.fact(name).dtype for call in calls}
            if types - {self.narrow}:
                self.like = name
                return types <= {*dtypes.HALVES, dtypes.FLOAT} and scope.opsets[""] >= _CAST_LIKE
        return True

    def rounded_statements(self) -> Iterator[Site]:
        """A constant is kept with its readers. One that others read too is marked if rounding ruins it."""
        scope = self.scope
        for index in self.order:
            node = self.nodes[index]
            rounds = any(map(self.is_rounded, (*node.inputs, *node.outputs)))
            if rounds and not (node.is_inner or scope.kept.holds(node)):
                yield scope.site(index)
            for name in filter(self.is_rounded, node.inputs):
                found, (low, high, _) = scope.definition(name), scope.fact(name).bounds
                if found and (found[0] is not scope or self.is_read_outside(name)):
                    exact = unrounded(scope, name)
                    is_ruined = low == high == 0 or not scope.fact(name).bounds.finite
                    yield from [found[1]] * (is_ruined and exact is not None and bool(exact.any()))

    def only_changes_width(self, node: Node) -> bool:
        if not entry_of(node).casts or node.is_inner or self.is_inner(node.inputs[0]):
            return False
        source, result = node.inputs[0], node.outputs[0]
        return self.is_half(result) or (
            self.is_half(source) and self.scope.fact(result).dtype == dtypes.FLOAT
        )

    def read(self, name: str) -> str:
        """The name to read in the place of an operand, once any conversion that it needs is noted."""
        if name in self.wide or not self.is_half(name) or self.is_inner(name):
            return self.wide.get(name, name)
        source, found = self.scope.producer(name), self.scope.definition(name)
        # A cast in a graph around this one is no part of the region.
        if source and entry_of(source).casts and self.scope.fact(source.inputs[0]).dtype == dtypes.FLOAT:
            return self.wide.get(source.inputs[0], source.inputs[0])
        stored = self.scope.fact(name).value
        if not (found and written(found[1]) and stored is not None and stored.size <= limits.SMALL_ELEMENTS):
            return self.twin(name, Converted(self.fresh(f"{name}_wide"), name, dtypes.FLOAT))
        values, (owner, site) = stored.astype(np.float32), found
        is_input = any(value.name == name for value in owner.graph.inputs)
        if owner is not self.scope or is_input or self.is_read_outside(name):
            return self.twin(name, Converted(self.fresh(f"{name}_wide"), values, dtypes.FLOAT))
        in_place = Convert((Converted(name, values, dtypes.FLOAT),))
        self.steps.append((site, in_place if isinstance(site.item, Node) else Retype(dtypes.FLOAT, values)))
        return self.becomes_wide(name)

    def twin(self, name: str, conversion: Converted) -> str:
        self.before.append(conversion)
        self.wide[name] = conversion.name
        return conversion.name

    def becomes_wide(self, name: str) -> str:
        if name in self.notes:
            self.steps.append((self.notes[name], Retype(dtypes.FLOAT)))
        self.wide[name] = name
        self.changed.add(name)
        return name

    def taken(self) -> tuple[Converted, ...]:
        before, self.before = tuple(self.before), []
        return before

    def compute(self, index: int) -> None:
        node, after = self.nodes[index], []
        self.names |= {name: wide for name in node.inputs if (wide := self.read(name)) != name}
        if node.is_inner:
            return
        for name in filter(self.is_half, node.outputs):
            if self.is_read_outside(name):
                self.wide[name] = self.names[name] = self.fresh(f"{name}_wide")
                after.append(Converted(name, self.wide[name], self.narrow, self.like))
            else:
                self.becomes_wide(name)
        dtype = dtypes.FLOAT if self.is_half(node.value) else 0
        self.steps.append((self.scope.site(index), Rewire(self.taken(), self.names, dtype, tuple(after))))
        self.names = {}

    def cast(self, index: int) -> None:
        node, site = self.nodes[index], self.scope.site(index)
        name, source = node.outputs[0], self.read(node.inputs[0])
        is_float = self.is_half(node.inputs[0]) or self.scope.fact(node.inputs[0]).dtype == dtypes.FLOAT
        if not is_float and not self.is_read_outside(name):
            self.steps.append((site, Convert((Converted(self.becomes_wide(name), source, dtypes.FLOAT),))))
            return
        if is_float:
            self.wide[name] = source
        else:
            self.twin(name, Converted(self.fresh(f"{name}_wide"), source, dtypes.FLOAT))
        if self.is_half(name) and self.is_read_outside(name):
            if self.changed.isdisjoint(node.inputs):
                self.steps.append((site, Rewire(self.taken(), {}, 0)))
            else:
                narrowed = Converted(name, source, self.narrow, self.like)
                self.steps.append((site, Convert((*self.taken(), narrowed))))
        else:
            self.bypass(site, name, source)

    def bypass(self, site: Site, name: str, source: str) -> None:
        """Removes a cast. Its readers outside the region read its float32 source."""
        self.changed.add(name)
        outside = sorted(set(self.scope.readers.get(name, ())) - self.members)
        if name in self.outputs or any(self.nodes[index].attributes.graphs for index in outside):
            self.steps.append((site, Convert((*self.taken(), Converted(name, source, 0)))))
            self.wide[name] = name
        elif self.before or any(self.nodes[index].lowering for index in outside):
            self.steps.append((site, Convert((*self.taken(), Converted(self.becomes_wide(name), source, 0)))))
        else:
            self.steps += [(self.scope.site(index), Rewire((), {name: source}, 0)) for index in outside]
            self.steps += [(each, Remove()) for each in (site, self.notes.get(name)) if each]
