"""Which ops stay in float32 whatever their range, and why."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum

from nanlint_server.facts.bounds import magnitude
from nanlint_server.facts.envelopes import Envelope
from nanlint_server.ir import dtypes
from nanlint_server.jobs.halve.dataflow import Dataflow, FloatOp
from nanlint_server.jobs.halve.poles import has_margin, poles_of
from nanlint_server.jobs.parity.precisions import quantizes
from nanlint_server.ops.common.exactness import exact_integers
from nanlint_server.ops.onnx.products import weighted_terms
from nanlint_server.transforms.half_forms import half_form, is_mapped
from nanlint_server.transforms.schema import refused_slots


class Reason(StrEnum):
    ASKED = "asked for"
    UPCAST = "widened by the model"
    NO_HALF_FORM = "no half form"
    POSITIONS = "index or position arithmetic"
    NORM = "norm statistics"
    TINY = "epsilon or tiny weight"
    POLE = "near a pole"
    LONG_SUM = "long sum"
    MASK = "mask"
    RANGE = "may overflow"
    SUM = "its sum may not fit"
    ACCURACY = "accuracy"
    CASTS = "saves casts"


def half_slots(op: FloatOp, dtype: int) -> set[int] | None:
    """The operands that an op reads in the half type if it works in that. None if it cannot."""
    node, context = op.node, op.context
    results = [slot for slot, name in enumerate(node.outputs) if name in op.results]
    refused = refused_slots(node, op.scope.opsets, dtype, list(op.operands), results)
    is_opaque = op.entry.control or op.entry.random or op.entry.quantization
    if refused is None or refused[1] or is_opaque or is_mapped(op.scope):
        return None
    slots = op.operands.keys() - refused[0]
    facts = [op.scope.fact(name) for name in node.outputs if name]
    if op.entry.casts and not op.results:
        return slots
    if not all(fact.dtype for fact in facts) or (op.operands and not slots):
        return None
    return slots if half_form(node, op.scope.opsets, dtype, context.operands, facts, lambda x: x) else None


class Reasons:
    """`found` has the first reason for each op. With `half_sums`, a half op sums in float16."""

    def __init__(
        self,
        flow: Dataflow,
        envelope: Callable[[str], Envelope],
        dtype: int,
        half_sums: bool,
        kept: Mapping[str, Reason],
    ) -> None:
        self.flow, self.envelope, self.dtype = flow, envelope, dtype
        self.info = dtypes.FLOATS[dtype]
        self.found: dict[FloatOp, Reason] = {}
        self.slots = {op: slots for op in flow.ops if (slots := half_slots(op, dtype)) is not None}
        self.data = self._data()
        for op in flow.ops:
            weights = (name for name in op.operands.values() if name in flow.constants)
            if asked := next(filter(None, map(kept.get, (*op.node.outputs, *weights))), None):
                self.found[op] = asked
        self.keep((op for op in flow.ops if op not in self.slots), Reason.NO_HALF_FORM)
        self.keep_norms()
        self.keep_positions()
        self.keep_tiny_numbers()
        if half_sums:
            self.keep(filter(_has_long_sum, flow.ops), Reason.LONG_SUM)

    def keep(self, ops: Iterable[FloatOp], reason: Reason) -> None:
        for op in ops:
            self.found.setdefault(op, reason)

    def keep_value(self, name: str, reason: Reason) -> None:
        """So that it is never rounded."""
        self.keep([*filter(None, [self.flow.makers.get(name)]), *self.flow.readers[name]], reason)

    def _data(self) -> set[str]:
        """The values that depend on a float input, a table or a product with weights."""
        flow = self.flow
        found = flow.scopes.keys() - flow.constants.keys() - flow.makers.keys()
        for op in flow.ops:
            is_source = (
                (flow.is_heavy(op) and weighted_terms(op.context) != 1)
                or op not in self.slots
                or _reads_quantized(op)
            )
            if is_source or not found.isdisjoint(op.operands.values()):
                found.update(op.results)
        return found

    def leading_to(self, names: Iterable[str]) -> Iterator[FloatOp]:
        """The light ops that work out these values, back to an activation that other ops read too."""
        flow, pending = self.flow, list(names)
        seen = set(pending)
        for name in pending:
            maker = flow.makers.get(name)
            if maker is None or (flow.is_heavy(maker) and name in self.data):
                continue
            yield maker
            for operand in maker.operands.values():
                is_own = len(flow.readers[operand]) == 1 or self.envelope(operand).bounds.low >= 0
                if operand not in seen and (is_own or operand not in self.data):
                    seen.add(operand)
                    pending.append(operand)

    def keep_norms(self) -> None:
        for op in self.flow.ops:
            size = self.envelope(op.name).size if op.name in op.results else None
            if size and size.axes:
                self.keep_value(op.name, Reason.NORM)
                squares = (each for each in self.flow.sources(op) if self.envelope(each.results[0]).size)
                self.keep(squares, Reason.NORM)

    def keep_positions(self) -> None:
        flow, counted = self.flow, set[str]()
        for op in flow.ops:
            entry, first = op.entry, op.context[0]
            is_whole = entry.casts and first.dtype in dtypes.INTEGERS and magnitude(first.bounds) > 1
            if is_whole and _reads_quantized(op):
                continue
            derived = not counted.isdisjoint(op.operands.values()) and self.data.isdisjoint(op.results)
            if is_whole or entry.counts or derived:
                counted.update(op.results)
            makes_index = entry.casts and op.context.dtypes[0] in dtypes.INTEGERS.keys() - {dtypes.BOOL}
            if derived or makes_index or entry.counts or entry.needs_digits or entry.sized_by_data:
                self.keep([op, *self.leading_to(op.operands.values())], Reason.POSITIONS)
        for name in counted:
            if self.envelope(name).peak > exact_integers(self.dtype):
                self.keep_value(name, Reason.POSITIONS)

    def keep_tiny_numbers(self) -> None:
        """A half type loses them, and what was only near a pole is then on it."""
        normal = self.info.smallest_normal
        for constant in self.flow.constants:
            if 0 < self.envelope(constant).peak < normal:
                self.keep(self.flow.readers[constant], Reason.TINY)
        for op, name, hazard in poles_of(self.flow):
            if not has_margin(hazard, self.envelope(name).bounds, self.info):
                self.keep([op, *self.leading_to([name])], Reason.POLE)


def _reads_quantized(op: FloatOp) -> bool:
    """Whether it is a cast of integers that stand for floats."""
    maker = op.scope.producer(op.node.inputs[0]) if op.entry.casts else None
    return maker is not None and quantizes(maker)


def _has_long_sum(op: FloatOp) -> bool:
    """Past this many equal terms, a running float16 sum stands still."""
    summing = op.entry.summing if op.results and op.context.may_sum_in_half else None
    return summing is not None and summing.terms(op.context) > exact_integers(dtypes.FLOAT16)
