"""The weight-aware bounds of a linted file. It is imported only for a file that needs them."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from nanlint_server.analysis.proof import Proof, ProofMemo, Unproven, prove
from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.analysis.walk import Stopped
from nanlint_server.facts.bounds import ANYTHING, Bounds
from nanlint_server.facts.fact import Fact
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import FLOAT16
from nanlint_server.lint.half_fit import FirstUnproven, HalfFit
from nanlint_server.lint.influence import downstream, inputs_behind, outermost
from nanlint_server.lint.report import Report


class ValueBound(NamedTuple):
    bounds: Bounds
    unproven: Unproven | None  # its op, if that is not proven to fit
    is_conditional: bool  # it holds only if some unproven op before it does not overflow
    is_masked: bool  # it may also hold a -Inf that the model means


class FileProver:
    """For one file, version after version. A later proof redoes only what has changed."""

    def __init__(self) -> None:
        self._memos: dict[int, ProofMemo] = {}  # by the graph's place in the file

    def prove(self, report: Report, stop: Callable[[], bool] | None = None) -> "FileProof":
        """Raises Stopped. After any other failure, nothing counts as proven."""
        self._memos = {place: self._memos.get(place) or ProofMemo() for place in range(len(report.analyses))}
        try:
            pairs = zip(report.analyses, self._memos.values(), strict=True)
            return FileProof(report, {each: prove(each, memo, stop=stop) for each, memo in pairs})
        except Stopped:
            raise
        except Exception as error:
            self._memos = {}
            is_memory = isinstance(error, MemoryError)
            failure = "the proof ran out of memory" if is_memory else internal_error("the proof", error)
            return FileProof(report, {}, failure)


class FileProof:
    def __init__(self, report: Report, proofs: Mapping[Analysis, Proof], failure: str = "") -> None:
        self._report = report
        self._proofs = proofs
        self._unproven = {
            each: list(_half_ops(each)) if failure else proofs[each].unproven() for each in report.analyses
        }
        self.fit = self._fit(failure)

    def bound(self, scope: Scope, name: str) -> ValueBound:
        analysis = next(each for each in self._report.analyses if scope in each.scopes)
        proof = self._proofs.get(analysis)
        index = scope.producers.get(name, -1)
        return ValueBound(
            proof.bounds(scope, name) if proof else ANYTHING,
            self._by_place.get((scope, index)),
            self._is_conditional(analysis, scope, index),
            proof is not None and proof.envelope(scope, name).masked,
        )

    def _is_conditional(self, analysis: Analysis, scope: Scope, index: int) -> bool:
        top, place = outermost(scope, index)
        if top is not analysis.root:
            return bool(self._unproven[analysis])
        holds_one = scope is not top and place in self._doubted[analysis]
        return holds_one or place in self._after_doubt[analysis]

    @cached_property
    def _by_place(self) -> dict[tuple[Scope, int], Unproven]:
        return {(op.scope, op.index): op for ops in self._unproven.values() for op in ops}

    @cached_property
    def _doubted(self) -> dict[Analysis, set[int]]:
        """The nodes of each main graph that are unproven, or that hold or call one which is."""
        places = {each: [outermost(op.scope, op.index) for op in ops] for each, ops in self._unproven.items()}
        return {each: {index for top, index in found if top is each.root} for each, found in places.items()}

    @cached_property
    def _after_doubt(self) -> dict[Analysis, set[int]]:
        return {each: downstream(each.root, nodes) for each, nodes in self._doubted.items()}

    def _fit(self, failure: str) -> HalfFit:
        analyses = self._report.analyses
        unproven = [op for ops in self._unproven.values() for op in ops]
        typed = unproven or [op for each in analyses for op in _half_ops(each)]
        inputs = [(each, value) for each in analyses for value in each.model.graph.inputs]
        behind = {each: inputs_behind(each.root, nodes) for each, nodes in self._doubted.items()}
        ranged = [value.public_name for each, value in inputs if value.public_name in each.assumptions.ranges]
        reaching = (value.public_name for each, value in inputs if value.name in behind[each])
        return HalfFit(
            ops=len(unproven) if failure else sum(proof.half_ops for proof in self._proofs.values()),
            unproven=len(unproven),
            dtypes=tuple(sorted({op.dtype for op in typed})),
            first=self._first(unproven[0]) if unproven and not failure else None,
            untyped=sum(place not in self._by_place for each in analyses for place in _untyped(each)),
            ranged=tuple(dict.fromkeys(ranged)),
            unranged=tuple(dict.fromkeys(name for name in reaching if name not in ranged and not failure)),
            has_open_sizes=any(_has_open_size(each.root.fact(value.name)) for each, value in inputs),
            failure=failure or next((error for each in self._proofs.values() for error in each.errors), ""),
            half_sums=next((each.assumptions.half_sums for each in analyses if _sums_in_half(each)), ""),
        )

    def _first(self, op: Unproven) -> FirstUnproven:
        site = op.scope.site(op.index)
        line = self._report.parsed.line_number(site)
        return FirstUnproven(site.item.value, op.bound, op.dtype, line, op.in_sum)


def _has_open_size(known: Fact) -> bool:
    return known.shape is None or not all(isinstance(size, int) for size in known.shape)


def _results(analysis: Analysis) -> Iterator[tuple[Scope, int, list[str]]]:
    for scope in analysis.scopes:
        for index, node in enumerate(scope.graph.nodes if scope.taken else ()):
            yield scope, index, list(filter(None, node.outputs))


def _half_ops(analysis: Analysis) -> Iterator[Unproven]:
    """Each op with a half result, as if nothing were known of it."""
    for scope, index, names in _results(analysis):
        if half := next((name for name in names if scope.rounding(name) in dtypes.HALVES), None):
            yield Unproven(scope, index, half, math.inf, scope.rounding(half))


def _sums_in_half(analysis: Analysis) -> bool:
    return bool(analysis.assumptions.half_sums) and any(op.dtype == FLOAT16 for op in _half_ops(analysis))


def _untyped(analysis: Analysis) -> Iterator[tuple[Scope, int]]:
    for scope, index, names in _results(analysis):
        if names and not any(scope.fact(name).dtype for name in names):
            yield scope, index
