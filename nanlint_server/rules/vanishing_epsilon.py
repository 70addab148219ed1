"""A guard constant is 0 in the type that it is used in.

A guard is a small number that is added to, or is a floor on, something that is then a divisor or the
operand of `Log`. float16 holds nothing below 6e-8, so an epsilon of `1e-12` guards nothing once it is
cast to half or linted with `precision f16`. A half-float guard that a converter has already written as 0
is reported too. The rule is silent where the guarded value is proven not to be 0.

The fix writes the smallest normal value of the type, which survives hardware that flushes smaller
ones to 0.
"""

import re
from collections.abc import Iterator

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.bounds.intervals import has_zero
from nanlint_server.ops.families import CASTS, RESHAPES
from nanlint_server.ops.step import Vanished
from nanlint_server.rules.describe import number_text
from nanlint_server.rules.findings import Finding, PathStep
from nanlint_server.rules.literal_fixes import rewritten
from nanlint_server.rules.review import Review, shown

_KEEPS_VALUE = CASTS | RESHAPES | {"Expand", "Transpose", "Tile"}
_KEEPS_ZERO = _KEEPS_VALUE | {"Sqrt", "Abs", "Pow", "Min"}
_NOT_ZERO = re.compile(r"^[^eE]*[1-9]")


def _onward(scope: Scope, name: str, through: frozenset[str]) -> Iterator[tuple[int, Node, str]]:
    """The nodes that read a value, directly or after ops of `through`, and the name that each reads."""
    pending = [name]
    for current in pending:
        for index in scope.readers.get(current, ()):
            node = scope.graph.nodes[index]
            yield index, node, current
            if node.op in through and node.inputs[0] == current and node.outputs and len(pending) < 16:
                pending.append(node.outputs[0])


def _needs_non_zero(scope: Scope, node: Node, name: str) -> bool:
    if node.op == "Pow" and len(node.inputs) == 2:
        return node.inputs[0] == name and scope.fact(node.inputs[1]).bounds.high < 0
    return node.op in ("Div", "Reciprocal", "Log") and node.inputs[-1] == name


def _guarded(scope: Scope, name: str, written_zero: bool) -> tuple[int, int] | None:
    """The node that uses a constant as a guard, and the node that it was to protect."""
    for index, node, operand in _onward(scope, name, _KEEPS_VALUE):
        floors = node.op == "Max" or (node.op == "Clip" and node.inputs[1:2] == (operand,))
        if (
            not node.outputs
            or not (floors or node.op == "Add")
            or not has_zero(scope.fact(node.outputs[0]).bounds)
        ):
            continue
        # A floor of 0 on something that can be negative does its job.
        if floors and written_zero and any(scope.fact(n).bounds.low < 0 for n in node.inputs[:2]):
            continue
        for last, reader, read in _onward(scope, node.outputs[0], _KEEPS_ZERO):
            if _needs_non_zero(scope, reader, read):
                return index, last
    return None


def _was_meant(review: Review, site: Site, dtype: int) -> bool:
    """Whether a literal 0 looks like what is left of a small number."""
    data = None if site.start is None else review.parsed.layout(site.item, site.start).data
    text = (
        review.parsed.text[slice(*data.shifted(site.start or 0))]
        if data and review.syntax.name == "onnx"
        else ""
    )
    return dtype == dtypes.FLOAT16 or "eps" in site.item.value.lower() or bool(_NOT_ZERO.match(text[:80]))


def _source(scope: Scope, name: str) -> tuple[Scope, Site] | None:
    """The literal behind a chain of casts."""
    while (node := scope.producer(name)) and node.op in _KEEPS_VALUE:
        name = node.inputs[0]
    return scope.definition(name)


def check(review: Review) -> Iterator[Finding]:
    for scope, site, _, (value, dtype) in review.events(Vanished):
        item = site.item
        name = item.outputs[0] if isinstance(item, Node) else item.name
        if not scope.taken or not (value or _was_meant(review, site, dtype)):
            continue
        if not (found := _guarded(scope, name, written_zero=not value)):
            continue
        guard, protected = (scope.graph.nodes[index] for index in found)
        spelled, safe = review.syntax.spell_dtype(dtype), dtypes.FLOATS[dtype].smallest_normal
        state = f"is {number_text(value)}, which is 0 in {spelled}" if value else f"is 0 in {spelled}"
        message = f"the guard {shown(scope, name)} {state}, so the `{protected.spelling}` that gives `{protected.value}` can meet 0"
        notes = [
            (site, "culprit", f"is 0 in {spelled}"),
            (scope.site(found[0]), "carrier", f"`{guard.spelling}` guards nothing"),
        ]
        notes.append((scope.site(found[1]), "carrier", f"`{protected.spelling}` can meet 0"))
        source = _source(scope, name)
        title = f"Raise it to {number_text(safe)}"
        yield review.finding(
            "vanishing-epsilon", "warning", scope, site,
            review.span(site, "call" if getattr(item, "inputs", None) else "literal"), message,
            hint=f"use at least {number_text(safe)}, or keep this part in {review.syntax.spell_dtype(dtypes.FLOAT)}",
            group=f"a guard that is 0 in {spelled}",
            path=tuple(PathStep(at.item.value, review.span(at, "name"), role, note) for at, role, note in notes),  # type: ignore[arg-type]
            fixes=rewritten(*source, title, lambda values, safe=safe: np.maximum(values, safe)) if source else (),  # type: ignore[misc]
        )  # fmt: skip
