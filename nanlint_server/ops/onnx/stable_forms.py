"""Formulas that overflow or underflow on the way to an ordinary result, and what to write in their place."""

from collections.abc import Iterator

from nanlint_server.facts.bounds import point
from nanlint_server.ir import dtypes
from nanlint_server.ir.repairs import Rewrite
from nanlint_server.ops.entry import Role
from nanlint_server.ops.onnx.activations import RELU, SIGMOID
from nanlint_server.ops.onnx.formulas import (
    BROADCASTING_MAX,
    LONGEST,
    Rows,
    Term,
    as_type,
    call,
    in_place_of,
    inverts,
    is_float_cast,
    lines_up,
    made_by,
    rows_of,
)
from nanlint_server.ops.onnx.max_shift import log_of_quotient, shifted_uses
from nanlint_server.ops.onnx.sums import ADD
from nanlint_server.ops.resolved import entry_of
from nanlint_server.ops.rewrites import Neighbourhood, Replacement, StableForm, is_standard

_SOFTMAX_ON_ONE_AXIS = 13


def _with_casts(near: Neighbourhood, name: str) -> list[str]:
    names = [name]
    for each in names:
        casts = (cast for cast in near.readers(each) if is_float_cast(cast) and cast.node.inputs[0] == each)
        names += [cast.result for cast in casts if len(names) < LONGEST]
    return names


def _beside_one(near: Neighbourhood | None, role: Role) -> str | None:
    """The other operand of `1 + x`, `x + 1` or `1 - x`."""
    if near is None or len(near.node.inputs) != 2 or role not in entry_of(near.node).role(0):
        return None
    first, second = near.node.inputs
    for one, other in [(first, second), (second, first)][: 1 + (role is Role.ADDED)]:
        if near.fact(one).bounds == point(1) and near.fact(other).shape == near.fact(near.result).shape:
            return other
    return None


def _softmax(rows: Rows, x: Term, dtype: int) -> Rewrite | None:
    axes, shape = rows.axes, rows.near.op[0].shape
    if isinstance(axes, tuple) and axes:
        trailing = axes == (-1,) or (shape is not None and axes == tuple(range(axes[0], len(shape))))
        if len(axes) == 1 if rows.near.op.version >= _SOFTMAX_ON_ONE_AXIS else trailing:
            return call("Softmax", dtype, x, axis=axes[0])
    peak = rows.reduced("ReduceMax", x, dtype)
    powers = peak and call("Exp", dtype, call("Sub", dtype, x, peak))
    total = powers and rows.reduced("ReduceSum", powers, dtype)
    return call("Div", dtype, powers, total) if powers and total else None


def _uses_of_sum(rows: Rows, powers: list[str], x: Term, dtype: int) -> Iterator[Replacement]:
    pending: list[tuple[list[Neighbourhood], bool]] = [([], False)]
    for passed, inverted in pending:
        name = (passed[-1] if passed else rows.near).result
        steps = (*powers, rows.near.result, *(near.result for near in passed))
        for near in rows.near.readers(name):
            entry, inputs = entry_of(near.node), near.node.inputs
            is_kept = is_float_cast(near) or (entry.move and entry.keeps_values)
            if len(pending) < LONGEST and is_kept and inputs[0] == name:
                pending.append(([*passed, near], inverted))
            elif len(pending) < LONGEST and not inverted and inverts(near, name):
                pending.append(([*passed, near], True))
            elif is_standard(near.node, "Log") and not inverted:
                yield from _log_of_sum(rows, x, dtype, passed, near, steps)
            elif len(inputs) == 2 and (entry.multiplies if inverted else Role.DIVISOR in entry.role(1)):
                share = inputs[inverted and inputs[0] == name] in powers
                if share and lines_up(rows, passed) and (formula := _softmax(rows, x, dtype)):
                    hint = "a softmax must subtract each row's maximum first, as `Softmax` does"
                    words = formula.op if len(formula.inputs) == 1 else ""
                    yield in_place_of(near, formula, hint, *steps)._replace(op=words)


