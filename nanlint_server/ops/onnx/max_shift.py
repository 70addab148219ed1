"""The stable form of any quotient or logarithm of sums of `Exp`.

Each value on the way is written as `factor * Exp(exponent)`, and that `Exp` is never formed. A sum takes the
largest exponent of its terms, a quotient subtracts two exponents, and a logarithm adds one. Every step is an
identity, so masks, weights and epsilons keep their meaning.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from nanlint_server.facts.bounds import has_zero, point
from nanlint_server.ir import dtypes
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.common.moves import adds_zeros, moved_operands
from nanlint_server.ops.entry import Role
from nanlint_server.ops.onnx.formulas import (
    BROADCASTING_MAX,
    Rows,
    Term,
    as_type,
    call,
    in_place_of,
    inverts,
    is_float_cast,
    lines_up,
    made_by,
    reduction,
    rows_of,
)
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.rewrites import SELECT, Neighbourhood, Replacement, StableForm, is_standard

# The most values that are looked at for one formula, and after one `Exp`.
_MOST_VALUES = 48
# The exponent of a masked element. It leaves room for a maximum to be subtracted.
_HALF_MASKED, _WIDE_MASKED = -16000.0, -1e30
_HINT = "a sum of `Exp` overflows or vanishes unless the maximum is subtracted first"
_MASKED_HINT = "subtract the maximum of the unmasked scores before `Exp`, and leave no row fully masked"


class _Split(NamedTuple):
    """A value as `factor * Exp(exponent)`. The two broadcast to its shape, and either may have it."""

    factor: Term | None  # None for 1
    exponent: Term
    full_factor: bool = False
    full_exponent: bool = True


class _Splitter:
    """Splits the values that one formula reads, all in one type, and notes the nodes that it passed."""

    def __init__(self, last: Neighbourhood, dtype: int) -> None:
        self.last, self.dtype = last, dtype
        self.passed: list[Neighbourhood] = []
        self.rows: list[Rows] = []
        self.sums = self.masks = self.divides = False
        self._left = _MOST_VALUES

    def split(self, name: str) -> _Split | None:
        self._left -= 1
        near = self.last.maker(name) if self._left > 0 else None
        if near is None or near.node.domain or len(near.node.outputs) != 1 or not near.node.inputs:
            return None
        is_float = near.fact(name).dtype in dtypes.ARITHMETIC_FLOATS
        found = self._result(near) if is_float and near.op.version >= BROADCASTING_MAX else None
        self.passed += [near] if found else []
        return found

    def _result(self, near: Neighbourhood) -> _Split | None:
        op, inputs, entry = near.node.op, near.node.inputs, entry_of(near.node)
        if op == "Exp":
            return _Split(None, self._plain(inputs[0]))
        if is_float_cast(near):
            return self.split(inputs[0])
        if entry.role(0) & (Role.TERM | Role.FLOOR) or (op == "Clip" and not any(inputs[2:])):
            return self._added("Max" if op == "Clip" else op, inputs[:2] if op == "Clip" else inputs)
        if op in ("Mul", "Div") and len(inputs) == 2:
            return self._product(op, *inputs)
        if op == SELECT and len(inputs) == 3:
            return self._selected(*inputs)
        if op == "MatMul" and len(inputs) == 2:
            return self._matrix_product(near)
        if entry.axes and Role.FACTOR in entry.role(0):
            return self._reduced(near)
        is_move = entry.move and moved_operands(near.op) == [0] and not adds_zeros(near.op)
        return self._moved(near) if is_move else None

    def _plain(self, name: str) -> Term:
        return as_type(name, self.last.fact(name).dtype, self.dtype)

    @property
    def _masked(self) -> float:
        is_half = self.last.op.environment.effective(self.dtype) == dtypes.FLOAT16
        return _HALF_MASKED if is_half else _WIDE_MASKED

    def _floored(self, peak: Term) -> Term:
        """The maximum of scores that are all -Inf must not be subtracted from them."""
        scores = (near.op[0] for near in self.passed if near.node.op == "Exp")
        is_needed = any(known.bounds.low == -inf for known in scores)
        return call("Max", self.dtype, peak, self._masked) if is_needed else peak

    def over(self, value: _Split, peak: Term) -> Term:
        """The value divided by `Exp(peak)`."""
        if value.exponent == peak and value.factor and value.full_factor:
            return value.factor
        power = call("Exp", self.dtype, call("Sub", self.dtype, value.exponent, peak))
        return call("Mul", self.dtype, power, value.factor) if value.factor else power

    def _expanded(self, part: Term, other: Term | None, is_full: bool) -> Term:
        if is_full or other is None:
            return part
        return call("Expand", self.dtype, part, call("Shape", self.dtype, other))

    def _exponents(self, value: _Split) -> Term:
        return self._expanded(value.exponent, value.factor, value.full_exponent)

    def _added(self, op: str, names: tuple[str, ...]) -> _Split | None:
        found, terms = [self.split(name) for name in names], []
        if len(names) < 2 or not any(found):
            return None
        for name, term in zip(names, found, strict=True):
            # An epsilon is one more term, so it shrinks with the others and can be the largest itself.
            if term is None and not self.last.fact(name).bounds.low > 0:
                return None
            terms.append(term or _Split(None, call("Log", self.dtype, self._plain(name))))
        exponents = list(dict.fromkeys(term.exponent for term in terms))
        peak = call("Max", self.dtype, *exponents) if len(exponents) > 1 else exponents[0]
        peak = self._floored(peak) if all(found) else peak
        self.sums = True
        total = call(op, self.dtype, *(self.over(term, peak) for term in terms))
        return _Split(total, peak, True, all(term.full_exponent for term in terms))

    def _product(self, op: str, first: str, second: str) -> _Split | None:
        left, right = self.split(first), self.split(second)
        if left and right:
            self.divides |= op == "Div"
            factor = call(op, self.dtype, left.factor or 1.0, right.factor) if right.factor else left.factor
            exponent = call("Sub" if op == "Div" else "Sum", self.dtype, left.exponent, right.exponent)
            return _Split(factor, exponent, False, left.full_exponent and right.full_exponent)
        value, name = (left, second) if left or op == "Div" else (right, first)
        if value is None:
            return None
        weight, known = self._plain(name), self.last.fact(name)
        factor = call(op, self.dtype, value.factor or 1.0, weight) if value.factor or op == "Div" else weight
        if op == "Div" or not has_zero(known.bounds):
            return _Split(factor, value.exponent, False, value.full_exponent and known.shape == ())
        # A masked score must not be the maximum, or all the others could vanish beside it.
        self.masks |= known.bounds.low >= 0
        size = weight if known.bounds.low >= 0 else call("Abs", self.dtype, weight)
        counts = call("Greater", self.dtype, size, 0.0)
        exponent = call(SELECT, self.dtype, counts, value.exponent, self._masked)
        return _Split(factor, exponent, False, value.full_exponent)

    def _selected(self, condition: str, *choices: str) -> _Split | None:
        zeros = [self.last.fact(name).bounds == point(0) for name in choices]
        if zeros.count(True) != 1 or not (value := self.split(choices[zeros[0]])):
            return None
        self.masks, zero = True, choices[zeros[1]]

        def chosen(kept: Term | float, masked: Term | float) -> Rewrite:
            return call(SELECT, self.dtype, condition, *((masked, kept) if zeros[0] else (kept, masked)))

        is_full = value.full_exponent and self.last.fact(zero).shape == ()
        factor = chosen(value.factor or 1.0, self._plain(zero))
        return _Split(factor, chosen(value.exponent, self._masked), False, is_full)

    def _reduced(self, near: Neighbourhood) -> _Split | None:
        rows = rows_of(near)
        if rows is None or not (value := self.split(near.node.inputs[0])):
            return None
        exponents = self._exponents(value)
        peak, kept = (rows.reduced("ReduceMax", exponents, self.dtype, keeps) for keeps in (True, rows.keeps))
        if not (peak and kept):
            return None
        self.sums = True
        self.rows.append(rows)
        total = rows.reduced(near.node.op, self.over(value, self._floored(peak)), self.dtype, rows.keeps)
        return _Split(total, self._floored(kept), True)

    def _matrix_product(self, near: Neighbourhood) -> _Split | None:
        scores, weights = near.node.inputs
        shape, other = near.fact(scores).shape, near.fact(weights).shape
        if not (shape and other and len(other) > 1 and (value := self.split(scores))):
            return None
        exponents, axes = self._exponents(value), (len(shape) - 1,)
        # Spelt as the divisor's maximum is, the two are one, and so are their powers.
        same = (rows.reduced("ReduceMax", exponents, self.dtype) for rows in self.rows if rows.axes == axes)
        floored = self._floored(next(same, None) or reduction(near, "ReduceMax", exponents, self.dtype, axes))
        self.sums |= near.fact(weights).bounds.low > 0
        product = call(near.node.op, self.dtype, self.over(value, floored), self._plain(weights))
        return _Split(product, floored, True, False)

    def _moved(self, near: Neighbourhood) -> _Split | None:
        node = near.node
        if not (value := self.split(node.inputs[0])):
            return None

        def moved(part: Term) -> Rewrite:
            return Rewrite(node.op, (part, *node.inputs[1:]), node.attributes, self.dtype)

        factor = value.factor and moved(self._expanded(value.factor, value.exponent, value.full_factor))
        return _Split(factor, moved(self._exponents(value)), True)

    @property
    def is_shifted(self) -> bool:
        """Whether the maximum is already subtracted, so that any fault has another cause."""
        return all(_is_shifted(near, self.masks) for near in self.passed if near.node.op == "Exp")

    def replacement(self, formula: Rewrite, *steps: str) -> Replacement:
        hint = _MASKED_HINT if self.masks else _HINT
        found = in_place_of(self.last, formula, hint, *steps, *(near.result for near in self.passed))
        return found._replace(op="")


def _is_shifted(exp: Neighbourhood, masks: bool) -> bool:
    difference = made_by(exp, exp.node.inputs[0], "Sub")
    if difference is None or len(difference.node.inputs) != 2:
        return False
    scores, peak = difference.node.inputs
    larger = made_by(exp, peak, "Max")
    peaks = larger.node.inputs if larger else (peak,)
    reductions = filter(None, (made_by(exp, name, "ReduceMax") for name in peaks))
    is_own = scores in peaks or any(near.node.inputs[0] == scores for near in reductions)
    return is_own and (not masks or made_by(exp, scores, SELECT) is not None)


def _splitter(last: Neighbourhood, *names: str) -> _Splitter:
    """It works in the widest type that the formula has, so that no cast rounds an exponent."""
    trial = _Splitter(last, last.fact(last.result).dtype)
    for name in names:
        trial.split(name)
    types = [trial.dtype, *(near.fact(near.result).dtype for near in trial.passed)]
    return _Splitter(last, max(types, key=lambda dtype: dtypes.BITS.get(dtype, 0)))


def _logarithm(log: Neighbourhood, of_quotient: bool) -> Replacement | None:
    splitter = _splitter(log, log.node.inputs[0])
    value, dtype = splitter.split(log.node.inputs[0]), splitter.dtype
    if not (value and value.factor and splitter.sums) or splitter.divides != of_quotient:
        return None
    # A masked share is 0 in any form.
    if splitter.masks if of_quotient else splitter.is_shifted:
        return None
    return splitter.replacement(call("Sum", dtype, call("Log", dtype, value.factor), value.exponent))


def _quotient(last: Neighbourhood, numerator: str, divisor: str, *steps: str) -> Replacement | None:
    splitter = _splitter(last, divisor, numerator)
    below = splitter.split(divisor)
    if not (below and below.factor and splitter.sums) or splitter.is_shifted:
        return None
    # A sum that is spread over other rows than its own is a mistake, which a fix would only hide.
    for rows in splitter.rows[-1:]:
        later = splitter.passed[splitter.passed.index(rows.near) + 1 :]
        if last.fact(numerator).shape == rows.near.op[0].shape and not lines_up(rows, later):
            return None
    if not (above := splitter.split(numerator)):
        return None
    formula = call("Div", splitter.dtype, splitter.over(above, below.exponent), below.factor)
    return splitter.replacement(formula, *steps)


def _replacements(near: Neighbourhood) -> Iterator[Replacement | None]:
    inputs = near.node.inputs
    if is_standard(near.node, "Log"):
        yield _logarithm(near, of_quotient=False)
    elif is_standard(near.node, "Div") and len(inputs) == 2:
        yield _quotient(near, *inputs)
    elif is_standard(near.node, "Mul") and len(inputs) == 2:
        for numerator, other in (inputs, inputs[::-1]):
            if inverse := near.maker(other):
                inverted = (name for name in inverse.node.inputs if inverts(inverse, name))
                yield from (_quotient(near, numerator, name, other) for name in inverted)


def shifted_uses(exp: Neighbourhood, powers: list[str]) -> Iterator[Replacement]:
    """The quotients and logarithms that these results of `Exp` lead to."""
    pending = list(powers)
    for name in pending:
        for near in exp.readers(name):
            if found := next(filter(None, _replacements(near)), None):
                yield found
            elif near.result not in pending and len(pending) < _MOST_VALUES:
                goes_on = inverts(near, name) or _splitter(near).split(near.result)
                pending += [near.result] if goes_on else []


def log_of_quotient(log: Neighbourhood) -> StableForm:
    """A share that is too small for its type still has a logarithm."""
    found = _logarithm(log, of_quotient=True)
    return (found,) if found else ()
