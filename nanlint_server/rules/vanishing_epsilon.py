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
    for scope, site, _, event in review.events(Vanished):
        name = site.item.outputs[0] if isinstance(site.item, Node) else site.item.name
        suspect = scope.taken and (event.value or _was_meant(review, site, event.dtype))
        if suspect and (found := _guarded(scope, name, written_zero=not event.value)):
            yield _finding(review, scope, site, name, event, found)


def _finding(
    review: Review, scope: Scope, site: Site, name: str, event: Vanished, uses: tuple[int, int]
) -> Finding:
    guard, protected = (scope.graph.nodes[index] for index in uses)
    narrow, wide = map(review.syntax.spell_dtype, (event.dtype, dtypes.FLOAT))
    safe = dtypes.FLOATS[event.dtype].smallest_normal
    was = f"is {number_text(event.value)}, which " if event.value else ""
    message = f"the guard {shown(scope, name)} {was}is 0 in {narrow}"
    message += f", so the `{protected.spelling}` that gives `{protected.value}` can meet 0"
    spans = [review.span(scope.site(index), "name") for index in uses]
    path = (
        PathStep(site.item.value, review.span(site, "name"), "culprit", f"is 0 in {narrow}"),
        PathStep(guard.value, spans[0], "carrier", f"`{guard.spelling}` guards nothing"),
        PathStep(protected.value, spans[1], "carrier", f"`{protected.spelling}` can meet 0"),
    )
    source, title = _source(scope, name), f"Raise it to {number_text(safe)}"
    return review.finding(
        "vanishing-epsilon",
        "warning",
        scope,
        site,
        review.span(site, "value"),
        message,
        hint=f"use at least {number_text(safe)}" + f", or keep this part in {wide}" * (narrow != wide),
        group=f"a guard that is 0 in {narrow}",
        path=path,
        fixes=rewritten(*source, title, lambda values: np.maximum(values, safe)) if source else (),
    )