def _log_of_sum(
    rows: Rows, x: Term, dtype: int, passed: list[Neighbourhood], log: Neighbourhood, steps: tuple[str, ...]
) -> Iterator[Replacement]:
    if formula := rows.reduced("ReduceLogSumExp", x, dtype, rows.keeps):
        op = formula.op
        for node in (near.node for near in passed if not is_float_cast(near)):
            formula = Rewrite(node.op, (formula, *node.inputs[1:]), node.attributes, dtype)
        hint = f"a sum of `Exp` overflows or vanishes where `{op}` does not"
        yield in_place_of(log, formula, hint, *steps)._replace(op=op)


def _log_add_exp(log: Neighbourhood, total: Neighbourhood) -> Iterator[Replacement]:
    """`Log(Exp(a) + Exp(b))`, with the larger operand taken out."""
    found = [made_by(total, name, "Exp") for name in total.node.inputs]
    terms, dtype = [near for near in found if near], total.fact(total.result).dtype
    if len(terms) < max(len(found), 2) or "axis" in total.node.attributes.values:
        return
    logs = [as_type(near.node.inputs[0], near.fact(near.result).dtype, dtype) for near in terms]
    peak = call("Max", dtype, *logs)
    if log.op.version < BROADCASTING_MAX and len({near.fact(near.result).shape for near in terms}) > 1:
        if len(logs) > 2:
            return
        gap = call("Sub", dtype, logs[1], logs[0])
        peak = call(total.node.op, dtype, logs[0], call("Max", dtype, gap, call("Sub", dtype, gap, gap)))
    shifted = call(total.node.op, dtype, *(call("Exp", dtype, call("Sub", dtype, x, peak)) for x in logs))
    hint = "a sum of `Exp` overflows or vanishes unless the maximum is subtracted first"
    steps = (*(near.result for near in terms), *total.node.inputs, *_with_casts(total, total.result))
    formula = call(total.node.op, dtype, peak, call("Log", dtype, shifted))
    yield in_place_of(log, formula, hint, *steps)._replace(op="")


def _uses_of_addition(total: Neighbourhood, powers: list[str], x: Term, dtype: int) -> Iterator[Replacement]:
    sums, plus_one = _with_casts(total, total.result), _beside_one(total, Role.ADDED) in powers
    for near in (reader for name in sums for reader in total.readers(name)):
        divides = Role.DIVISOR in entry_of(near.node).role(1) and near.node.inputs[0] in powers
        if is_standard(near.node, "Log"):
            yield from [_softplus(near, x, dtype, *powers, *sums)] if plus_one else _log_add_exp(near, total)
        elif plus_one and divides:
            hint = "`Exp(x) / (1 + Exp(x))` overflows where `Sigmoid(x)` does not"
            yield in_place_of(near, call(SIGMOID, dtype, x), hint, *powers, *sums)


def _softplus_of(x: Term, dtype: int) -> tuple[Rewrite, str]:
    """A formula, and the op that it is known by. onnxruntime has no `Softplus` for doubles."""
    if dtype != dtypes.DOUBLE:
        whole = call("Softplus", dtype, x)
        return whole, whole.op
    small = call("Exp", dtype, call("Neg", dtype, call("Abs", dtype, x)))
    rest = call("Log", dtype, call(ADD.name, dtype, small, 1.0))
    return call(ADD.name, dtype, call(RELU, dtype, x), rest), ""


def _softplus(log: Neighbourhood, x: Term, dtype: int, *steps: str) -> Replacement:
    hint = "`Log(1 + Exp(x))` overflows where `Softplus(x)` does not"
    formula, op = _softplus_of(x, dtype)
    return in_place_of(log, formula, hint, *steps)._replace(op=op)


