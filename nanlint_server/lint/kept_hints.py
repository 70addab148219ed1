"""Explains why a statement that is kept in float32 can still have a finding about half precision."""

from nanlint_server.analysis.result import Scope
from nanlint_server.ir import dtypes
from nanlint_server.ops.events import Birth, Vanished
from nanlint_server.rules import always_non_finite, precision_overflow, vanishing_epsilon
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.review import Review

_RULES = {module.RULE.name for module in (always_non_finite, precision_overflow, vanishing_epsilon)}


def with_rounding_hints(findings: list[Finding], review: Review) -> list[Finding]:
    hints = {}
    for scope in review.analysis.scopes:
        for name, wide in scope.wide.items():
            events = wide.rounding.events if wide.rounding and wide.scope is scope else ()
            if any(isinstance(event, Birth | Vanished) for event in events) and (
                found := scope.definition(name)
            ):
                hints[review.span(found[1]), found[1].item.value] = _hint(review, scope, name)
    return [
        each._replace(hint=hints.get((each.statement, each.value), each.hint))
        if each.rule in _RULES
        else each
        for each in findings
    ]


def _hint(review: Review, scope: Scope, name: str) -> str:
    wide, narrow = map(review.syntax.spell_dtype, (dtypes.FLOAT, scope.precision))
    nodes = (scope.graph.nodes[index] for index in scope.readers.get(name, ()))
    readers = (f"`{node.value}`" for node in nodes if name in node.inputs and not scope.kept.holds(node))
    reader = next(readers, "an op that is not kept")
    return f"`{name}` is kept in {wide}, but is rounded to {narrow} for {reader}: keep its readers too"
