"""Which ops could give birth to a NaN or Inf, and which of them the bounds prove safe."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.engines.base import Place, output_names
from nanlint_server.engines.schedule import schedule
from nanlint_server.facts.envelopes import overflow_at
from nanlint_server.facts.fact import ABSENT, UNKNOWN, Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.graph import Graph, Node, Site
from nanlint_server.ops.common.bounds import hidden_sum
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Growth, Hazard, MaskedRow, Narrowing, Overflow, hazards_of
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.resolved import entry_of

_LANDMARKS = 16

ScopePath = tuple[tuple[int, str], ...]


class Outlook(NamedTuple):
    """What the real weights say of one op."""

    may_fail: bool  # even if no op before it does
    rests_on_others: bool  # some op before it may fail, or an operand may hold a NaN or Inf


class Risk(NamedTuple):
    place: Place
    scope: Scope
    safe: bool
    # False for a sum whose bounds are open only because an op before it is undecided.
    listed: bool
    # False where no other input could give birth to a fault here.
    searched: bool
    is_fixed: bool = False  # only the sizes of the inputs bear on it

    @property
    def site(self) -> Site:
        return self.scope.site(self.place[1])

    @property
    def is_wide_sum(self) -> bool:
        """Whether it fails only past 1e38."""
        return only_grows(self.op) and self.scope.rounding(self.node.value) != dtypes.FLOAT16

    @property
    def node(self) -> Node:
        return self.scope.graph.nodes[self.place[1]]

    @property
    def op(self) -> OpContext:
        return self.scope.op(self.place[1])

    @property
    def summed_dims(self) -> frozenset[str]:
        """The open sizes that its float16 sums run along, as far as its first operand shows."""
        op = self.op
        if not op.sums_in_half or (shape := op[0].shape) is None:
            return frozenset()
        if (axes := op.combined_axes()) is not None:
            return frozenset(_names_in(shape[axis] for axis in axes))
        kept = self.scope.fact(self.node.value).shape or ()
        # A running sum or a norm keeps every size. The first is that of the batch.
        return frozenset(_names_in([size for size in shape if size not in kept] or shape[1:] or shape))

    def with_outlook(self, outlook: Outlook | None) -> "Risk":
        """With what the real weights add."""
        if self.safe or outlook is None:
            return self
        if outlook.may_fail:
            return self._replace(listed=self.listed or not self.is_wide_sum)
        # A sum only passes a fault on, so what is left to say is about the op before it.
        is_told = not (outlook.rests_on_others and only_grows(self.op))
        return self._replace(safe=not outlook.rests_on_others, listed=self.listed and is_told, searched=False)


def _names_in(sizes: Iterable[Dim]) -> Iterator[str]:
    for size in sizes:
        for atom in chain.from_iterable(() if isinstance(size, int) else size.terms):
            yield from _names_in(atom.arguments) if atom.function else [atom.text]


def only_overflows(hazards: Sequence[Hazard]) -> bool:
    """Whether this is a sum or product, which fails only when its result outgrows its type."""
    return bool(hazards) and all(isinstance(hazard, Overflow) for hazard in hazards)


def only_grows(op: OpContext) -> bool:
    """The same for one node, whose float16 sums may be its only hazard."""
    return only_overflows(op.entry.hazards or hazards_of(op))


def scopes_by_path(scope: Scope, path: ScopePath = ()) -> dict[ScopePath, Scope]:
    """Each scope, under the path that an engine's frames have for it."""
    found = {path: scope}
    for child in scope.children:
        graphs = scope.graph.nodes[child.holder].attributes.graphs
        label = next((name for name, graph in graphs if graph is child.graph), "")
        found |= scopes_by_path(child, (*path, (child.holder, label)))
    return found


def risks_of(analysis: Analysis) -> Iterator[Risk]:
    """The risky ops that an output depends on."""
    root = analysis.root
    outputs_finite = all(_is_proven(root.facts.get(name, UNKNOWN)) for name in output_names(root.graph))
    live: dict[ScopePath, set[int]] = {}
    for path, scope in scopes_by_path(root).items():
        if not scope.taken or (path and path[-1][0] not in live.get(path[:-1], ())):
            continue
        live[path] = {task.index for task in schedule(scope.graph, frozenset(output_names(scope.graph)))}
        moved = _moved_by_inputs(scope.graph) if not path else None
        for index in sorted(live[path]):
            if risk := _risk_at((path, index), scope, outputs_finite):
                is_fixed = moved is not None and moved.isdisjoint(risk.node.outputs)
                yield risk._replace(is_fixed=is_fixed)


