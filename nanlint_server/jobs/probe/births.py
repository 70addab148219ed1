"""Which ops the real weights still allow to give birth to a NaN or Inf.

The proof bounds each value as long as nothing before it overflowed, and says nothing of NaN. So each op is
inferred again from those bounds, and whatever follows an op that may fail is marked as resting on it.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from nanlint_server.analysis.proof import Proof
from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import Bounds, finite_of, fitted
from nanlint_server.facts.envelopes import overflow_at
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.jobs.probe.risks import Outlook, only_grows
from nanlint_server.ops.infer import infer


class _Value(NamedTuple):
    bounds: Bounds  # if no op fails
    in_doubt: bool = False  # a fault may have reached it
    after_overflow: bool = False  # the proof's bounds may not hold, even where the fault was made finite


def outlooks(root: Scope, proof: Proof) -> dict[tuple[Scope, int], Outlook]:
    walk = _BirthWalk(proof)
    with np.errstate(all="ignore"):
        walk.walk(root, {})
    return walk.outlooks


def _is_number(known: Fact, bounds: Bounds) -> bool:
    """Whether it is surely no NaN or Inf."""
    return bounds.finite or (bool(known.dtype) and known.dtype not in dtypes.FLOATS)


class _BirthWalk:
    def __init__(self, proof: Proof) -> None:
        self.proof = proof
        self.unproven = {(each.scope, each.index) for each in proof.unproven()}
        self.outlooks: dict[tuple[Scope, int], Outlook] = {}

    def walk(
        self, scope: Scope, given: Mapping[str, _Value], after_overflow: bool = False
    ) -> dict[str, _Value]:
        values = {name: self.by_fact(scope, name, after_overflow) for name in scope.declarations} | dict(
            given
        )
        children: dict[int, list[Scope]] = {}
        for child in scope.children:
            children.setdefault(child.holder, []).extend([child] * child.taken)
        for index, node in enumerate(scope.bound_nodes):
            read = {name: values.get(name) or self.by_fact(scope, name) for name in node.reads() if name}
            if index in children:
                results = self.of_holder(scope, index, children[index], read)
            else:
                results = self.of_op(scope, index, read)
            values.update(zip(node.outputs, results, strict=False))
        return values

    def by_fact(self, scope: Scope, name: str, after_overflow: bool = False) -> _Value:
        known = scope.fact(name)
        return _Value(known.bounds, not _is_number(known, known.bounds), after_overflow)

    def of_holder(
        self, scope: Scope, index: int, children: list[Scope], read: dict[str, _Value]
    ) -> Iterable[_Value]:
        node, after_overflow = scope.graph.nodes[index], any(each.after_overflow for each in read.values())
        for child in children:
            if child.is_call:
                pairs = zip(child.graph.inputs, node.inputs, strict=False)
                inner = self.walk(child, {value.name: read[name] for value, name in pairs if name})
                return [inner.get(out.name) or self.by_fact(child, out.name) for out in child.graph.outputs]
            inner = self.walk(child, {name: read[name] for name in child.graph.free_names}, after_overflow)
            after_overflow |= any(each.after_overflow for each in inner.values())
        return [self.by_fact(scope, name, after_overflow) for name in node.outputs]

    def of_op(self, scope: Scope, index: int, read: dict[str, _Value]) -> Iterable[_Value]:
        node, op, facts = scope.bound_nodes[index], scope.op(index), scope.steps[index].results
        sources = {} if op.entry.reads_sizes else read
        in_doubt = any(each.in_doubt for each in sources.values())
        after_overflow = any(each.after_overflow for each in sources.values())
        gets_numbers = all(_is_number(scope.fact(name), each.bounds) for name, each in sources.items())
        may_fail = is_unproven = (scope, index) in self.unproven
        results = []
        for slot, (name, known) in enumerate(zip(node.outputs, facts, strict=False)):
            bounds, fails = known.bounds, bool(name) and not _is_number(known, known.bounds)
            if name and known.dtype in dtypes.ARITHMETIC_FLOATS and not known.is_constant:
                bounds = self.again(scope, index, read)[slot].bounds if fails else bounds
                # A sum of numbers is NaN only by way of an overflow.
                grows = gets_numbers and (only_grows(op) or not bounds.nan)
                fails = not (bounds.finite or (grows and self.fits(scope, name, scope.rounding(name))))
                # A fault that is born here is taken not to be, but a mask's -Inf goes on.
                is_masked = not gets_numbers and bounds.low == -math.inf
                bounds = self.narrowed(scope, name, bounds)
                bounds = bounds._replace(low=-math.inf) if is_masked else bounds
            fails = fails or self.overflows_when_read(scope, name)
            may_fail = may_fail or fails
            is_spoiled = (in_doubt or fails) and not _is_number(known, scope.narrowest(name).bounds)
            results.append(_Value(bounds, is_spoiled, after_overflow or is_unproven))
        self.outlooks[scope, index] = Outlook(may_fail, in_doubt or after_overflow)
        return results

    def overflows_when_read(self, scope: Scope, name: str) -> bool:
        """A kept result is rounded for a reader that is not kept."""
        wide = scope.wide.get(name)
        is_rounded = wide is not None and wide.rounding is not None
        return is_rounded and not (
            scope.narrowest(name).bounds.finite or self.fits(scope, name, scope.precision)
        )

    def again(self, scope: Scope, index: int, read: dict[str, _Value]) -> tuple[Fact, ...]:
        node, op = scope.bound_nodes[index], scope.op(index)

        def tightened(name: str, known: Fact) -> Fact:
            if not name or known.is_constant or known.container or known.dtype not in dtypes.FLOATS:
                return known
            bounds = fitted(read[name].bounds, op.environment.effective(known.dtype))
            return (
                known.replace(bounds=bounds, taints=(), clean=None)
                if bounds.finite
                else known.replace(bounds=bounds)
            )

        operands = tuple(map(tightened, node.inputs, scope.steps[index].operands))
        return tuple(infer(node, operands, op.environment, scope.id).results)

    def fits(self, scope: Scope, name: str, dtype: int) -> bool:
        envelope = self.proof.envelope(scope, name)
        return envelope.bounds.finite and max(envelope.peak, envelope.inner) < overflow_at(dtype)

    def narrowed(self, scope: Scope, name: str, bounds: Bounds) -> Bounds:
        every = (bounds, self.proof.bounds(scope, name), finite_of(scope.rounding(name)))
        low, high = max(each.low for each in every), min(each.high for each in every)
        # Nothing is left where the op fails on every input.
        return Bounds(low, high, False) if low <= high else every[-1]
