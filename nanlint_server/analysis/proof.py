"""A second walk, over envelopes, that proves which half-precision ops cannot overflow.

It reads every weight, so nothing on a keystroke's path calls it. Each op is judged on the assumption that
none before it overflowed. Where no op is left unproven, none does.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.analysis.walk import Stopped
from nanlint_server.errors import NanlintError
from nanlint_server.facts.bounds import Bounds, finite_of
from nanlint_server.facts.envelopes import Envelope, Intervals, intervals_of, overflow_at
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.common.elementwise_envelopes import converted
from nanlint_server.ops.enveloping import constant_envelope, result_envelopes
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.resolved import is_constant

_HALVES = frozenset(dtypes.PRECISIONS.values())


class Unproven(NamedTuple):
    """A half op that is not proven to fit. `bound` is on its result, or on something inside it."""

    scope: Scope
    index: int  # type: ignore[assignment]
    name: str
    bound: float
    dtype: int


class ProofMemo:
    """Keeps the work of one proof for the next, which then only redoes what an edit reaches."""

    def __init__(self) -> None:
        self.known: dict[Hashable, list[Envelope]] = {}


@dataclass
class Proof:
    envelopes: dict[Scope, dict[str, Envelope]] = field(default_factory=dict)
    half_ops: int = 0
    failed: list[Unproven] = field(default_factory=list)

    def envelope(self, scope: Scope, name: str) -> Envelope:
        return self.envelopes.get(scope, {}).get(name) or _of_fact(scope.fact(name))

    def bounds(self, scope: Scope, name: str) -> Bounds:
        return self.envelope(scope, name).bounds

    def channels(self, scope: Scope, name: str) -> Intervals:
        return self.envelope(scope, name).intervals

    def unproven(self) -> list[Unproven]:
        return self.failed


def prove(
    analysis: Analysis,
    memo: ProofMemo | None = None,
    accumulate: int = 0,
    stop: Callable[[], bool] | None = None,
) -> Proof:
    """`accumulate` is the type of the sums inside a half op, if it is not float32. Raises Stopped."""
    walk = _ProofWalk(analysis, memo or ProofMemo(), accumulate, stop)
    with np.errstate(all="ignore"):
        walk.walk(analysis.root, {})
    walk.memo.known = walk.used
    return walk.proof


def _of_fact(known: Fact) -> Envelope:
    return Envelope(intervals_of(known.bounds))


class _ProofWalk:
    def __init__(
        self, analysis: Analysis, memo: ProofMemo, accumulate: int, stop: Callable[[], bool] | None
    ) -> None:
        self.weights = analysis.assumptions.weights
        self.defaults = analysis.model.defaults()
        self.memo, self.accumulate, self.stop = memo, accumulate, stop
        self.used: dict[Hashable, list[Envelope]] = {}
        self.proof = Proof()

    def once(self, key: Hashable, make: Callable[[], list[Envelope]]) -> list[Envelope]:
        """Equal keys stand for equal elements, so two nodes that compute one value share its envelope."""
        if key not in self.memo.known:
            self.memo.known[key] = make()
        self.used[key] = self.memo.known[key]
        return self.used[key]

    def walk(self, scope: Scope, given: dict[str, Envelope]) -> None:
        found = self.proof.envelopes[scope] = given
        for name, tensor in scope.graph.initializers.items():
            if scope.parent or name not in self.defaults:
                found[name] = self.constant(scope, name, tensor)
        children: dict[int, list[Scope]] = {}
        for child in scope.children:
            children.setdefault(child.holder, []).append(child)
        for index, node in enumerate(scope.bound_nodes):
            if self.stop and self.stop():
                raise Stopped
            if index in children:
                results = self.holder(scope, index, children[index])
            elif is_constant(node) and len(node.outputs) == 1:
                results = [self.constant(scope, node.outputs[0], node.attributes.values.get("value"))]
            else:
                results = self.results(scope, index)
            found.update(zip(node.outputs, results, strict=False))

    def elements(self, tensor: Tensor | None) -> Array | None:
        if tensor is None:
            return None
        try:
            return self.weights(tensor) if tensor.external and self.weights else tensor.array()
        except NanlintError:  # `bad-weights` says so
            return None

    def constant(self, scope: Scope, name: str, tensor: Tensor | None = None) -> Envelope:
        known, dtype = scope.fact(name), scope.rounding(name)
        elements = self.elements(tensor) if known.elements is None else known.elements
        if elements is None or known.dtype not in dtypes.ARITHMETIC_FLOATS:
            return (
                self.once(known, lambda: [_of_fact(known)])[0]
                if known.is_constant
                else self.opaque(scope, name)
            )
        # The envelope keeps a large array alive, so no other can take its id.
        key = (known, dtype, known.is_constant or id(elements))
        return self.once(key, lambda: [constant_envelope(known, elements, dtype)])[0]

    def opaque(self, scope: Scope, name: str) -> Envelope:
        """A value of which only the fact is known."""
        known = scope.fact(name)
        return self.once((scope.id, name, known), lambda: [_of_fact(known)])[0]

    def read(self, scope: Scope, name: str) -> Envelope:
        """A value that did not overflow."""
        found = self.proof.envelopes[scope].get(name) or self.opaque(scope, name)
        dtype = scope.rounding(name)
        if dtype not in _HALVES or found.peak < overflow_at(dtype):
            return found
        fitting = intervals_of(finite_of(dtype))
        return self.once(
            (found, dtype), lambda: [replace(found, intervals=found.intervals.within(fitting), widens=None)]
        )[0]

    def holder(self, scope: Scope, index: int, children: list[Scope]) -> list[Envelope]:
        node, taken = scope.graph.nodes[index], [child for child in children if child.taken]
        for child in taken:
            if child.is_call:
                pairs = zip(child.graph.inputs, node.inputs, strict=False)
                given = {value.name: self.read(scope, name) for value, name in pairs if name}
            else:
                given = {name: self.read(scope, name) for name in child.graph.free_names}
            self.walk(child, given)
        returned = [[self.read(child, value.name) for value in child.graph.outputs] for child in taken]
        control = scope.op(index).entry.control
        if taken and taken[0].is_call:
            return returned[0]
        if not (taken and control and control.branches):
            return []
        return [
            self.either(scope, name, parts)
            for name, parts in zip(node.outputs, zip(*returned, strict=False), strict=False)
        ]

    def either(self, scope: Scope, name: str, parts: Sequence[Envelope]) -> Envelope:
        """The branches may give different shapes, so their channels count as one."""
        dtype = scope.rounding(name)

        def make() -> list[Envelope]:
            joint = reduce(Intervals.either, (intervals_of(part.bounds) for part in parts))
            found = Envelope(joint, masked=any(part.masked for part in parts))
            return [converted(found, dtypes.FLOAT, dtype) if dtype in _HALVES else found]

        return self.once((scope.id, name, dtype, *parts), make)[0]

    def results(self, scope: Scope, index: int) -> list[Envelope]:
        node, op, facts = scope.bound_nodes[index], scope.op(index), scope.steps[index].results
        if not facts:
            return []
        operands, narrowed = self.operands(scope, op, node.inputs)
        is_half = op.rounding in _HALVES
        sums = self.accumulate if is_half and self.accumulate else dtypes.FLOAT
        if all(known.is_constant for known in facts):
            found = [self.constant(scope, name) for name in node.outputs]
        elif op.entry.random or not op.schema or op.operands != scope.steps[index].operands:
            found = [self.opaque(scope, name) for name in node.outputs]
        else:
            step = ProofStep(op, operands, [known.shape for known in facts], sums)
            own = op.entry.random_in_training and (scope.id, node.outputs)
            key = (node.key, own, op.version, op.environment.precision, sums, op.operands, facts, *operands)
            found = self.once(key, lambda: result_envelopes(step, facts))
        self.judge(scope, index, op, found, narrowed)
        return found

    def operands(self, scope: Scope, op: OpContext, names: Sequence[str]) -> tuple[list[Envelope], float]:
        """Also gives the largest magnitude that `precision` rounds on the way in."""
        found, narrowed = [self.read(scope, name) for name in names], 0.0
        half = op.environment.precision
        for slot, name in enumerate(names[: len(op.value_operands)] if half else ()):
            own = self.proof.envelope(scope, name)
            if op[slot].dtype != dtypes.FLOAT or op.entry.reads_sizes:
                continue
            if name in scope.wide:
                found[slot] = self.rounded(own, half)
            if name in scope.wide or op[slot].is_constant or own.stored:
                narrowed = max(narrowed, own.peak)
        return found, narrowed

    def rounded(self, wide: Envelope, half: int) -> Envelope:
        return self.once((half, wide), lambda: [converted(wide, dtypes.FLOAT, half)])[0]

    def judge(self, scope: Scope, index: int, op: OpContext, found: list[Envelope], narrowed: float) -> None:
        names = scope.graph.nodes[index].outputs
        # An op that nothing is known of is taken to work in its operands' type.
        given = (op.environment.effective(known.dtype) for known in op.operands)
        assumed = next((dtype for dtype in given if dtype in _HALVES), dtypes.UNDEFINED)
        results = [
            Unproven(scope, index, name, max(each.peak, each.inner, narrowed), dtype)
            for name, each, own in zip(names, found, op.dtypes, strict=True)
            if name and (dtype := op.environment.effective(own) or assumed) in _HALVES
        ]
        self.proof.half_ops += bool(results)
        failed = [each for each in results if each.bound >= overflow_at(each.dtype)]
        self.proof.failed += failed[:1]