def _risk_at(place: Place, scope: Scope, outputs_finite: bool) -> Risk | None:
    index = place[1]
    named = zip(scope.graph.nodes[index].outputs, scope.steps[index].results, strict=True)
    every = (scope.narrowest(name) if scope.kept.rounded else known for name, known in named if name)
    results = [known for known in every if not known.dtype or known.dtype in dtypes.FLOATS]
    if not results:
        return None
    op, is_finite = scope.op(index), all(known.bounds.finite for known in results)
    hazards = hazards_of(op)
    if op.operation.domain and not op.entry.bounds and not op.entry.hazards:
        return Risk(place, scope, False, True, True)  # it runs, but nothing is known of its bounds
    is_finite = is_finite and hidden_sum(op) < overflow_at(dtypes.FLOAT16)
    if hazards and not only_grows(op):
        # A NaN is harmless if no output can keep it. An overflow could still vanish.
        may_vanish = any(isinstance(hazard, Overflow | Growth | Narrowing) for hazard in hazards)
        is_harmless = is_finite or (outputs_finite and not may_vanish)
        return Risk(place, scope, is_harmless and not _may_hide_a_fault(op, hazards), True, not is_harmless)
    if is_finite:
        return None
    is_half = results[0].dtype == dtypes.FLOAT16
    gets_numbers = all(_is_proven(fact) for fact in op.operands if fact is not ABSENT)
    if hazards:
        return Risk(place, scope, False, is_half or gets_numbers, True)
    if is_half and gets_numbers and not (results[0].is_constant or op.entry.control):
        return Risk(place, scope, False, True, True)  # it adds up inside, as a scatter may
    return None


def _may_hide_a_fault(op: OpContext, hazards: Sequence[Hazard]) -> bool:
    """Whether a NaN or Inf may come in and leave as a wrong number, as in `x / Inf`."""
    # An exponential gives what is right for -Inf, which is how masks work.
    masks = {
        h.operand for h in hazards if isinstance(h, MaskedRow) or (isinstance(h, Growth) and not h.both_ways)
    }
    return any(
        known.bounds.nan or known.bounds.high == math.inf if slot in masks else not known.bounds.finite
        for slot, known in enumerate(op.operands)
        if known.dtype in dtypes.FLOATS and Role.FACTOR not in op.entry.role(slot)
    )


def _moved_by_inputs(graph: Graph) -> set[str]:
    """The values that depend on the elements of an input, and not only on its sizes."""
    moved = {value.name for value in graph.inputs}
    for node in graph.nodes:
        if not moved.isdisjoint(node.reads()) and not entry_of(node).reads_sizes:
            moved.update(filter(None, node.outputs))
    return moved


def unproven(analyses: Sequence[Analysis]) -> tuple[int, int]:
    """How many risky statements are not proven safe, and how many outputs are not proven finite."""
    risks = (risk for analysis in analyses for risk in risks_of(analysis))
    sites = (risk.site for risk in risks if risk.listed and not risk.safe)
    outputs = (each.root.fact(name) for each in analyses for name in output_names(each.root.graph))
    open_ended = (known for known in outputs if not known.dtype or known.dtype in dtypes.FLOATS)
    return len({(site.start, site.item.value) for site in sites}), sum(not _is_proven(k) for k in open_ended)


def landmarks_of(analysis: Analysis) -> list[float]:
    """The constants that values are compared with, such as a padding id. No slope leads to them."""
    found = {
        float(number): None
        for scope in analysis.scopes
        for node, step in zip(scope.graph.nodes, scope.steps, strict=True)
        if entry_of(node).compares and not all(fact.is_constant for fact in step.operands)
        for fact in step.operands
        if fact.value is not None and fact.value.size <= _LANDMARKS and fact.dtype != dtypes.STRING
        for number in fact.value.flat
    }
    return list(found)[:_LANDMARKS]


def _is_proven(fact: Fact) -> bool:
    return fact.bounds.finite or fact.dtype in dtypes.INTEGERS
