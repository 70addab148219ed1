"""Turns one statement into IR, and holds its declared type against the one that its operands give."""

from collections.abc import Sequence
from typing import NamedTuple

from nanlint_server import limits
from nanlint_server.formats.rlx.builder import Builder, Sources, Unmodelled
from nanlint_server.formats.rlx.dtypes import Typed, element_count, shapes_differ
from nanlint_server.formats.rlx.fields import Fields
from nanlint_server.formats.rlx.misspelt_ops import refuse_near_miss
from nanlint_server.formats.rlx.ops import OPS
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.formats.syntax import Problem
from nanlint_server.ir.graph import Lowering, Node, Value
from nanlint_server.ir.misreads import Misread
from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.ir.types import Type

DOMAIN = "rlx"
INPUT_OPS = ("Input", "Param")


class Lowered(NamedTuple):
    nodes: Sequence[Node]  # none for an input
    value: Value  # the input, or the note of the declared type
    problem: Problem | None = None  # its spans count from the statement's start


def lower(line: str, statement: Statement, operands: Sequence[Typed | None], sources: Sources) -> Lowered:
    """An operand is None where it is undefined or does not parse.

    What cannot be lowered is an unknown value of the declared type, so that one fault causes no others.
    """
    declared, op = statement.result, statement.payload.op
    value = Value(declared.name, Type(declared.dtype, declared.dims), layout=statement.layout)
    try:
        builder, result = build(line, statement, operands, sources)
        if op in INPUT_OPS:
            value.alias, value.is_weight = statement.payload.body["name"], op == "Param"
            return Lowered((), value)
        return Lowered(builder.finish(_as_declared(builder, result)), value)
    except Unmodelled as gap:
        is_faulty = op in OPS and None in operands
        return Lowered([unknown_node(statement, is_faulty, gap.misread)], value)
    except StatementError as fault:
        problem = fault.problem._replace(value=declared.name)
        return Lowered([unknown_node(statement, is_faulty=True)], value, problem)


def build(
    line: str, statement: Statement, operands: Sequence[Typed | None], sources: Sources
) -> tuple[Builder, Typed]:
    """The op's nodes and the type that it gives. Raises StatementError or Unmodelled."""
    op = OPS.get(statement.payload.op)
    if op is None:
        refuse_near_miss(Fields(line, statement, ()))
        raise Unmodelled
    if not op.takes(len(operands)):
        layout, wanted = statement.layout, f"({', '.join(op.operands)})" if op.operands else "no operands"
        message = f"`{statement.spelling}` takes {wanted}, but is given {len(operands) or 'none'}"
        raise StatementError("bad-operands", layout.operands or layout.op or Span(0, layout.length), message)
    ranked = operands if statement.payload.op in INPUT_OPS else (statement.result, *operands)
    if any(value is None or len(value.dims) > limits.RANK for value in ranked):
        raise Unmodelled
    builder = Builder(statement, Fields(line, statement, op.fields), sources)
    return builder, (statement.lower or op.lower)(builder, *operands)


def unknown_node(statement: Statement, is_faulty: bool, misread: Misread | None = None) -> Node:
    name, spelling, operands = statement.result.name, statement.spelling, statement.operands
    lowering = Lowering(
        spelling, name, operands, statement.label, fused=True, misread=misread, is_faulty=is_faulty
    )
    return Node(spelling, operands, (name,), domain=DOMAIN, layout=statement.layout, lowering=lowering)


def _as_declared(builder: Builder, result: Typed) -> str:
    declared, statement = builder.declared, builder.statement
    # Upstream takes any two shapes of one element as equal.
    single = element_count(result.dims) == element_count(declared.dims) == 1
    wrong_shape = not single and shapes_differ(result.dims, declared.dims)
    if wrong_shape or result.dtype != declared.dtype:
        right = result if wrong_shape else declared._replace(dtype=result.dtype)
        span = statement.layout.type or Span(0, statement.layout.length)
        given, stated = map(statement.dialect.type_of, (right, declared))
        message = f"`{statement.spelling}` gives `{given}`, but `{stated}` is declared"
        fix = None if None in right.dims else (f"Declare `{given}`", TextEdit(span, given))
        raise StatementError("shape-mismatch" if wrong_shape else "type-mismatch", span, message, fix=fix)
    if len(result.dims) != len(declared.dims):
        return builder.emit("Reshape", result.name, builder.constant([1] * len(declared.dims)))
    return result.name