def around_exp(exp: Neighbourhood) -> StableForm:
    operand, found = exp.node.inputs[0], list[Replacement]()
    # Exporters write one `Exp` for the numerator and another for the sum.
    twins = (near.result for near in exp.readers(operand) if is_standard(near.node, exp.node.op))
    powers = [name for twin in twins for name in _with_casts(exp, twin)]
    for name in powers:
        own = exp.fact(operand).dtype
        dtype = max(own, exp.fact(name).dtype, key=lambda each: dtypes.BITS.get(each, 0))
        x = as_type(operand, own, dtype)
        for near in exp.readers(name):
            node = near.node
            if is_standard(node, "Log1p"):
                found.append(_softplus(near, x, dtype, *powers))
            elif Role.ADDED in entry_of(node).role(0):
                found += _uses_of_addition(near, powers, x, dtype)
            elif is_standard(node, "ReduceLogSum") and (rows := rows_of(near)):
                found += _log_of_sum(rows, x, dtype, [], near, tuple(powers))
            elif is_standard(node, "ReduceSum") and (rows := rows_of(near)):
                found += _uses_of_sum(rows, powers, x, dtype)
    # Where one op does the whole job, it takes the place of the general formula.
    return tuple({each.replaced: each for each in (*shifted_uses(exp, powers), *found)}.values())


def around_log(log: Neighbourhood) -> StableForm:
    operand = log.node.inputs[0]
    if (source := made_by(log, operand, "Softmax")) and not source.node.attributes.has_refs:
        dtype = source.fact(source.result).dtype
        formula = Rewrite("LogSoftmax", source.node.inputs, source.node.attributes, dtype)
        return (in_place_of(log, formula, "small probabilities round to 0: `LogSoftmax` never forms them"),)
    complement = _beside_one(log.maker(operand), Role.SUBTRACTED)
    if source := made_by(log, complement or operand, SIGMOID):
        x, dtype = source.node.inputs[0], source.fact(source.result).dtype
        soft, op = _softplus_of(x if complement else call("Neg", dtype, x), dtype)
        hint = "`Sigmoid` rounds to 0 or 1: `Softplus` gives its logarithm without forming it"
        return (in_place_of(log, call("Neg", dtype, soft), hint)._replace(op=op),)
    return log_of_quotient(log)


def _squared(near: Neighbourhood, name: str) -> str | None:
    source = near.maker(name)
    if source is None or len(source.node.inputs) != 2:
        return None
    entry, (base, other) = entry_of(source.node), source.node.inputs
    is_power = Role.BASE in entry.role(0) and near.fact(other).bounds == point(2)
    return base if is_power or (entry.multiplies and base == other) else None


def around_root(root: Neighbourhood) -> StableForm:
    """A variance as the mean square less the squared mean, which cancels to below 0."""
    near = root.maker(root.node.inputs[0])
    if near and Role.ADDED in entry_of(near.node).role(0):
        near = next((near.maker(name) for name in near.node.inputs if not near.fact(name).is_constant), None)
    if near is None or Role.SUBTRACTED not in entry_of(near.node).role(0):
        return ()
    mean_name = _squared(near, near.node.inputs[1])
    outer, mean = (made_by(near, name or "", "ReduceMean") for name in (near.node.inputs[0], mean_name))
    if not (outer and mean) or _squared(near, outer.node.inputs[0]) != mean.node.inputs[0]:
        return ()
    rows, other, x, dtype = rows_of(mean), rows_of(outer), mean.node.inputs[0], mean.op[0].dtype
    if not (rows and other) or rows[1:] != other[1:]:
        return ()
    centre = mean.result if rows.keeps else rows.reduced(mean.node.op, x, dtype)
    rough = centre and call("Sub", dtype, x, centre)
    # The mean is rounded too, by as much as a nearly level row varies. A second pass takes that off.
    error = rough and rows.reduced(mean.node.op, rough, dtype)
    if not (rough and error):
        return ()
    centred = call("Sub", dtype, rough, error)
    written = [
        each for each in near.readers(x) if is_standard(each.node, "Sub") and each.node.inputs[1] == centre
    ]
    shared = next((each.result for each in written if each.position < near.position), centred)
    formula = rows.reduced(mean.node.op, call("Mul", dtype, shared, shared), dtype, rows.keeps)
    hint = "the mean square less the squared mean can round to below 0: subtract the mean before squaring"
    changes = [(near, formula), *((each, centred) for each in written)]
    return tuple(in_place_of(old, new, hint, root.result)._replace(op="") for old, new in changes if new)
