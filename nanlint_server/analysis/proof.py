"""A second walk, over envelopes, that proves which half-precision ops cannot overflow.

It reads every weight, so nothing on a keystroke's path calls it. Each op is judged on the assumption that
none before it overflowed. Where no op is left unproven, none does.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.analysis.walk import Stopped
from nanlint_server.errors import NanlintError
from nanlint_server.facts.bounds import Bounds, finite_of, hull, point
from nanlint_server.facts.envelopes import Envelope, Intervals, intervals_of, overflow_at
from nanlint_server.facts.fact import Fact
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Value
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.common.elementwise_envelopes import converted
from nanlint_server.ops.common.stored_envelopes import constant_envelope
from nanlint_server.ops.enveloping import result_envelopes
from nanlint_server.ops.op_context import OpContext
from nanlint_server.ops.proof_step import ProofStep
from nanlint_server.ops.registry import NOTHING_KNOWN
from nanlint_server.ops.resolved import is_constant


class Unproven(NamedTuple):
    """A half op that is not proven to fit. `bound` is on its result, or on something inside it."""

    scope: Scope
    index: int  # type: ignore[assignment]
    name: str
    bound: float
    dtype: int
    in_sum: bool = False  # the bound is that of a float16 sum inside it


class ProofMemo:
    """Keeps the work of one proof for the next, which then only redoes what an edit reaches."""

    def __init__(self) -> None:
        self.known: dict[Hashable, list[Envelope]] = {}
        self.weights: object = None  # a file that is written anew gets another reader


@dataclass
class Proof:
    envelopes: dict[Scope, dict[str, Envelope]] = field(default_factory=dict)
    half_ops: int = 0
    failed: list[Unproven] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # nanlint's own bugs, each of which cost an op its bound

    def envelope(self, scope: Scope, name: str) -> Envelope:
        return self.envelopes.get(scope, {}).get(name) or _of_fact(scope.fact(name))

    def bounds(self, scope: Scope, name: str) -> Bounds:
        return self.envelope(scope, name).bounds

    def unproven(self) -> list[Unproven]:
        return self.failed


def prove(analysis: Analysis, memo: ProofMemo | None = None, stop: Callable[[], bool] | None = None) -> Proof:
    """Raises Stopped."""
    walk = _ProofWalk(analysis, memo or ProofMemo(), stop)
    with np.errstate(all="ignore"):
        walk.walk(analysis.root, {})
    walk.memo.known = walk.used
    return walk.proof


def _of_fact(known: Fact) -> Envelope:
    return Envelope(intervals_of(known.bounds))


def _may_hold_meant_inf(known: Fact) -> bool:
    return any(taint.origin.intended for taint in known.taints)


def _is_in_sum(op: OpContext, result: Envelope) -> bool:
    return op.sums_in_half and result.inner >= overflow_at(dtypes.FLOAT16) and result.inner > result.peak


def _read_again(weights: Callable[[Tensor], Array | None], tensor: Tensor) -> Array:
    with suppress(NanlintError):
        if (elements := weights(tensor)) is not None:
            return elements
    raise Stopped  # its file has changed since the analysis


class _ProofWalk:
    def __init__(self, analysis: Analysis, memo: ProofMemo, stop: Callable[[], bool] | None) -> None:
        self.weights, self.ranges = analysis.assumptions.weights, analysis.assumptions.ranges
        self.defaults = analysis.model.defaults()
        self.memo, self.stop = memo, stop
        if memo.weights is not self.weights:
            memo.known, memo.weights = {}, self.weights
        # Constants and inputs. No op is judged for them, so an Inf in one cannot be assumed away.
        self.unjudged: set[Envelope] = set()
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
        replaced = {value.name for value in scope.graph.inputs} if scope.parent else self.defaults
        for name, tensor in scope.graph.initializers.items():
            if name not in replaced:
                found[name] = self.constant(scope, name, tensor)
                self.unjudged.add(found[name])
        for value in () if scope.parent else scope.graph.inputs:
            self.unjudged.add(found.setdefault(value.name, self.input(scope, value)))
        children: dict[int, list[Scope]] = {}
        for child in scope.children:
            children.setdefault(child.holder, []).append(child)
        returned = {value.name for value in scope.graph.outputs}
        for index, node in enumerate(scope.bound_nodes):
            if self.stop and self.stop():
                raise Stopped
            if index in children:
                results = self.holder(scope, index, children[index])
            elif is_constant(node) and len(node.outputs) == 1:
                results = [self.constant(scope, node.outputs[0], node.attributes.values.get("value"))]
                self.unjudged.update(results)
                if node.outputs[0] in returned:
                    self.judge_rounding(scope, index, self.rounded_away(scope, node.outputs[0], results[0]))
            else:
                results = self.results(scope, index)
            found.update((name, each) for name, each in zip(node.outputs, results, strict=False) if name)

    def elements(self, tensor: object) -> Array | None:
        if not isinstance(tensor, Tensor):
            return None
        try:
            return self.weights(tensor) if tensor.external and self.weights else tensor.array()
        except NanlintError:  # `bad-weights` says so
            return None

    def constant(self, scope: Scope, name: str, tensor: object = None) -> Envelope:
        known, dtype = scope.fact(name), scope.rounding(name)
        elements = self.elements(tensor) if known.elements is None else known.elements
        if elements is None:
            return self.opaque(scope, name)
        read, source = None, known.is_constant or tensor
        if isinstance(source, Tensor) and source.external and self.weights:
            # The memo outlives the proof, and an array in it would keep the file mapped.
            read = partial(_read_again, self.weights, source)
            source = tuple(source.external.items())
        return self.once((known, dtype, source), lambda: [constant_envelope(known, elements, dtype, read)])[0]

    def input(self, scope: Scope, value: Value) -> Envelope:
        """The walk cuts a stated range to what `precision` holds, which would hide that it does not fit."""
        known, dtype = scope.fact(value.name), scope.rounding(value.name)
        ends = [end for end in self.ranges.get(value.public_name, ()) if math.isfinite(end)]
        if dtype == known.dtype or max(map(abs, ends), default=0) < overflow_at(dtype):
            return self.opaque(scope, value.name)
        stated = intervals_of(hull([known.bounds, *map(point, ends)]))
        return self.once((value.name, known, *ends), lambda: [Envelope(stated)])[0]

    def opaque(self, scope: Scope, name: str) -> Envelope:
        """A value of which only the fact is known."""
        known = scope.fact(name)
        return self.once((scope.id, name, known), lambda: [_of_fact(known)])[0]

    def read(self, scope: Scope, name: str) -> Envelope:
        """A value that did not overflow."""
        found = self.proof.envelopes[scope].get(name) or self.opaque(scope, name)
        dtype = scope.rounding(name)
        if dtype not in dtypes.HALVES or found.peak < overflow_at(dtype):
            return found
        if found in self.unjudged or (not found.masked and _may_hold_meant_inf(scope.fact(name))):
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
        if taken:
            passed = [(scope, name) for name in node.inputs]
            passed += [(child, value.name) for child in taken for value in child.graph.outputs]
            sizes = (
                self.rounded_away(owner, name, self.proof.envelope(owner, name)) for owner, name in passed
            )
            self.judge_rounding(scope, index, max(sizes, default=0.0))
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
            return [converted(found, dtypes.FLOAT, dtype) if dtype in dtypes.HALVES else found]

        return self.once((scope.id, name, dtype, *parts), make)[0]

    def results(self, scope: Scope, index: int) -> list[Envelope]:
        node, op, facts = scope.bound_nodes[index], scope.op(index), scope.steps[index].results
        if not facts:
            return []
        operands, narrowed = self.operands(scope, op, node.inputs)
        if all(known.is_constant for known in facts) and all(node.outputs):
            found = [self.constant(scope, name) for name in node.outputs]
        elif op.entry.random or op.entry is NOTHING_KNOWN or op.operands != scope.steps[index].operands:
            found = [self.opaque(scope, name) for name in node.outputs]
        else:
            step = ProofStep(op, operands, [known.shape for known in facts])
            own = op.entry.random_in_training and (scope.id, node.outputs)
            key = (
                node.operation,
                own,
                op.version,
                op.environment.precision,
                step.sums,
                op.operands,
                facts,
                *operands,
            )
            try:
                found = self.once(key, lambda: result_envelopes(step, facts))
            except Stopped:
                raise
            except Exception as error:
                self.proof.errors.append(internal_error(f"the proof of `{node.spelling}`", error))
                found = [replace(_of_fact(known), inner=math.inf) for known in facts]
        self.judge(scope, index, op, found, narrowed)
        return found

    def operands(self, scope: Scope, op: OpContext, names: Sequence[str]) -> tuple[list[Envelope], float]:
        """Also gives the largest magnitude that `precision` rounds on the way in."""
        found, narrowed = [self.read(scope, name) for name in names], 0.0
        half = op.environment.precision
        for slot, name in enumerate(names[: len(op.value_operands)] if half else ()):
            if op[slot].dtype != dtypes.FLOAT or op.entry.reads_sizes:
                continue
            own = self.proof.envelopes[scope].get(name) or self.opaque(scope, name)
            narrowed = max(narrowed, self.rounded_away(scope, name, own))
            if name in scope.wide:
                found[slot] = self.rounded(own, half)
        return found, narrowed

    def rounded_away(self, scope: Scope, name: str, own: Envelope) -> float:
        """The magnitude of a float32 value that `precision` rounds without any op's doing, or else 0."""
        known = scope.fact(name)
        if known.dtype != dtypes.FLOAT or not (name in scope.wide or own in self.unjudged):
            return 0.0
        # An Inf that is written as one is no overflow.
        is_meant = (
            name not in scope.wide and known.taints and all(each.origin.intended for each in known.taints)
        )
        return 0.0 if is_meant else own.peak

    def judge_rounding(self, scope: Scope, index: int, size: float) -> None:
        """For a node that does no arithmetic in a half type. It counts only if what it rounds overflows."""
        node = scope.bound_nodes[index]
        half = 0 if scope.kept.holds(node) else scope.precision
        if half and size >= overflow_at(half):
            self.proof.half_ops += 1
            self.proof.failed.append(Unproven(scope, index, next(filter(None, node.outputs), ""), size, half))

    def rounded(self, wide: Envelope, half: int) -> Envelope:
        return self.once((half, wide), lambda: [converted(wide, dtypes.FLOAT, half)])[0]

    def judge(self, scope: Scope, index: int, op: OpContext, found: list[Envelope], narrowed: float) -> None:
        names = scope.graph.nodes[index].outputs
        # An op that nothing is known of is taken to work in its operands' type.
        given = (op.environment.effective(known.dtype) for known in op.operands)
        assumed = next((dtype for dtype in given if dtype in dtypes.HALVES), dtypes.UNDEFINED)
        results = [
            Unproven(scope, index, name, max(each.peak, each.inner, narrowed), dtype, _is_in_sum(op, each))
            for name, each, own in zip(names, found, op.dtypes, strict=True)
            if name and (dtype := op.environment.effective(own) or assumed) in dtypes.HALVES
        ]
        if not results:
            self.judge_rounding(scope, index, narrowed)
        self.proof.half_ops += bool(results)
        failed = [each for each in results if each.bound >= overflow_at(each.dtype)]
        self.proof.failed += failed[:1]
